import { get, loader } from "../lib/api.js";
import { button, fill, h, heading, iconButton, note, panel, waiting } from "../lib/dom.js";
import { model } from "../lib/store.js";
import { toast } from "../parts/toast.js";

export function exportView() {
  const stem = model.status.model.replace(/\.[^.]*$/, "");
  const code = h("div", { class: "stack" });
  const files = h("ul", { class: "rows" });
  const facts = h("dl", { class: "facts" });
  const routes = h("ul", { class: "rows routes scroll", tabIndex: 0 });
  const reference = note("The whole interface is described in ", h("a", { href: "openapi.json" }, "openapi.json"), ".");
  const element = h(
    "div",
    { class: "view" },
    heading("Export", "Call this server from a program, or take the model with you."),
    h(
      "div",
      { class: "columns uneven" },
      h("div", { class: "stack" }, panel("Call it from a program", code), panel("Routes", routes, reference)),
      h("div", { class: "stack downloads" }, panel("Download", files), panel("This model", facts)),
    ),
  );

  get("openapi.json").then(({ paths }) => fill(routes, routeRows(paths)), (error) => fill(routes, note(error.message)));
  const draw = loader(() => {
    const pictures = model.thumbnails ? " It holds the thumbnails too." : "";
    fill(
      files,
      !model.status.exported && download(stem, "safetensors", "Model file", `To teach further, or to serve elsewhere.${pictures}`),
      download(stem, "onnx", "ONNX", model.classes.length ? "Predicts without PyTorch. It takes a while to build." : "Teach a class first."),
    );
    fill(code, examples(stem).map(snippet));
    const { method, encoder, fast } = model.info;
    const shown = Object.entries({ Method: method, Encoder: encoder, Mode: fast ? "Fast" : "Standard" }).filter(([, value]) => value);
    fill(facts, shown.map(([name, value]) => [h("dt", { class: "muted" }, name), h("dd", {}, value)]));
  });
  return { element, update: () => draw(model.status.revision) };
}

function download(stem, suffix, title, text) {
  const disabled = suffix === "onnx" && !model.classes.length;
  const start = button("Download", save, { glyph: "export", disabled, ariaLabel: `Download ${title}` });

  async function save() {
    const busy = waiting("Preparing…");
    start.replaceWith(busy);
    try {
      const href = URL.createObjectURL(await get(`model.${suffix}`));
      h("a", { href, download: `${stem}.${suffix}` }).click();
      setTimeout(() => URL.revokeObjectURL(href), 60_000);
    } catch (error) {
      toast(error.message, { bad: true });
    }
    busy.replaceWith(start);
  }

  return h("li", {}, h("div", { class: "grow" }, h("strong", {}, title), note(text)), start);
}

function examples(stem) {
  const address = (path) => new URL(path, location.href).href;
  const { needs_token: signed, exported } = model.status;
  const curl = `curl ${signed ? '-H "Authorization: Bearer $EVERLEARN_TOKEN" \\\n     ' : ""}--data-binary @photo.jpg`;
  const token = signed ? 'os.environ["EVERLEARN_TOKEN"]' : '"unused"';
  const file = JSON.stringify(exported ? model.status.model : `${stem}.safetensors`);
  return [
    ["Predict with curl", `${curl} '${address("predict")}'`],
    model.writable && ["Teach with curl", `${curl} '${address("learn")}?label=NAME'`],
    [
      "Python, with Hugging Face’s client",
      `${signed ? "import os\n" : ""}from huggingface_hub import InferenceClient

client = InferenceClient("${address("hf")}", token=${token})
print(client.image_classification("photo.jpg"))  # empty if unknown`,
    ],
    [
      "Python, without a server",
      `import everlearn

model = everlearn.${exported ? "ExportedClassifier" : "Classifier.load"}(${file})
print(model.predict("photo.jpg")[0].label)  # None if unknown`,
    ],
  ].filter(Boolean);
}

function snippet([title, text]) {
  const code = h("code", {}, text);

  async function copy() {
    try {
      await navigator.clipboard.writeText(text);
      toast("Copied");
    } catch {
      getSelection().selectAllChildren(code); // over plain HTTP a page may not use the clipboard
      toast("Selected. Copy it with your keyboard.");
    }
  }

  const header = h("header", {}, h("h3", {}, title), iconButton("copy", `Copy: ${title}`, copy));
  return h("div", { class: "snippet" }, header, h("pre", { tabIndex: 0 }, code));
}

function routeRows(paths) {
  return Object.entries(paths).flatMap(([path, methods]) =>
    Object.entries(methods).map(([method, { description }]) => {
      const summary = description.split("\n")[0].replaceAll("`", "");
      return h("li", {}, h("code", {}, `${method.toUpperCase()} ${path}`), note(summary));
    }),
  );
}
