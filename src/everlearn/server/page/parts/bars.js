// An answer: the verdict, and a confidence bar for each of the best classes.

import { button, h, meter, setText } from "../lib/dom.js";
import { percent } from "../lib/format.js";
import { colourOf, model } from "../lib/store.js";
import { className } from "./thumbnail.js";

export const TOP = 5;

export function answerBars(onCorrect) {
  const label = h("bdi");
  const reason = h("p", { class: "muted small" });
  const verdict = h("div", { class: "verdict" }, h("strong", { role: "status" }, label), reason);
  const list = h("ul", { class: "bars" });
  let rows = new Map();

  function row(name) {
    const bar = meter(0, colourOf(name));
    const value = h("span", { class: "number" });
    const options = { kind: "small", ariaLabel: `Teach this image as ${name}` };
    const correct = onCorrect && button("It’s this", () => onCorrect(name), options);
    return { bar, value, element: h("li", {}, className(name), bar, value, correct) };
  }

  /** A few classes keep their places. Among many, rows hold still while someone aims at one. */
  function order(prediction, live) {
    const all = model.classes.map((each) => each.name);
    if (all.length <= TOP) return all;
    const aiming = live && rows.size && list.matches(":hover, :has(:focus-visible)");
    return aiming ? [...rows.keys()] : prediction.top.map((guess) => guess.label);
  }

  function show(prediction, live = false) {
    verdict.classList.toggle("unknown", prediction.label === null);
    setText(label, prediction.label ?? "Unknown");
    setText(reason, explanation(prediction));
    const names = order(prediction, live);
    if (JSON.stringify(names) !== JSON.stringify([...rows.keys()])) {
      rows = new Map(names.map((name) => [name, rows.get(name) ?? row(name)]));
      list.replaceChildren(...[...rows.values()].map((each) => each.element));
    }
    list.classList.toggle("faint", prediction.label === null);
    for (const [name, { bar, value }] of rows) {
      const confidence = prediction.top.find((guess) => guess.label === name)?.confidence ?? 0;
      bar.style.setProperty("--value", confidence);
      setText(value, percent(confidence));
    }
  }

  return { element: h("div", { class: "answer" }, verdict, list), show };
}

function explanation({ label, confidence, familiarity }) {
  if (label !== null) {
    if (model.classes.length === 1) return "Teach a second class to compare.";
    return `${confidence < model.status.review.unsure_below ? "Only " : ""}${percent(confidence)} confident`;
  }
  if (familiarity < model.info.unknown_threshold) return "It looks unlike the taught images.";
  return "Not sure enough for the precision threshold.";
}
