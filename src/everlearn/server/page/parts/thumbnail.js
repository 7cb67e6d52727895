import { h } from "../lib/dom.js";
import { fileName } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { colourOf, model } from "../lib/store.js";

export function classDot(name) {
  const dot = h("span", { class: "dot" });
  dot.style.setProperty("--colour", colourOf(name));
  return dot;
}

export function className(name) {
  return h("span", { class: "class-name", title: name }, classDot(name), h("bdi", {}, name));
}

/** Without a picture, the file's name stands in. */
export function picture(src, path) {
  const name = fileName(path);
  const tile = h("span", { class: "thumbnail", title: path ?? "" });
  const standIn = () => tile.replaceChildren(icon("image"), h("bdi", {}, name));
  if (src) tile.append(h("img", { loading: "lazy", src, alt: name || "Image", draggable: false, onerror: standIn }));
  else standIn();
  return tile;
}

export function thumbnail({ id, path }) {
  return picture(model.thumbnails && `images/${id}/thumbnail`, path);
}

export function selectable(tile, { name, checked, onchange, key }) {
  const input = h("input", { type: "checkbox", checked, ariaLabel: name || "Image", "data-key": key });
  input.onchange = () => onchange(input.checked);
  return h("label", { class: "selectable" }, input, tile);
}
