// Drawing a box on a picture, by dragging or by typing its sides.

import { h } from "../lib/dom.js";
import { frame, outline } from "./viewfinder.js";

const SIDES = ["Left", "Top", "Right", "Bottom"];
const SHORTEST_SIDE = 0.02;
const SHORTEST_DRAG = 8; // pixels

/**
 * `sides` are the texts of the four fields, in percent.
 * @typedef {{sides: string[], edited: boolean, drag?: {start: PointerEvent, before: string[]}}} Draft
 */

/** @param {Box} box */
export function sidesOf(box) {
  return box.map((side) => String(Math.round(1000 * side) / 10));
}

/** @param {Draft} draft */
export function boxOf({ sides }) {
  return sides.map((side) => Number.parseFloat(side) / 100);
}

/** @param {Box} box */
export function boxProblem(box) {
  const [left, top, right, bottom] = box;
  if (!box.every((side) => side >= 0 && side <= 1)) return "Each side must be from 0 to 100.";
  if (Math.min(right - left, bottom - top) < SHORTEST_SIDE)
    return "The box must be at least 2% wide and 2% high.";
  return "";
}

/**
 * @param {Draft} draft
 * @param {Size | undefined} size
 * @param {Child} picture
 */
export function boxEditor(draft, size, picture) {
  /** @param {PointerEvent & {currentTarget: Element}} event */
  function onpointerdown(event) {
    event.currentTarget.setPointerCapture(event.pointerId);
    draft.drag = { start: event, before: draft.sides };
  }

  /** A slip of the hand, or a drag too thin to be meant, leaves the box as it was. */
  function onpointermove(/** @type {PointerEvent & {currentTarget: Element}} */ event) {
    if (!draft.drag) return;
    const { start, before } = draft.drag;
    const [x, y] = pointIn(event.currentTarget, start);
    const [u, v] = pointIn(event.currentTarget, event);
    const box = [Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)];
    const distance = Math.hypot(event.clientX - start.clientX, event.clientY - start.clientY);
    const isMeant = distance >= SHORTEST_DRAG && !boxProblem(box);
    draft.sides = isMeant ? sidesOf(box) : before;
    draft.edited ||= isMeant;
  }

  function onlostpointercapture() {
    draft.drag = undefined;
  }

  /** @type {(name: string, index: number) => Child} */
  const field = (name, index) => {
    const oninput = (/** @type {FieldEvent} */ event) => {
      draft.sides = draft.sides.with(index, event.target.value);
      draft.edited = true;
    };
    const input = h("input", {
      type: "text",
      inputmode: "decimal",
      value: draft.sides[index],
      oninput,
    });
    return h("label", {}, `${name} %`, input);
  };

  const props = { class: "frame drawable", onpointerdown, onpointermove, onlostpointercapture };
  return [
    h(
      "div",
      { class: "viewfinder lit" },
      frame(size, props, picture, outline(boxOf(draft), "cropped")),
    ),
    h("div", { class: "sides" }, SIDES.map(field)),
  ];
}

/**
 * @param {Element} element
 * @param {PointerEvent} event
 */
function pointIn(element, { clientX, clientY }) {
  const { left, top, width, height } = element.getBoundingClientRect();
  const point = [(clientX - left) / width, (clientY - top) / height];
  return point.map((each) => Math.min(1, Math.max(0, each)));
}
