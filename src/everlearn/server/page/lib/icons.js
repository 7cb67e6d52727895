// Line icons on a grid of 24.

import { h } from "./dom.js";

/** @type {(x: number, y: number, r: number) => string} */
const ring = (x, y, r) => `M${x - r} ${y}a${r} ${r} 0 1 0 ${2 * r} 0a${r} ${r} 0 1 0 ${-2 * r} 0`;

const PATHS = {
  teach: "M2 9l10-5 10 5-10 5zM6 11.5V16c3 3 9 3 12 0v-4.5M22 9v6",
  try: `M4 8V4h4M16 4h4v4M20 16v4h-4M8 20H4v-4${ring(12, 12, 3)}`,
  review: "M3 13l3-8h12l3 8v6H3zM3 13h5l1.5 3h5l1.5-3h5",
  quality: "M5 20v-7M12 20V4M19 20V9",
  history: `${ring(12, 12, 9)}M12 7v5l3 2`,
  export: "M12 4v11M7 11l5 5 5-5M4 20h16",
  upload: "M12 16V5M7 9l5-5 5 5M4 20h16",
  camera: "M3 7h12v10H3zM15 11l6-3v8l-6-3",
  swap: "M4 8h15M15 4l4 4-4 4M20 16H5M9 12l-4 4 4 4",
  record: ring(12, 12, 6),
  crop: "M7 2v15h15M2 7h15v15",
  folder: "M3 5h6l2 3h10v11H3z",
  image: `M4 4h16v16H4zM4 17l5-5 4 4 2-2 5 4${ring(15, 9, 1)}`,
  plus: "M12 5v14M5 12h14",
  close: "M6 6l12 12M18 6L6 18",
  check: "M5 13l4 4L19 7",
  remove: "M4 7h16M9 7V4h6v3M6 7l1 13h10l1-13",
  undo: "M8 4L3 9l5 5M3 9h12a5.5 5.5 0 0 1 0 11h-4",
  redo: "M16 4l5 5-5 5M21 9H9a5.5 5.5 0 0 0 0 11h4",
  enlarge: "M14 4h6v6M10 20H4v-6M20 4l-6 6M4 20l6-6",
  previous: "M15 5l-7 7 7 7",
  next: "M9 5l7 7-7 7",
  cameras: "M3 5h18v12H3zM8 21h8M12 17v4",
  pause: "M9 5v14M15 5v14",
  copy: "M9 9h11v11H9zM5 15H4V4h11v1",
  theme: `${ring(12, 12, 8)}M12 4v16M12 9l4-4M12 14l7-6M12 19l8-7`,
  leave: "M10 4H4v16h6M9 12h12M17 8l4 4-4 4",
};

/** @typedef {keyof typeof PATHS} Glyph */

/** @param {Glyph} name */
export function icon(name) {
  const props = { class: "icon", viewBox: "0 0 24 24", "aria-hidden": true };
  return h("svg", props, h("path", { d: PATHS[name] }));
}
