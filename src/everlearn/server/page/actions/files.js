// Files from a picker or a drop.

import { redraw } from "../lib/dom.js";
import { state } from "../state.js";
import { complain } from "./messages.js";

export const IMAGES = "image/*,.heic,.heif";
const HIDDEN = /(^|\/)(\.[^./][^/]*|__MACOSX|Thumbs\.db|desktop\.ini)(\/|$)/;

/** @typedef {(files: Upload[]) => unknown} Receiver */

/**
 * @param {{accept?: string, multiple?: boolean, webkitdirectory?: boolean}} options
 * @param {Receiver} receive
 */
export function pickFiles(options, receive) {
  const input = Object.assign(document.createElement("input"), { type: "file", ...options });
  input.onchange = () => {
    const files = [...(input.files ?? [])];
    deliver(
      files.map((file) => ({ file, path: file.webkitRelativePath || file.name })),
      receive,
    );
  };
  input.click();
}

/**
 * The props of an element that takes drops. The innermost one under the pointer gets the files.
 * @param {string} id
 * @param {Receiver} receive
 */
export function dropTarget(id, receive) {
  return {
    id,
    "data-over": state.dropTarget === id,
    ondragover(/** @type {DragEvent} */ event) {
      if (claim(event)) state.dropTarget = id;
    },
    ondragleave() {
      state.dropTarget = "";
    },
    async ondrop(/** @type {DragEvent} */ event) {
      state.dropTarget = "";
      if (!claim(event)) return;
      // The items are gone after the first await, so take them all now.
      const items = [...(event.dataTransfer?.items ?? [])];
      const entries = items.map((item) => item.webkitGetAsEntry() ?? item.getAsFile());
      try {
        deliver((await Promise.all(entries.map(walk))).flat(), receive);
      } catch (/** @type {any} */ error) {
        complain(`The dropped files cannot be read: ${error.message}`);
      }
    },
  };
}

/** @param {DragEvent} event */
function claim(event) {
  if (event.defaultPrevented || !event.dataTransfer?.types.includes("Files")) return false;
  event.preventDefault();
  return true;
}

/**
 * @param {Upload[]} files
 * @param {Receiver} receive
 */
function deliver(files, receive) {
  const visible = files.filter(({ path }) => !HIDDEN.test(path));
  if (visible.length) receive(visible);
  else complain("There are no files in that.");
  redraw();
}

/**
 * @param {any} entry A File, a FileSystemEntry or null.
 * @returns {Promise<Upload[]>}
 */
async function walk(entry) {
  if (!entry) return [];
  if (entry instanceof File) return [{ file: entry, path: entry.name }];
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ file, path: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader();
  const files = [];
  for (;;) {
    // A reader gives 100 entries at a time.
    const entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject));
    if (!entries.length) return files.flat(2);
    files.push(await Promise.all(entries.map(walk)));
  }
}
