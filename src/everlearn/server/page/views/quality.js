import { inTurn } from "../actions/changes.js";
import { moveImages, removeImages } from "../actions/classes.js";
import { fetched } from "../actions/loading.js";
import { estimate } from "../actions/review.js";
import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, fileName, listed, percent } from "../lib/format.js";
import { accuracyText, upperBoundNote } from "../parts/accuracy.js";
import { chooseClass } from "../parts/choices.js";
import {
  button,
  caution,
  emptyState,
  grow,
  heading,
  iconButton,
  meter,
  missing,
  note,
  panel,
  row,
  stack,
  teachLink,
} from "../parts/controls.js";
import { openConfusion } from "../parts/gallery.js";
import { className, enlargeable } from "../parts/pictures.js";
import { precisionPanel } from "../parts/precision.js";
import { canEstimate, colourOf, isBusy, isWritable, state } from "../state.js";

const LIKELY_WRONG = 0.5;
const MOST_SUSPECTS = 1000;
const PAGE = 30;
const CONFUSIONS_SHOWN = 8;

export function qualityView() {
  const text = "Each taught image is tested on a model that has not seen it.";
  return h(
    "div",
    { class: "view" },
    heading("Quality", text),
    canEstimate() ? report() : [noEstimate(), precisionPanel()],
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
  const found = estimate();
  /** @type {Loaded<Suspect[]>} */
  const audit = fetched(`audit?limit=${MOST_SUSPECTS}`);
  const evaluation = found.value;
  if (!evaluation) return [missing(found, "Measuring…"), found.error && precisionPanel()];
  return h(
    "div",
    { class: "stack", "aria-busy": !found.fresh },
    figures(evaluation, audit.value),
    evaluation.upper_bound && caution(upperBoundNote(evaluation)),
    h(
      "div",
      { class: "columns" },
      stack(suspectsPanel(audit), confusionsPanel(evaluation)),
      stack(precisionPanel(), classesPanel(evaluation)),
    ),
    note("The estimate assumes that new images will be like the taught ones."),
  );
}

/** @param {Suspect} suspect */
function isLikelyWrong({ score, confirmed }) {
  return score > LIKELY_WRONG && !confirmed;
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

/** @param {Loaded<Suspect[]>} audit */
function suspectsPanel(audit) {
  if (!audit.value) return panel("Labels to check", missing(audit));
  const open = audit.value.filter((each) => !each.confirmed);
  const wrong = open.filter(isLikelyWrong).length;
  const suspectsShown = Math.max(state.quality.suspectsShown, Math.min(wrong, PAGE));
  const marked = audit.value.filter((each) => each.confirmed);
  const showMore = () => {
    state.quality.suspectsShown = suspectsShown + PAGE;
  };
  const disabled = !audit.fresh || isBusy();
  /** @param {Suspect[]} suspects */
  const list = (suspects) =>
    h(
      "ul",
      { class: "rows scroll suspects" },
      suspects.map((each) => suspectRow(each, disabled)),
    );
  const verdict = wrong
    ? "The most doubtful come first."
    : "None is more likely wrong than right. These are the closest calls.";
  return panel(
    "Labels to check",
    note(verdict),
    list(open.slice(0, suspectsShown)),
    open.length > suspectsShown && row(button("Show more", showMore, { kind: "small" })),
    marked.length > 0 &&
      h("details", {}, h("summary", {}, `${marked.length} marked as right`), list(marked)),
  );
}

/**
 * @param {Suspect} suspect
 * @param {boolean} disabled
 */
function suspectRow(suspect, disabled) {
  const { id, label, suggested, path, score, confirmed } = suspect;

  async function moveElsewhere() {
    const to = await chooseClass("Move this image to");
    if (to && to !== label) await moveImages([id], label, to);
  }

  const mark = () => {
    return inTurn(`confirm ${id}`, async () => {
      await request("POST", "audit/confirm", { images: [id], label, confirmed: !confirmed });
      return { text: confirmed ? "Took the mark back" : `Marked the label “${label}” as right` };
    });
  };
  const small = { kind: "small", disabled };
  const actions = confirmed
    ? button("Check it again", mark, small)
    : [
        button("It’s right", mark, small),
        button(`Move to ${suggested}`, () => moveImages([id], label, suggested), small),
        iconButton("swap", "Move to another class", moveElsewhere, { disabled }),
        iconButton("remove", "Remove this image", () => removeImages([id], label), { disabled }),
      ];
  return h(
    "li",
    { key: `${id} ${label}` },
    enlargeable(suspect),
    grow(
      pair(label, score > LIKELY_WRONG ? "looks like" : "is nearest to", suggested),
      note([fileName(path), `${percent(score)} doubt`].filter(Boolean).join(" · ")),
      isWritable() && h("div", { class: "actions" }, actions),
    ),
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

/** @type {(first: string, link: string, second: string) => Child} */
function pair(first, link, second) {
  return h(
    "p",
    { class: "pair" },
    className(first),
    h("span", { class: "muted" }, link),
    className(second),
  );
}
