// Buttons, panels and other pieces that every screen uses.

import { inWords } from "../actions/messages.js";
import { h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { isWritable } from "../state.js";

/** @import { Glyph } from "../lib/icons.js" */

/**
 * A disabled button keeps the keyboard, so that it is still there when the button is ready again.
 * @param {(event: MouseEvent) => unknown} action
 * @param {boolean} disabled
 */
function pressable(action, disabled) {
  return { type: "button", "aria-disabled": disabled, onclick: disabled ? null : action };
}

/**
 * @param {Child} text
 * @param {(event: MouseEvent) => unknown} action
 * @param {{glyph?: Glyph, kind?: string, disabled?: boolean} & Props} options
 */
export function button(text, action, { glyph, kind = "", disabled = false, ...props } = {}) {
  const all = { class: `button ${kind}`, ...pressable(action, disabled), ...props };
  return h("button", all, glyph && icon(glyph), h("span", {}, text));
}

/**
 * @param {Glyph} glyph
 * @param {string} title
 * @param {(event: MouseEvent) => unknown} action
 * @param {{disabled?: boolean} & Props} options
 */
export function iconButton(glyph, title, action, { disabled = false, ...props } = {}) {
  const all = { class: "icon-button", title, "aria-label": title, ...pressable(action, disabled) };
  return h("button", { ...all, ...props }, icon(glyph));
}

/**
 * @param {string} text
 * @param {boolean} checked
 * @param {(checked: boolean) => unknown} action
 */
export function toggle(text, checked, action) {
  const props = { type: "checkbox", role: "switch", checked, onclick: () => action(!checked) };
  return h("label", { class: "toggle" }, h("input", props), text);
}

/**
 * @param {string} title
 * @param {string} text
 * @param {Child[]} tools
 */
export function heading(title, text, ...tools) {
  const words = h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, text));
  return h("header", { class: "heading" }, words, row(tools));
}

/**
 * @param {string} title
 * @param {Child[]} children
 */
export function panel(title, ...children) {
  return h("section", { class: "panel", "aria-label": title }, h("h2", {}, title), children);
}

/** @param {Child[]} children */
export function row(...children) {
  return h("div", { class: "row" }, children);
}

/** @param {Child[]} children */
export function stack(...children) {
  return h("div", { class: "stack" }, children);
}

/** @param {Child[]} children */
export function grow(...children) {
  return h("div", { class: "grow" }, children);
}

/** @param {Child[]} children */
export function note(...children) {
  return h("p", { class: "muted small" }, children);
}

/** @param {Child[]} children */
export function caution(...children) {
  return h("p", { class: "caution small" }, children);
}

/**
 * @param {Glyph} glyph
 * @param {string} title
 * @param {string} text
 * @param {Child} [action]
 */
export function emptyState(glyph, title, text, action) {
  const words = [h("h2", {}, title), h("p", { class: "muted" }, text)];
  return h("div", { class: "empty" }, h("span", { class: "emblem" }, icon(glyph)), words, action);
}

/**
 * @param {string} text
 * @param {string} href
 */
export function linkButton(text, href) {
  return h("a", { class: "button primary", href }, text);
}

export function teachLink() {
  return isWritable() && linkButton("Teach a class", "#teach");
}

/** @param {string} text */
export function waiting(text) {
  return h("p", { class: "waiting muted" }, h("span", { class: "spinner" }), text);
}

/**
 * What stands in for data that has not arrived.
 * @param {Loaded<unknown>} data
 */
export function missing({ error }, text = "Loading…") {
  if (!error) return waiting(text);
  return error.temporary ? waiting(`${inWords(error)} Trying again…`) : note(inWords(error));
}

/**
 * @param {number} fraction
 * @param {string} colour
 */
export function meter(fraction, colour) {
  const style = { "--value": fraction, "--colour": colour };
  return h("span", { class: "meter", style }, h("span"));
}

/**
 * @param {string} text
 * @param {Progress | null} progress
 */
export function progressBar(text, progress) {
  // Solving and saving take a time that nobody can tell.
  if (!progress || progress.done >= progress.total) return waiting(`${text}…`);
  const { done, total } = progress;
  return [
    waiting(`${text}: ${done.toLocaleString("en")} of ${total.toLocaleString("en")}`),
    meter(done / total, "var(--accent)"),
  ];
}
