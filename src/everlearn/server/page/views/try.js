import { showFirst, showStill, stillAnswer } from "../actions/asking.js";
import { cameraIsOn, grab, startCamera } from "../actions/camera.js";
import { IMAGES, dropTarget, pickFiles } from "../actions/files.js";
import { complain } from "../actions/messages.js";
import { teach } from "../actions/teaching.js";
import { h } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { fewPartsCaution } from "../parts/accuracy.js";
import { answerView } from "../parts/answer.js";
import { chooseClass } from "../parts/choices.js";
import {
  button,
  emptyState,
  grow,
  heading,
  missing,
  note,
  panel,
  row,
  stack,
  teachLink,
  toggle,
  waiting,
} from "../parts/controls.js";
import { heatLegend } from "../parts/heat-map.js";
import { className, enlargeable } from "../parts/pictures.js";
import {
  cameraChooser,
  cameraView,
  cropFractions,
  measuredImage,
  viewfinder,
} from "../parts/viewfinder.js";
import { isWritable, state, taughtClasses } from "../state.js";

export function tryView() {
  const purpose = isWritable()
    ? "See what the model answers, and correct it with one click."
    : "See what the model answers.";
  if (!taughtClasses().length) {
    const text = "The model needs a class before it can answer.";
    return h(
      "div",
      { class: "view" },
      heading("Try", purpose),
      emptyState("try", "Nothing to try yet", text, teachLink()),
    );
  }
  const { still } = state.try;
  const asked = still && stillAnswer(still);
  const answer = asked ? asked.value : state.camera.answer;
  const picture = h(
    "div",
    { class: "panel" },
    still ? stillView(still, answer) : liveView(),
    heatLegend(answer),
    tools(),
  );
  return h(
    "div",
    { class: "view", ...dropTarget("try-screen", showFirst) },
    heading("Try", purpose),
    h(
      "div",
      { class: "try" },
      picture,
      stack(panel("Answer", answer ? result(answer) : noAnswer(asked)), answer && nearest(answer)),
    ),
  );
}

function liveView() {
  if (cameraIsOn()) return cameraView();
  const text = "Use the camera, or drop or paste an image.";
  return h("div", { class: "viewfinder" }, emptyState("image", "Show it something", text));
}

/**
 * The server's preview stands in for a format that the browser cannot show.
 * @param {NonNullable<typeof state.try.still>} still
 * @param {Answer | null} [answer]
 */
function stillView({ shot, key, url }, answer) {
  const size = state.sizes.get(key);
  const preview = !size && answer?.preview;
  const source = [
    measuredImage(key, url, { key, alt: "The image in question", hidden: !size }),
    preview && measuredImage("preview", preview),
  ];
  const crop = shot.crop ? null : cropFractions(size);
  return viewfinder(source, size ?? state.sizes.get("preview"), crop, answer);
}

function tools() {
  const { still, heatMap } = state.try;
  const goLive = () => {
    showStill(null);
    if (!cameraIsOn()) startCamera();
  };
  const switchHeatMap = (/** @type {boolean} */ wanted) => {
    state.try.heatMap = wanted;
  };
  return h(
    "footer",
    { class: "row" },
    still
      ? button("Use the camera", goLive, { glyph: "camera", kind: "primary" })
      : cameraChooser("Use the camera"),
    !still &&
      cameraIsOn() &&
      button("Freeze", () => grab().then(showStill, complain), { glyph: "pause" }),
    button("Open an image", () => pickFiles({ accept: IMAGES }, showFirst), { glyph: "image" }),
    grow(),
    state.status.editable && toggle("Heat map", heatMap, switchHeatMap),
  );
}

/** @param {Loaded<Answer> | null} asked */
function noAnswer(asked) {
  if (asked) return missing(asked, "Looking…");
  if (state.camera.problem) return note(state.camera.problem);
  return cameraIsOn() ? waiting("Looking…") : note("The answer will appear here.");
}

/** @param {Answer} answer */
function result({ shot, prediction }) {
  if (!isWritable()) return answerView(prediction);
  /** @param {string} label */
  const correct = (label) => teach([shot], { label, note: "Correction", crop: shot.crop });
  const { defective } = prediction;
  // A gross defect can make a part unknown, though there is only one product that it can be.
  const label = taughtClasses().length === 1 ? prediction.top[0].label : prediction.label;
  const { inspect } = state.status;

  async function choose() {
    const chosen = await chooseClass(
      inspect ? "Teach this as a good part of" : "Teach this image as",
    );
    if (chosen) correct(chosen);
  }

  return [
    answerView(prediction, correct),
    fewPartsCaution(prediction.top[0].label),
    row(
      defective &&
        label !== null &&
        button("It’s a good part", () => correct(label), { glyph: "check", kind: "small" }),
      button(inspect ? "It’s another product…" : "It’s another class…", choose, {
        glyph: "plus",
        kind: "small",
      }),
    ),
  ];
}

/** @param {Answer} answer */
function nearest({ neighbours = [] }) {
  const items = neighbours.map((each) => {
    const alike = h("span", { class: "muted" }, `${percent(Math.max(0, each.similarity))} alike`);
    return h(
      "li",
      { key: `${each.id} ${each.label}` },
      enlargeable(each),
      className(each.label),
      alike,
    );
  });
  const title = state.status.inspect ? "Nearest good parts" : "Nearest taught images";
  return items.length > 0 && panel(title, h("ul", { class: "neighbours" }, items));
}
