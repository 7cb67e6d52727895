import { get, loader } from "../lib/api.js";
import { change } from "../lib/changes.js";
import { button, emptyState, fill, h, heading, iconButton, linkButton, meter, note, panel, setText, waiting } from "../lib/dom.js";
import { counted, fileName, percent } from "../lib/format.js";
import { colourOf, model } from "../lib/store.js";
import { chooseClass } from "../parts/dialog.js";
import { precisionPanel } from "../parts/precision.js";
import { className, thumbnail } from "../parts/thumbnail.js";

const SUSPECT_ABOVE = 0.5;
const SUSPECTS_PAGE = 30;
const CONFUSIONS_SHOWN = 8;

export function qualityView() {
  const body = h("div", { class: "stack" }, waiting("Cross-validating…"));
  const precision = precisionPanel();
  const suspectList = suspectsPanel();
  const [summary, confusions, byClass, assumption] = [h("div"), h("div"), h("div"), note()];
  const left = h("div", { class: "stack" }, suspectList.element, confusions);
  const right = h("div", { class: "stack" }, precision.element, byClass);
  const element = h("div", { class: "view" }, heading("Quality", "Each taught image is tested on a model that has not seen it."), body);

  const load = loader(async () => {
    if (!model.listsImages) {
      return fill(body, emptyState("quality", "No estimate for this model", "It does not list its images. Test it on others with everlearn evaluate."));
    }
    if (model.classes.filter((each) => each.images > 1).length < 2) {
      const next = model.writable && linkButton(model.classes.length ? "Teach more" : "Teach a class", "#teach");
      return fill(body, emptyState("quality", "Too few images to tell", "An estimate needs two classes with at least two images each.", next));
    }
    body.ariaBusy = true;
    try {
      const evaluation = await get("evaluate");
      const suspects = (await get("audit", { limit: 1000 })).filter((each) => each.score > SUSPECT_ABOVE);
      fill(summary, figures(evaluation, suspects));
      fill(confusions, confusionsPanel(evaluation));
      fill(byClass, classesPanel(evaluation));
      setText(assumption, evaluation.assumption);
      suspectList.show(suspects);
      if (!body.contains(summary)) fill(body, summary, h("div", { class: "columns" }, left, right), assumption);
      precision.update();
    } catch (error) {
      fill(body, emptyState("quality", "No estimate", error.message));
    }
    body.ariaBusy = false;
  });

  return { element, update: () => load(model.status.revision) };
}

function figures({ accuracy, interval, images, calibration_error: gap, needs_images: thin }, suspects) {
  const figure = (title, value, text) => panel(title, h("strong", { class: "figure" }, value), note(text));
  const [low, high] = interval.map((each) => percent(each / 100));
  const needs = thin.length ? `${thin.slice(0, 3).join(", ")}${thin.length > 3 ? ` and ${thin.length - 3} more` : ""}` : "No class stands out";
  return h(
    "div",
    { class: "figures" },
    figure("Estimated accuracy", percent(accuracy / 100, 1), `Likely ${low} to ${high}, from ${counted(images, "image")}`),
    figure("Suspect labels", suspects.length === 1000 ? "1,000+" : String(suspects.length), "Images that look like another class"),
    figure("Classes that need images", String(thin.length), needs),
    figure("Calibration error", gap.toFixed(1), "Points between confidence and accuracy"),
  );
}

/** It outlives each estimate, so that mending one label does not lose the reader's place. */
function suspectsPanel() {
  const list = h("ul", { class: "rows scroll suspects" });
  const footer = h("footer");
  let shown = SUSPECTS_PAGE;

  function show(suspects) {
    const showMore = () => {
      shown += SUSPECTS_PAGE;
      show(suspects);
      list.children[shown - SUSPECTS_PAGE].scrollIntoView({ block: "nearest" });
    };
    const left = suspects.length - shown;
    fill(list, suspects.slice(0, shown).map(suspectRow));
    fill(footer, left > 0 && button(`Show more (${left})`, showMore, { kind: "small", "data-key": "more" }));
    if (!suspects.length) fill(list, h("li", {}, note("No label looks wrong.")));
    footer.hidden = left <= 0;
  }

  return { element: panel("Suspect labels", list, footer), show };
}

function suspectRow(suspect, index) {
  const { id, label, suggested, path } = suspect;
  const move = (to) => to && to !== label && change("POST", "relabel", { images: [id], to, label });
  const actions = [
    button(`Move to ${suggested}`, () => move(suggested), { kind: "small", "data-key": `move ${index}` }),
    iconButton("swap", "Move to another class", async () => move(await chooseClass("Move this image to"))),
    iconButton("remove", "Remove this image", () => change("POST", "forget", { images: [id], label })),
  ];
  const words = h("div", { class: "grow" }, pair(label, "looks like", suggested), note(fileName(path)));
  return h("li", {}, thumbnail(suspect), words, model.writable && h("div", { class: "actions" }, actions));
}

function confusionsPanel({ confusions }) {
  const row = ({ label, predicted, images }) =>
    h("li", {}, h("div", { class: "grow" }, pair(label, "taken for", predicted)), h("span", { class: "number" }, counted(images, "image")));
  const rows = confusions.slice(0, CONFUSIONS_SHOWN).map(row);
  return panel("Commonest confusions", rows.length ? h("ul", { class: "rows" }, rows) : note("No class was taken for another."));
}

function classesPanel({ classes }) {
  const weakestFirst = Object.entries(classes).sort(([, a], [, b]) => a.accuracy - b.accuracy);
  const row = ([name, { accuracy }]) =>
    h("li", {}, className(name), meter(accuracy / 100, colourOf(name)), h("span", { class: "number" }, percent(accuracy / 100)));
  return panel("Accuracy by class", h("ul", { class: "bars scroll", tabIndex: 0 }, weakestFirst.map(row)));
}

function pair(first, link, second) {
  return h("p", { class: "pair" }, className(first), h("span", { class: "muted" }, link), className(second));
}
