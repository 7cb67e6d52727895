// An estimate that can only be too high says so, wherever it is shown.

import { percent } from "../lib/format.js";

/** @param {Evaluation} evaluation */
export function accuracyText({ accuracy, upper_bound: isUpperBound }) {
  return `${isUpperBound ? "At most " : ""}${percent(accuracy / 100)}`;
}

/** @param {Evaluation} evaluation */
export function upperBoundNote({ upper_bound: isUpperBound }) {
  if (!isUpperBound) return "";
  return "This is an upper bound: images that were taught together tend to be alike. Teach each class on several occasions for a fairer figure.";
}
