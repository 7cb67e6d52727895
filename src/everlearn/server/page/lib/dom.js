// Building elements. Strings become text nodes, never markup, so any name is safe to show.

import { icon } from "./icons.js";

/** `properties` are set on the element, except `class` and those with a hyphen: attributes. */
export function h(tag, properties = {}, ...children) {
  const element = document.createElement(tag);
  for (const [key, value] of Object.entries(properties)) {
    if (key === "class" || key.includes("-")) element.setAttribute(key, value);
    else element[key] = value;
  }
  element.append(...present(children));
  return element;
}

function present(children) {
  return children.flat(Infinity).filter((child) => child instanceof Node || (typeof child === "string" && child));
}

/** Replace the children, and keep the keyboard's place if it was on one with a `data-key`. */
export function fill(element, ...children) {
  const key = element.contains(document.activeElement) && document.activeElement.dataset.key;
  element.replaceChildren(...present(children));
  if (key) element.querySelector(`[data-key="${CSS.escape(key)}"]`)?.focus({ preventScroll: true });
}

/** An unchanged text is left alone, so that screen readers do not repeat it. */
export function setText(element, text) {
  if (element.textContent !== text) element.textContent = text;
}

export function button(text, onclick, { glyph, kind = "", ...properties } = {}) {
  const label = h("span", {}, text);
  return h("button", { type: "button", class: `button ${kind}`, onclick, ...properties }, glyph && icon(glyph), label);
}

export function iconButton(glyph, title, onclick) {
  return h("button", { type: "button", class: "icon-button", title, ariaLabel: title, onclick }, icon(glyph));
}

export function toggle(text, onchange, checked = false) {
  const input = h("input", { type: "checkbox", role: "switch", checked, onchange: () => onchange(input.checked) });
  return h("label", { class: "toggle" }, input, text);
}

export function heading(title, text, ...tools) {
  const words = h("div", {}, h("h1", {}, title), h("p", { class: "muted" }, text));
  return h("header", { class: "heading" }, words, h("div", { class: "row" }, tools));
}

export function panel(title, ...children) {
  return h("section", { class: "panel" }, h("h2", {}, title), children);
}

export function note(...children) {
  return h("p", { class: "muted small" }, children);
}

export function emptyState(glyph, title, text, action) {
  const words = [h("h2", {}, title), h("p", { class: "muted" }, text)];
  return h("div", { class: "empty" }, h("span", { class: "emblem" }, icon(glyph)), words, action);
}

export function linkButton(text, href) {
  return h("a", { class: "button primary", href }, text);
}

export function waiting(text) {
  return h("p", { class: "waiting muted" }, h("span", { class: "spinner" }), text);
}

export function meter(fraction, colour) {
  const element = h("span", { class: "meter" }, h("span"));
  element.style.setProperty("--value", fraction);
  if (colour) element.style.setProperty("--colour", colour);
  return element;
}
