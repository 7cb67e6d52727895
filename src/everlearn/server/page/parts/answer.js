// An answer: the verdict, and a confidence bar for each of the best classes.

import { TOP } from "../actions/asking.js";
import { h } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { colourOf, findClass, state, taughtClasses } from "../state.js";
import { button, meter } from "./controls.js";
import { className } from "./pictures.js";

/**
 * @param {Prediction} prediction
 * @param {(label: string) => unknown} [onCorrect]
 */
export function answerView(prediction, onCorrect) {
  const isInspection = prediction.anomaly !== undefined;
  const showsBars = !isInspection || taughtClasses().length > 1;
  return h(
    "div",
    { class: "answer" },
    isInspection ? inspection(prediction) : verdict(prediction),
    showsBars && bars(prediction, isInspection ? undefined : onCorrect),
  );
}

/**
 * @param {string} kind
 * @param {string} title
 * @param {string} reason
 */
function headline(kind, title, reason) {
  const strong = h("strong", { role: "status" }, h("bdi", {}, title));
  return h("div", { class: `verdict ${kind}` }, strong, h("p", { class: "muted small" }, reason));
}

/** @param {Prediction} prediction */
function verdict({ label, confidence, familiarity }) {
  if (label === null) {
    const isStrange = familiarity < state.info.unknown_threshold;
    const reason = isStrange
      ? "It looks unlike the taught images."
      : `Not sure enough for the precision of ${percent(state.info.precision ?? 0, 1)} that is set on Quality.`;
    return headline("unknown", "Unknown", reason);
  }
  if (taughtClasses().length === 1) return headline("", label, "Teach a second class to compare.");
  const only = confidence < state.status.review.unsure_below ? "Only " : "";
  return headline("", label, `${only}${percent(confidence)} confident`);
}

/** @param {Prediction} prediction */
function inspection({ top, defective, anomaly = 0 }) {
  const measure = `Anomaly ${anomaly.toFixed(2)} as “${top[0].label}”. The limit is 1.`;
  const colour = defective ? "var(--danger)" : "var(--accent)";
  return [
    headline(defective ? "fail" : "pass", defective ? "Fail" : "Pass", measure),
    h("div", { class: "gauge" }, meter(Math.min(anomaly / 2, 1), colour)),
  ];
}

/**
 * A few classes keep their places. Among many, rows hold still while someone aims at one.
 * @param {Prediction} prediction
 * @param {(label: string) => unknown} [onCorrect]
 */
function bars({ label, top }, onCorrect) {
  const all = taughtClasses().map((each) => each.name);
  const held = onCorrect && !state.try.still ? state.try.heldRows : null;
  const names = all.length <= TOP ? all : (held ?? top.map((guess) => guess.label));

  /** @param {string} name */
  function bar(name) {
    const confidence = top.find((guess) => guess.label === name)?.confidence ?? 0;
    const options = { kind: "small", "aria-label": `Teach this image as ${name}` };
    return h(
      "li",
      { key: name },
      className(name),
      meter(confidence, colourOf(name)),
      h("span", { class: "number" }, percent(confidence)),
      onCorrect && button("It’s this", () => onCorrect(name), options),
    );
  }

  const props = {
    class: `bars ${label === null ? "faint" : ""}`,
    drawn(/** @type {Element} */ list) {
      state.try.heldRows = list.matches(":hover, :has(:focus-visible)") ? names : null;
    },
  };
  return h("ul", props, names.filter(findClass).map(bar));
}
