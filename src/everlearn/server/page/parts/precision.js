// Choosing a precision: the model then answers only where it is sure enough to reach it.

import { get, loader } from "../lib/api.js";
import { change } from "../lib/changes.js";
import { button, fill, h, note, panel, setText, waiting } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { svg } from "../lib/icons.js";
import { model } from "../lib/store.js";

const PLOT = { left: 44, right: 384, top: 12, bottom: 140 };

export function precisionPanel() {
  const slider = h("input", { type: "range", min: 50, max: 99.5, step: 0.5, ariaLabel: "Precision", oninput: update });
  const wanted = () => slider.valueAsNumber / 100;
  const target = h("strong", { class: "number" });
  const outcome = h("p");
  const figure = h("div", {}, waiting("Measuring…"));
  const state = h("span", { class: "muted small grow" });
  const apply = button("Apply", () => change("POST", "tune", { precision: wanted() }), { kind: "primary" });
  const clear = button("Clear", () => change("POST", "tune", { precision: 0 }));
  slider.value = 100 * (model.info.precision || 0.95);

  const preview = loader(async () => {
    outcome.ariaBusy = true;
    try {
      const tuning = await get("tune", { precision: wanted() });
      fill(figure, chart(tuning));
      setText(outcome, describe(tuning));
      apply.disabled = tuning.threshold === null;
    } catch (error) {
      fill(figure);
      setText(outcome, error.message);
    }
    outcome.ariaBusy = false;
  });

  function update() {
    const { precision, confidence_threshold: threshold, tuned_before_changes: stale } = model.info;
    const meaning = stale ? " before the latest changes. Apply it again." : `: it answers from ${percent(threshold, 1)} confidence.`;
    setText(target, percent(wanted(), 1));
    setText(state, precision ? `Set to ${percent(precision, 1)}${meaning}` : "Not set.");
    apply.hidden = !model.writable;
    clear.hidden = !model.writable || !precision;
    preview(`${model.status.revision} ${wanted()}`);
  }

  const element = panel(
    "Precision threshold",
    note("Choose how many of the answers must be right. Less certain images are then called unknown."),
    h("div", { class: "slider" }, slider, target),
    outcome,
    figure,
    h("footer", { class: "row" }, state, clear, apply),
  );
  return { element, update };
}

function describe({ threshold, reached, coverage }) {
  if (threshold === null) return "The images so far cannot support that. Teach more, or ask for less.";
  return `It then answers ${percent(coverage)} of images, and ${percent(reached, 1)} of those answers are right.`;
}

function chart({ curve, reached, coverage }) {
  const floor = Math.min(0.9, Math.floor(10 * Math.min(...curve.map((each) => each.precision))) / 10);
  const x = (share) => PLOT.left + share * (PLOT.right - PLOT.left);
  const y = (precision) => PLOT.bottom - ((precision - floor) / (1 - floor)) * (PLOT.bottom - PLOT.top);
  const text = (words, left, top, anchor) => svg("text", { x: left, y: top, "text-anchor": anchor }, words);
  const rules = [floor, (1 + floor) / 2, 1].flatMap((level) => [
    svg("path", { class: "rule", d: `M${PLOT.left} ${y(level)}H${PLOT.right}` }),
    text(percent(level), PLOT.left - 8, y(level) + 4, "end"),
  ]);
  return svg(
    "svg",
    { class: "chart", viewBox: "0 0 404 178", role: "img", "aria-label": "Precision against the share of images answered" },
    ...rules,
    ...[0, 0.5, 1].map((share) => text(percent(share), x(share), PLOT.bottom + 17, "middle")),
    text("Images answered", x(0.5), PLOT.bottom + 34, "middle"),
    svg("polyline", { points: curve.map((each) => `${x(each.coverage)},${y(each.precision)}`).join(" ") }),
    reached === null ? "" : svg("circle", { cx: x(coverage), cy: y(reached), r: 5 }),
  );
}
