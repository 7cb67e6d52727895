// Quality of a model that inspects. Good parts alone can show false rejects, and not misses.

import { change } from "../../actions/changes.js";
import { fetched } from "../../actions/loading.js";
import { h } from "../../lib/dom.js";
import { counted, percent } from "../../lib/format.js";
import {
  button,
  emptyState,
  grow,
  missing,
  note,
  panel,
  row,
  stack,
  teachLink,
} from "../../parts/controls.js";
import { fewPartsCaution } from "../../parts/accuracy.js";
import { className } from "../../parts/pictures.js";
import { isBusy, isWritable, state } from "../../state.js";
import { precisionPanel } from "./precision.js";
import { audit, suspectsPanel } from "./suspects.js";

const SHARES = [0.001, 0.005, 0.02, 0.05, 0.1];

export function inspectionReport() {
  const thresholds = Object.entries(state.info.thresholds ?? {});
  if (!thresholds.some(([, each]) => each.different_images > 1)) {
    const text = "An estimate needs at least two different good parts of a product.";
    return emptyState("quality", "Too few images to tell", text, teachLink());
  }
  return h(
    "div",
    { class: "columns" },
    stack(
      productsPanel(thresholds),
      strictnessPanel(thresholds),
      Boolean(state.info.precision) && precisionPanel(),
    ),
    suspectsPanel("Good parts to check", audit()),
  );
}

/** @param {[string, Threshold][]} thresholds */
function productsPanel(thresholds) {
  /** @type {Loaded<{products: Record<string, {good: number, false_rejects: number}>}>} */
  const found = fetched("evaluate");
  if (!found.value) return panel("Good parts rejected", missing(found, "Measuring…"));
  const scores = new Map(Object.entries(found.value.products));
  const rows = thresholds.map(([name, threshold]) => {
    const score = scores.get(name);
    const aim = `the aim is ${percent(threshold.false_rejects, 1)}`;
    return h(
      "li",
      { key: name },
      grow(
        className(name),
        score && note(`Of ${counted(score.good, "image")}; ${aim}.`),
        fewPartsCaution(name),
      ),
      score && h("strong", { class: "figure" }, percent(score.false_rejects / 100, 1)),
    );
  });
  return panel(
    "Good parts rejected",
    h("ul", { class: "rows", "aria-busy": !found.fresh }, rows),
    note("Good parts cannot show how many defects are caught. Try some defective ones."),
  );
}

/** @param {[string, Threshold][]} thresholds */
function strictnessPanel(thresholds) {
  if (!isWritable()) return null;
  const choices = SHARES.map((share) => {
    const isSet = thresholds.every(([, each]) => each.false_rejects === share);
    const set = () => isSet || change("POST", "tune", { false_rejects: share });
    return button(percent(share, 1), set, {
      kind: isSet ? "primary" : "",
      "aria-pressed": isSet,
      disabled: isBusy(),
    });
  });
  return panel(
    "Strictness",
    note("Choose how many good parts may be rejected. Allowing more catches finer defects."),
    row(choices),
  );
}
