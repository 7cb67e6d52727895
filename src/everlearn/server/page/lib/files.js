// Files from a picker or a drop, as `{file, path}`, where the path starts at the dropped folder.

import { toast } from "../parts/toast.js";
import { h } from "./dom.js";

export const IMAGES = "image/*,.heic,.heif";

const isHidden = (path) => /(^|\/)(\.[^./][^/]*|__MACOSX|Thumbs\.db|desktop\.ini)(\/|$)/.test(path);

export function pickFiles(options, onFiles) {
  const input = h("input", { type: "file", ...options });
  input.onchange = () => {
    deliver([...input.files].map((file) => ({ file, path: file.webkitRelativePath || file.name })), onFiles);
  };
  input.click();
}

/** The innermost target under the pointer gets the class "over", and the files. */
export function acceptDrops(element, onFiles) {
  const clear = () => document.querySelector(".over")?.classList.remove("over");
  element.addEventListener("dragover", (event) => {
    if (event.defaultPrevented || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    clear();
    element.classList.add("over");
  });
  element.addEventListener("dragleave", clear);
  element.addEventListener("drop", async (event) => {
    if (event.defaultPrevented || !event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    clear();
    // The items are gone after the first await, so take them all now.
    const items = [...event.dataTransfer.items].filter((item) => item.kind === "file");
    const found = items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
    try {
      deliver((await Promise.all(found.map(walk))).flat(), onFiles);
    } catch (error) {
      toast(`The dropped files cannot be read: ${error.message}`, { bad: true });
    }
  });
}

function deliver(files, onFiles) {
  const visible = files.filter(({ path }) => !isHidden(path));
  if (visible.length) onFiles(visible);
  else toast("There are no files in that.", { bad: true });
}

async function walk(entry) {
  if (entry instanceof File) return [{ file: entry, path: entry.name }];
  if (entry.isFile) {
    return [{ file: await new Promise((...then) => entry.file(...then)), path: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader();
  const files = [];
  for (;;) {
    const entries = await new Promise((...then) => reader.readEntries(...then)); // 100 at a time
    if (!entries.length) return files.flat(2);
    files.push(await Promise.all(entries.map(walk)));
  }
}
