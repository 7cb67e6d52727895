import { estimate } from "../actions/review.js";
import { h } from "../lib/dom.js";
import { counted, listed, percent } from "../lib/format.js";
import { accuracyText } from "../parts/accuracy.js";
import {
  button,
  caution,
  emptyState,
  grow,
  heading,
  meter,
  missing,
  note,
  panel,
  stack,
  teachLink,
} from "../parts/controls.js";
import { openConfusion } from "../parts/gallery.js";
import { className, pair } from "../parts/pictures.js";
import { canEstimate, colourOf, state } from "../state.js";
import { inspectionReport } from "./quality/inspection.js";
import { precisionPanel } from "./quality/precision.js";
import { MOST_SUSPECTS, audit, isLikelyWrong, suspectsPanel } from "./quality/suspects.js";

const CONFUSIONS_SHOWN = 8;
const UPPER_BOUND =
  "These figures are upper bounds, because images that were taught together tend to be alike. " +
  "Teach each class on several occasions for fairer ones.";

export function qualityView() {
  const text = "Each taught image is tested on a model that has not seen it.";
  return h(
    "div",
    { class: "view" },
    heading("Quality", text),
    state.status.inspect ? inspectionReport() : report(),
  );
}

function noEstimate() {
  if (!state.status.editable) {
    return emptyState(
      "quality",
      "No estimate for this model",
      "It does not list its images, so it cannot test itself on them.",
    );
  }
  const text = "An estimate needs two classes with at least two images each.";
  return emptyState("quality", "Too few images to tell", text, teachLink());
}

function report() {
  if (!canEstimate()) return [noEstimate(), precisionPanel()];
  const found = estimate();
  const suspects = audit();
  const evaluation = found.value;
  if (!evaluation) return [missing(found, "Measuring…"), found.error && precisionPanel()];
  return h(
    "div",
    { class: "stack", "aria-busy": !found.fresh },
    figures(evaluation, suspects.value),
    evaluation.upper_bound && caution(UPPER_BOUND),
    h(
      "div",
      { class: "columns" },
      stack(suspectsPanel("Labels to check", suspects), confusionsPanel(evaluation)),
      stack(precisionPanel(), classesPanel(evaluation)),
    ),
    note("The estimate assumes that new images will be like the taught ones."),
  );
}

/**
 * @param {Evaluation} evaluation
 * @param {Suspect[]} [suspects]
 */
function figures(evaluation, suspects) {
  const { interval, images, calibration_error: gap, needs_images: thin } = evaluation;
  /** @type {(title: string, value: string, text: string) => Child} */
  const figure = (title, value, text) =>
    panel(title, h("strong", { class: "figure" }, value), note(text));
  const [low, high] = interval.map((each) => percent(each / 100));
  const basis = evaluation.upper_bound ? "From" : `Likely ${low} to ${high}, from`;
  const wrong = suspects?.filter(isLikelyWrong).length;
  return h(
    "div",
    { class: "figures" },
    figure("Estimated accuracy", accuracyText(evaluation), `${basis} ${counted(images, "image")}`),
    figure(
      "Likely wrong labels",
      wrong === MOST_SUSPECTS ? "1,000+" : String(wrong ?? "…"),
      "Images that look like another class",
    ),
    figure("Classes that need images", String(thin.length), listed(thin) || "No class stands out"),
    figure("Calibration error", gap.toFixed(1), "Points between confidence and accuracy"),
  );
}

/** @param {Evaluation} evaluation */
function confusionsPanel({ confusions }) {
  const rows = confusions.slice(0, CONFUSIONS_SHOWN).map((confusion) => {
    const { label, predicted, images } = confusion;
    const open = button(`See ${counted(images, "image")}`, () => openConfusion(confusion), {
      kind: "small",
    });
    return h("li", {}, grow(pair(label, "taken for", predicted)), open);
  });
  return panel(
    "Commonest confusions",
    rows.length ? h("ul", { class: "rows" }, rows) : note("No class was taken for another."),
  );
}

/** @param {Evaluation} evaluation */
function classesPanel({ classes }) {
  const weakestFirst = Object.entries(classes).sort(([, a], [, b]) => a.accuracy - b.accuracy);
  const rows = weakestFirst.map(([name, { accuracy }]) => {
    const number = h("span", { class: "number" }, percent(accuracy / 100));
    return h("li", { key: name }, className(name), meter(accuracy / 100, colourOf(name)), number);
  });
  return panel("Accuracy by class", h("ul", { class: "bars scroll", tabindex: 0 }, rows));
}
