// Labelling by keyboard. Keys act on the selected images, or else on the one that has the focus.

import {
  chooseLabel,
  dismiss,
  holdStill,
  idsOf,
  labelImages,
  moveCursor,
  reviewGroups,
  select,
  selectUpTo,
  selectedIds,
  waitingImages,
} from "../../actions/review.js";
import { h } from "../../lib/dom.js";
import { button } from "../../parts/controls.js";
import { openDialog } from "../../parts/dialogs.js";
import { isWritable, numberedClasses, placeOf, state } from "../../state.js";
import { enlargeKept } from "./enlarged.js";

const SHORTCUTS = [
  ["← ↑ → ↓", "Go to another image. With Shift, select on the way."],
  ["Space", "Select the image"],
  ["G", "Select its whole group"],
  ["A", "Select all"],
  ["Esc", "Select none"],
  ["1 to 9", "Label as that class"],
  ["L", "Label as any class, or a new one"],
  ["D", "Dismiss"],
  ["Enter", "Enlarge"],
  ["Ctrl+Z", "Undo. With Shift, redo."],
];

export function showShortcuts() {
  const items = SHORTCUTS.map(([keys, text]) => [
    h("dt", {}, h("kbd", {}, keys)),
    h("dd", {}, text),
  ]);
  return openDialog("Shortcuts", () => h("dl", { class: "facts" }, items));
}

/** @param {(label: string) => unknown} onLabel */
export function classButtons(onLabel) {
  const buttons = numberedClasses().map(({ name }) => {
    return button(withKey(name), () => onLabel(name), {
      key: name,
      "aria-label": `Label as ${name}`,
    });
  });
  return h("div", { class: "classes" }, buttons);
}

/** What the numbers would do to the image that has the keyboard. */
export function keysLegend() {
  if (!isWritable() || !numberedClasses().length) return null;
  const items = numberedClasses().map(({ name }) => h("li", { key: name }, withKey(name)));
  return h("ul", { class: "selection keys keyboard-only", "aria-label": "Class keys" }, items);
}

/** @param {string} name */
function withKey(name) {
  return [h("kbd", { class: "keyboard-only" }, keyOf(name)), h("bdi", {}, name)];
}

/** @param {string} name */
function keyOf(name) {
  return String(placeOf(name) + 1);
}

/** @param {KeyboardEvent} event */
export function onReviewKey(event) {
  const images = waitingImages();
  const focused = images.find(({ id }) => document.activeElement?.id === `kept-${id}`)?.id;
  const selected = selectedIds();
  const key = event.key.toLowerCase();
  if (!images.length) return;
  if (key.startsWith("arrow")) {
    step(event, focused);
  } else if (key === "enter" && focused) {
    enlargeKept(focused);
  } else if (key === "escape") {
    state.review.selected.clear();
  } else if (key === "a" && isWritable()) {
    select(idsOf(images), true);
  } else if (key === "g" && focused) {
    const group = reviewGroups().value?.find((each) => idsOf(each.images).includes(focused));
    const ids = idsOf(group?.images ?? []);
    select(ids, !ids.every((id) => selected.includes(id)));
  } else {
    actOn(selected.length || !focused ? selected : [focused], event);
    return;
  }
  event.preventDefault();
}

/**
 * A key that is held down acts once, or it would run through the whole list.
 * @param {string[]} ids
 * @param {KeyboardEvent} event
 */
export function actOn(ids, event) {
  if (!ids.length || event.repeat || !isWritable()) return;
  const key = event.key.toLowerCase();
  const numbered = numberedClasses().find(({ name }) => keyOf(name) === key);
  if (numbered) labelImages(ids, numbered.name);
  else if (key === "l") chooseLabel(ids);
  else if (key === "d" || key === "delete") dismiss(ids);
  else return;
  if (key !== "l") holdStill();
  event.preventDefault();
}

/**
 * @param {KeyboardEvent} event
 * @param {string} [focused]
 */
function step({ key, shiftKey }, focused) {
  const ids = idsOf(waitingImages());
  holdStill();
  if (!focused) {
    moveCursor(ids.includes(state.review.cursor) ? state.review.cursor : ids[0]);
    return;
  }
  const direction = key === "ArrowRight" || key === "ArrowDown" ? 1 : -1;
  const isSideways = key === "ArrowLeft" || key === "ArrowRight";
  const next = isSideways
    ? ids[ids.indexOf(focused) + direction]
    : nearestInColumn(ids, focused, direction);
  if (!next) return;
  if (shiftKey) {
    state.review.anchor = focused;
    selectUpTo(next);
  }
  moveCursor(next);
}

/**
 * @param {string[]} ids
 * @param {string} from
 * @param {number} direction 1 is down, and -1 is up.
 */
function nearestInColumn(ids, from, direction) {
  /** @param {string} id */
  const place = (id) =>
    document.getElementById(`kept-${id}`)?.getBoundingClientRect() ?? new DOMRect();
  const start = place(from);
  const candidates = ids
    .map((id) => ({
      id,
      across: Math.abs(place(id).x - start.x),
      along: direction * (place(id).y - start.y),
    }))
    .filter(({ along }) => along > start.height / 2);
  candidates.sort((a, b) => a.along + a.across - (b.along + b.across));
  return candidates[0]?.id;
}
