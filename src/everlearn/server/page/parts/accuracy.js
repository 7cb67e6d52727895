// Saying how far the model's figures can be trusted, wherever they are shown.

import { counted, percent } from "../lib/format.js";
import { state } from "../state.js";
import { caution } from "./controls.js";

/** @param {Evaluation} evaluation */
export function accuracyText({ accuracy, upper_bound: isUpperBound }) {
  return `${isUpperBound ? "At most " : ""}${percent(accuracy / 100)}`;
}

/** @param {string} product */
export function fewPartsCaution(product) {
  const threshold = state.info.thresholds?.[product];
  if (threshold?.enough_images !== false) return null;
  const parts = counted(threshold.different_images, "different part");
  return caution(`With ${parts}, the limit for “${product}” is not reliable yet. Teach more.`);
}
