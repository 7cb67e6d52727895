// Choosing a precision: the model then answers only where it is sure enough to reach it.

import { change } from "../../actions/changes.js";
import { loaded } from "../../actions/loading.js";
import { address, request } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { percent } from "../../lib/format.js";
import { canEstimate, isWritable, state } from "../../state.js";
import { button, caution, grow, missing, note, panel } from "../../parts/controls.js";

const PLOT = { left: 44, right: 384, top: 12, bottom: 140 };

/** A precision that is set is always shown and can be cleared, even if nothing can be measured. */
export function precisionPanel() {
  const { precision, tuned_before_changes: isStale, confidence_threshold: threshold } = state.info;
  if (!precision && !canEstimate()) return null;
  const wanted = state.quality.precision ?? (precision || 0.95);
  const tuning = canEstimate() && !state.status.inspect && preview(wanted);
  /** @param {number} value */
  const set = (value) => change("POST", "tune", { precision: value });
  const canApply = tuning && tuning.fresh && tuning.value?.threshold !== null;
  const present = precision
    ? `Set to ${percent(precision, 1)}: it answers from ${percent(threshold, 1)} confidence.`
    : "Not set.";
  return panel(
    "Precision threshold",
    note(
      "Choose how many of the answers must be right. Less certain images are then called unknown.",
    ),
    tuning && [slider(wanted), outcome(tuning)],
    Boolean(precision) &&
      isStale &&
      caution("The images that the model has now cannot support this precision."),
    h(
      "footer",
      { class: "row" },
      grow(note(present)),
      isWritable() && Boolean(precision) && button("Clear", () => set(0)),
      isWritable() &&
        tuning &&
        button("Apply", () => set(wanted), { kind: "primary", disabled: !canApply }),
    ),
  );
}

/**
 * @param {number} precision
 * @returns {Loaded<Tuning>}
 */
function preview(precision) {
  const load = () => request("GET", address("tune", { precision }));
  return loaded("tune", `${state.status.revision} ${precision}`, load);
}

/** @param {number} wanted */
function slider(wanted) {
  const input = h("input", {
    type: "range",
    min: 50,
    max: 99.5,
    step: 0.5,
    value: String(Math.round(200 * wanted) / 2),
    "aria-label": "Precision",
    oninput(/** @type {FieldEvent} */ event) {
      state.quality.precision = event.target.valueAsNumber / 100;
    },
  });
  return h("div", { class: "slider" }, input, h("strong", { class: "number" }, percent(wanted, 1)));
}

/** @param {Loaded<Tuning>} tuning */
function outcome(tuning) {
  if (!tuning.value) return missing(tuning, "Measuring…");
  const { threshold, reached, coverage, curve } = tuning.value;
  let text = "The images so far cannot support that. Teach more, or ask for less.";
  if (threshold !== null && reached !== null) {
    text = `On the taught images it then answers ${percent(coverage)}, and ${percent(reached, 1)} of those answers are right.`;
  }
  return [h("p", { "aria-busy": !tuning.fresh }, text), curve.length > 0 && chart(tuning.value)];
}

/** @param {Tuning} tuning */
function chart({ curve, reached, coverage }) {
  const lowest = Math.min(...curve.map((each) => each.precision));
  const floor = Math.min(0.9, Math.floor(10 * lowest) / 10);
  /** @param {number} share */
  const x = (share) => PLOT.left + share * (PLOT.right - PLOT.left);
  /** @param {number} level */
  const y = (level) => PLOT.bottom - ((level - floor) / (1 - floor)) * (PLOT.bottom - PLOT.top);
  const rules = [floor, (1 + floor) / 2, 1].map((level) => [
    h("path", { class: "rule", d: `M${PLOT.left} ${y(level)}H${PLOT.right}` }),
    h("text", { x: PLOT.left - 8, y: y(level) + 4, "text-anchor": "end" }, percent(level)),
  ]);
  const ticks = [0, 0.5, 1].map((share) =>
    h("text", { x: x(share), y: PLOT.bottom + 17 }, percent(share)),
  );
  const points = curve.map((each) => `${x(each.coverage)},${y(each.precision)}`).join(" ");
  const label = "Precision against the share of images answered";
  return h(
    "svg",
    {
      class: "chart",
      viewBox: "0 0 404 178",
      role: "img",
      "aria-label": label,
      "text-anchor": "middle",
    },
    rules,
    ticks,
    h("text", { x: x(0.5), y: PLOT.bottom + 34 }, "Images answered"),
    h("polyline", { points }),
    reached !== null && h("circle", { cx: x(coverage), cy: y(reached), r: 5 }),
  );
}
