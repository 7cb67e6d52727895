import { cameraIsOn } from "../actions/camera.js";
import { addClass, startInspecting } from "../actions/classes.js";
import { dropTarget, pickFiles } from "../actions/files.js";
import { teachUnsorted } from "../actions/teaching.js";
import { h } from "../lib/dom.js";
import { answerView } from "../parts/answer.js";
import { classCard } from "../parts/class-card.js";
import { button, emptyState, grow, heading, note, stack } from "../parts/controls.js";
import { editCrop } from "../parts/crop.js";
import { heatLegend } from "../parts/heat-map.js";
import { cameraChooser, cameraView } from "../parts/viewfinder.js";
import {
  imageCount,
  isWritable,
  keepsThumbnails,
  modelCrop,
  placeOf,
  starterClasses,
  state,
  taughtClasses,
} from "../state.js";

const MANY_CLASSES = 8;
const STEPS = [
  ["Name two classes", "Click a card’s name to change it."],
  ["Show examples", "Record or add five or more of each."],
  ["Try it", "There is no training step to wait for."],
];
const INSPECTION_STEPS = [
  ["Name the product", "Click the card’s name to change it."],
  ["Show good parts", "Ten or more different ones, as they lie on the line."],
  ["Try a bad one", "The map shows where it differs."],
];

export function teachView() {
  const { inspect } = state.status;
  const isLong = state.classes.length > MANY_CLASSES;
  const purpose = inspect
    ? "Show good parts only. You can add more, or another product, at any time."
    : "Give each class a few examples. You can add more at any time.";
  const add = button(inspect ? "Add a product" : "Add a class", addClass, {
    glyph: "plus",
    kind: "primary",
  });
  const others = isWritable() && [importer(), canStartInspecting() && inspectionOffer()];
  return h(
    "div",
    { class: "view", ...(isWritable() ? dropTarget("teach-screen", teachUnsorted) : {}) },
    heading("Teach", purpose, (isLong || state.teach.search) && searchField(), isWritable() && add),
    isWritable() &&
      taughtClasses().length < (inspect ? 1 : 2) &&
      steps(inspect ? INSPECTION_STEPS : STEPS),
    h(
      "div",
      { class: "teach" },
      cameraPanel(),
      stack(isLong && others, cards(), !isLong && others, note(whatIsKept())),
    ),
  );
}

function searchField() {
  return h("input", {
    type: "search",
    value: state.teach.search,
    placeholder: "Find a class",
    "aria-label": "Find a class",
    oninput(/** @type {FieldEvent} */ event) {
      state.teach.search = event.target.value;
    },
  });
}

/** @param {string[][]} texts */
function steps(texts) {
  const items = texts.map(([title, text]) => h("li", {}, h("strong", {}, title), note(text)));
  return h("ol", { class: "steps" }, items);
}

function cards() {
  const { search, shown } = state.teach;
  const starters = starterClasses().map((name) => ({ name, images: 0, latest: [] }));
  const matches = [...state.classes, ...starters]
    .filter(({ name }) => name.toLowerCase().includes(search.trim().toLowerCase()))
    .sort((a, b) => placeOf(a.name) - placeOf(b.name));
  const visible = matches.filter((each, index) => index < shown || !each.images);
  const left = matches.length - visible.length;
  const showMore = () => {
    state.teach.shown *= 2;
  };
  return [
    h("ul", { class: "class-list" }, visible.map(classCard)),
    search && !matches.length && note("No class has that in its name."),
    left > 0 && button(`Show more (${left})`, showMore),
  ];
}

function cameraPanel() {
  const { answer, problem } = state.camera;
  const isOn = cameraIsOn();
  const chooser = cameraChooser("Turn the camera on");
  let remark = modelCrop() ? "Images are cropped." : "";
  if (isOn && !taughtClasses().length) remark = "Answers appear after the first lesson.";
  const crop = button(modelCrop() ? "Change crop" : "Crop", editCrop, {
    glyph: "crop",
    kind: "small",
  });
  const idle = emptyState("camera", "Camera", "Record examples and see live answers.", chooser);
  return h(
    "aside",
    { class: `panel side ${isOn ? "live" : ""}` },
    isOn ? cameraView() : h("div", { class: "viewfinder" }, idle),
    heatLegend(answer),
    answer && answerView(answer.prediction),
    h(
      "footer",
      { class: "row" },
      grow(note(problem || remark)),
      isOn && chooser,
      isWritable() && crop,
    ),
  );
}

function importer() {
  return h(
    "div",
    { class: "offer importer row" },
    grow(
      h("strong", {}, "Already sorted?"),
      note("Drop folders or a zip here. Each folder becomes a class."),
    ),
    button("Choose a folder", () => pickFiles({ webkitdirectory: true }, teachUnsorted), {
      glyph: "folder",
    }),
    button("Choose a zip", () => pickFiles({ accept: ".zip,.tar" }, teachUnsorted), {
      glyph: "upload",
    }),
  );
}

/** Removed and undone images count too, because they can come back. */
function canStartInspecting() {
  const { inspect, editable } = state.status;
  return !inspect && editable && !imageCount() && !state.info.removed;
}

function inspectionOffer() {
  return h(
    "div",
    { class: "offer row" },
    grow(
      h("strong", {}, "Only have good parts?"),
      note("The model can learn from those alone, and show where a part is defective."),
    ),
    button("Find defects…", startInspecting, { glyph: "try" }),
  );
}

function whatIsKept() {
  if (keepsThumbnails()) {
    return "This model keeps a small thumbnail of each image in its file. The copy to share, on Export, has none.";
  }
  if (state.status.editable)
    return "This model keeps no thumbnails, so its images are shown by name.";
  return "This model does not list its images, so they cannot be shown or removed, and lessons cannot be undone.";
}
