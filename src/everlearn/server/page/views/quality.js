import { get, loader } from "../lib/api.js";
import { change } from "../lib/changes.js";
import { button, emptyState, fill, h, heading, iconButton, linkButton, meter, note, panel, waiting } from "../lib/dom.js";
import { counted, fileName, percent } from "../lib/format.js";
import { colourOf, model } from "../lib/store.js";
import { chooseClass } from "../parts/dialog.js";
import { precisionPanel } from "../parts/precision.js";
import { className, thumbnail } from "../parts/thumbnail.js";

const SUSPECT_ABOVE = 0.5;
const SUSPECTS_SHOWN = 30;
const CONFUSIONS_SHOWN = 8;

export function qualityView() {
  const body = h("div", { class: "stack" }, waiting("Cross-validating…"));
  const precision = precisionPanel();
  const element = h("div", { class: "view" }, heading("Quality", "Each taught image is tested on a model that has not seen it."), body);

  const load = loader(async () => {
    if (!model.listsImages) {
      return fill(body, emptyState("quality", "No estimate for this model", "It does not list its images. Test it on others with everlearn evaluate."));
    }
    if (model.classes.filter((each) => each.images > 1).length < 2) {
      const next = model.writable && linkButton("Teach more", "#teach");
      return fill(body, emptyState("quality", "Too few images to tell", "An estimate needs two classes with at least two images each.", next));
    }
    body.ariaBusy = true;
    try {
      const evaluation = await get("evaluate");
      const suspects = (await get("audit", { limit: 1000 })).filter((each) => each.score > SUSPECT_ABOVE);
      const left = h("div", { class: "stack" }, suspectsPanel(suspects), confusionsPanel(evaluation));
      const right = h("div", { class: "stack" }, precision.element, classesPanel(evaluation));
      fill(body, figures(evaluation, suspects), h("div", { class: "columns" }, left, right), note(evaluation.assumption));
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

function suspectsPanel(suspects) {
  const rows = suspects.slice(0, SUSPECTS_SHOWN).map((suspect, index) => {
    const { id, label, suggested, path } = suspect;
    const move = (to) => to && to !== label && change("POST", "relabel", { images: [id], to, label });
    const actions = [
      button("Move", () => move(suggested), { kind: "small", ariaLabel: `Move to ${suggested}`, "data-key": `move ${index}` }),
      iconButton("swap", "Move to another class", async () => move(await chooseClass("Move this image to"))),
      iconButton("remove", "Remove this image", () => change("POST", "forget", { images: [id], label })),
    ];
    const words = h("div", { class: "grow" }, pair(label, "looks like", suggested), note(fileName(path)));
    return h("li", {}, thumbnail(suspect), words, model.writable && h("div", { class: "actions" }, actions));
  });
  const more = suspects.length > rows.length && note(`The ${rows.length} most suspect are shown.`);
  return panel("Suspect labels", rows.length ? h("ul", { class: "rows scroll suspects" }, rows) : note("No label looks wrong."), more);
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
