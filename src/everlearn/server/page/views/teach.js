import { request } from "../lib/api.js";
import { camera } from "../lib/camera.js";
import { isArchive } from "../lib/changes.js";
import { button, emptyState, h, heading, note, setText } from "../lib/dom.js";
import { acceptDrops, pickFiles } from "../lib/files.js";
import { counted } from "../lib/format.js";
import { watchCamera } from "../lib/live.js";
import { model } from "../lib/store.js";
import { TOP, answerBars } from "../parts/bars.js";
import { teachFiles } from "../parts/class-card.js";
import { classList } from "../parts/class-list.js";
import { editCrop } from "../parts/crop.js";
import { chooseClass } from "../parts/dialog.js";
import { viewfinder } from "../parts/viewfinder.js";

const STEPS = [
  ["Name two classes", "Click a card’s name to change it."],
  ["Show examples", "Record or add five or more of each."],
  ["Try it", "There is no training step to wait for."],
];

export function teachView() {
  const list = classList();
  const start = button("Turn the camera on", () => camera.start(), { glyph: "camera", kind: "primary" });
  const finder = viewfinder(emptyState("camera", "Camera", "Record examples and see live answers.", start));
  const bars = answerBars();
  const idle = note();
  const privacy = note();
  const crop = button("Crop", editCrop, { glyph: "crop", kind: "small", hidden: !model.writable });
  const search = h("input", { type: "search", placeholder: "Find a class", ariaLabel: "Find a class" });
  search.oninput = () => list.filter(search.value);
  const steps = h("ol", { class: "steps" }, STEPS.map(([title, text]) => h("li", {}, h("strong", {}, title), note(text))));
  const side = h(
    "aside",
    { class: "panel side" },
    finder.element,
    bars.element,
    h("footer", { class: "row" }, h("div", { class: "grow" }, idle), crop),
  );
  const classes = h("div", { class: "stack" }, list.element, model.writable && importer(), privacy);
  const addClass = button("Add a class", list.add, { glyph: "plus", kind: "primary" });
  const element = h(
    "div",
    { class: "view" },
    heading("Teach", "Give each class a few examples. You can add more at any time.", search, model.writable && addClass),
    steps,
    h("div", { class: "teach" }, side, classes),
  );
  if (model.writable) acceptDrops(element, teachAny);
  let answered = false;

  function update() {
    list.update();
    finder.update();
    answered &&= camera.on && model.classes.length > 0;
    bars.element.hidden = !answered;
    side.classList.toggle("live", camera.on);
    steps.hidden = model.classes.length > 1 || !model.writable;
    const many = model.classes.length > 8;
    search.hidden = !many && !search.value;
    classes.classList.toggle("long", many);
    setText(crop.lastChild, model.crop ? "Change crop" : "Crop");
    setText(idle, camera.on && !answered ? "Answers appear after the first lesson." : model.crop ? "Images are cropped." : "");
    setText(privacy, whatIsKept());
  }

  async function ask(frame) {
    const [prediction] = await request("POST", "predict", { body: frame, query: { top: TOP, keep: false } });
    bars.show(prediction, true);
    if (answered) return;
    answered = true;
    update();
  }

  camera.addEventListener("change", update);
  watchCamera(() => element.isConnected, ask, (error) => setText(idle, error.message));
  return { element, update, usesCamera: true };
}

function importer() {
  const folder = button("Choose a folder", () => pickFiles({ webkitdirectory: true }, teachAny), { glyph: "folder" });
  const zip = button("Choose a zip", () => pickFiles({ accept: ".zip,.tar" }, teachAny), { glyph: "upload" });
  const words = h("div", { class: "grow" }, h("strong", {}, "Already sorted?"), note("Drop folders or a zip here. Each folder becomes a class."));
  return h("div", { class: "importer row" }, words, folder, zip);
}

/** Folders name their own classes. Loose images need someone to name theirs. */
async function teachAny(files) {
  if (files.some(({ path }) => path.includes("/") || isArchive(path))) return teachFiles(files);
  const label = await chooseClass(`Teach ${counted(files.length, "image")} as`);
  if (label) await teachFiles(files, label);
}

function whatIsKept() {
  if (model.thumbnails) return "This model keeps a small thumbnail of each image in its file. Anyone who has the file can see them.";
  if (model.listsImages) return "This model keeps no thumbnails, so its images are shown by name.";
  return "This model does not list its images, so they cannot be shown or removed, and lessons cannot be undone.";
}
