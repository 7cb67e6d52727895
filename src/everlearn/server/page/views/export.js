import { fetched } from "../actions/loading.js";
import { complain, say } from "../actions/messages.js";
import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import {
  button,
  grow,
  heading,
  iconButton,
  missing,
  note,
  panel,
  stack,
} from "../parts/controls.js";
import { isWritable, state, taughtClasses } from "../state.js";

export function exportView() {
  const stem = state.status.model.replace(/\.[^.]*$/, "");
  return h(
    "div",
    { class: "view" },
    heading("Export", "Call this server from a program, or take the model with you."),
    h(
      "div",
      { class: "columns uneven" },
      stack(panel("Call it from a program", snippets(stem)), routesPanel()),
      h("div", { class: "stack downloads" }, downloadsPanel(stem), factsPanel()),
    ),
  );
}

/** @param {string} stem */
function downloadsPanel(stem) {
  const files = [
    {
      title: "ONNX",
      path: "model.onnx",
      name: `${stem}.onnx`,
      text: "It answers wherever ONNX Runtime runs, and cannot be taught.",
    },
    {
      title: "Copy to share",
      path: "model.everlearn",
      name: `${stem}.everlearn`,
      text: "It can be taught further. It has no thumbnails, file names, notes or removed images.",
    },
    {
      title: "Backup",
      path: "backup",
      name: `${stem}-backup.everlearn`,
      text: "Everything, with the history and the thumbnails.",
    },
  ];
  const rows = files
    .slice(0, state.status.exported ? 1 : undefined)
    .map(({ title, path, name, text }) => {
      const isPreparing = state.export.preparing.has(path);
      const disabled = isPreparing || (path === "model.onnx" && !taughtClasses().length);
      const options = { disabled, "aria-label": `Download ${title}` };
      const start = button(isPreparing ? "Preparing…" : "Download", () => download(path, name), {
        glyph: "export",
        ...options,
      });
      return h("li", {}, grow(h("strong", {}, title), note(text)), start);
    });
  return panel("Download", h("ul", { class: "rows" }, rows));
}

/**
 * @param {string} path
 * @param {string} name
 */
async function download(path, name) {
  state.export.preparing.add(path);
  try {
    const href = URL.createObjectURL(await request("GET", path));
    Object.assign(document.createElement("a"), { href, download: name }).click();
    setTimeout(() => URL.revokeObjectURL(href), 60_000);
  } catch (error) {
    complain(error);
  }
  state.export.preparing.delete(path);
}

function factsPanel() {
  const { method, encoder, fast } = state.info;
  const facts = Object.entries({
    Method: method,
    Encoder: encoder,
    Mode: fast ? "Fast" : "Standard",
  });
  const items = facts.map(
    ([name, value]) => value && [h("dt", { class: "muted" }, name), h("dd", {}, value)],
  );
  return panel("This model", h("dl", { class: "facts" }, items));
}

/** @param {string} stem */
function snippets(stem) {
  /** @param {string} path */
  const absolute = (path) => new URL(path, location.href).href;
  const { needs_token: needsToken, exported } = state.status;
  const header = needsToken ? '-H "Authorization: Bearer $EVERLEARN_TOKEN" \\\n     ' : "";
  const curl = `curl ${header}--data-binary @photo.jpg`;
  const label = state.export.label || (state.classes[0]?.name ?? "my class");
  // Both encode what a shell or the server would misread, the quote included.
  const lesson = absolute(`learn?${new URLSearchParams({ label })}`);
  const client = [
    ...(needsToken ? ["import os"] : []),
    "from huggingface_hub import InferenceClient",
    "",
    `client = InferenceClient("${absolute("hf")}", token=${needsToken ? 'os.environ["EVERLEARN_TOKEN"]' : '"unused"'})`,
    'print(client.image_classification("photo.jpg"))  # empty if unknown',
  ];
  return [
    snippet("Predict with curl", `${curl} '${absolute("predict")}'`),
    isWritable() && snippet("Teach with curl", `${curl} '${lesson}'`, labelField(label)),
    snippet("Python, with Hugging Face’s client", client.join("\n")),
    snippet("Python, with the ONNX file", withFile("ExportedClassifier", `${stem}.onnx`)),
    !exported &&
      snippet("Python, with the copy to share", withFile("Classifier.load", `${stem}.everlearn`)),
  ];
}

/**
 * @param {string} opener
 * @param {string} file
 */
function withFile(opener, file) {
  return [
    "import everlearn",
    "",
    `model = everlearn.${opener}(${JSON.stringify(file)})`,
    'print(model.predict("photo.jpg")[0].label)  # None if unknown',
  ].join("\n");
}

/** @param {string} label */
function labelField(label) {
  return h("input", {
    type: "text",
    value: state.export.label,
    placeholder: label,
    "aria-label": "The class to teach",
    oninput(/** @type {FieldEvent} */ event) {
      state.export.label = event.target.value;
    },
  });
}

/**
 * @param {string} title
 * @param {string} text
 * @param {Child} [field]
 */
function snippet(title, text, field) {
  /** @param {MouseEvent} event */
  async function copy(event) {
    const code = /** @type {Element} */ (event.target).closest(".snippet")?.querySelector("code");
    try {
      await navigator.clipboard.writeText(text);
      say({ text: "Copied" });
    } catch {
      if (code) getSelection()?.selectAllChildren(code); // plain HTTP allows no clipboard
      say({ text: "Selected. Copy it with your keyboard." });
    }
  }
  const header = h(
    "header",
    {},
    h("h3", { class: "grow" }, title),
    field,
    iconButton("copy", `Copy: ${title}`, copy),
  );
  return h(
    "div",
    { class: "snippet", role: "group", "aria-label": title },
    header,
    h("pre", { tabindex: 0 }, h("code", {}, text)),
  );
}

function routesPanel() {
  /** @type {Loaded<{paths: Record<string, Record<string, {description?: string}>>}>} */
  const found = fetched("openapi.json", "");
  const rows = Object.entries(found.value?.paths ?? {}).map(([path, methods]) => {
    return Object.entries(methods).map(([method, { description = "" }]) => {
      const summary = description.split("\n")[0].replaceAll("`", "");
      return h("li", {}, h("code", {}, `${method.toUpperCase()} ${path}`), note(summary));
    });
  });
  return panel(
    "Routes",
    found.value ? h("ul", { class: "rows routes scroll", tabindex: 0 }, rows) : missing(found),
    note(
      "The whole interface is described in ",
      h("a", { href: "openapi.json" }, "openapi.json"),
      ".",
    ),
  );
}
