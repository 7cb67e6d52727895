// Weak parts are dimmed and strong ones glow, so that the map reads on a picture of any colour.

import { h } from "../lib/dom.js";
import { state } from "../state.js";

/** Red, green, blue and opacity, at even steps from weak to strong. */
const SCALE = [
  [20, 10, 70, 60],
  [50, 80, 150, 70],
  [30, 160, 150, 105],
  [130, 215, 80, 140],
  [255, 235, 40, 175],
];

/** @type {WeakMap<HTMLCanvasElement, number[][]>} */
const painted = new WeakMap();

/** @param {number[][]} rows From 0 to 1. */
export function heatMap(rows) {
  /** @param {HTMLCanvasElement} canvas */
  function drawn(canvas) {
    if (painted.get(canvas) === rows) return;
    painted.set(canvas, rows);
    canvas.width = rows[0].length;
    canvas.height = rows.length;
    const pixels = new Uint8ClampedArray(rows.flat().flatMap(colourAt));
    canvas.getContext("2d")?.putImageData(new ImageData(pixels, canvas.width), 0, 0);
  }
  return h("canvas", { class: "heat", drawn });
}

/** @param {number} value */
function colourAt(value) {
  const position = Math.min(Math.max(value, 0), 1) * (SCALE.length - 1);
  const [low, high] = [SCALE[Math.floor(position)], SCALE[Math.ceil(position)]];
  return low.map((channel, index) => channel + (position % 1) * (high[index] - channel));
}

/** @param {Answer | null | undefined} answer */
export function heatLegend(answer) {
  if (!state.try.heatMap || !answer?.heat_map?.length) return null;
  const stops = SCALE.map(([red, green, blue]) => `rgb(${red} ${green} ${blue})`);
  const ramp = h("span", {
    class: "ramp",
    style: { background: `linear-gradient(90deg, ${stops})` },
  });
  const { inspect } = state.status;
  const title = inspect
    ? `Difference from good “${answer.label}”`
    : `Evidence for “${answer.label}”`;
  return h(
    "p",
    { class: "legend small muted" },
    h("bdi", {}, title),
    h("span", {}, "little", ramp, "much"),
  );
}
