// Classes and images, as they are shown in lists.

import { h } from "../lib/dom.js";
import { fileName } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { colourOf, keepsThumbnails } from "../state.js";
import { note } from "./controls.js";
import { openDialog } from "./dialogs.js";

/** @param {string} name */
export function classDot(name) {
  return h("span", { class: "dot", style: { "--colour": colourOf(name) } });
}

/** @param {string} name */
export function className(name) {
  return h("span", { class: "class-name", title: name }, classDot(name), h("bdi", {}, name));
}

/** @param {Counts} classes */
export function classChips(classes, most = 4) {
  const entries = Object.entries(classes);
  const chips = entries.slice(0, most).map(([name, count]) => {
    return h("span", { class: "chip" }, className(name), count.toLocaleString("en"));
  });
  const others = entries.length - chips.length;
  const more = others > 0 && h("span", { class: "chip" }, `${others} more`);
  return chips.length > 0 && h("div", { class: "chips" }, chips, more);
}

/**
 * The file's name lies under the image, and shows if there is none.
 * @param {string | false} src
 * @param {string | null} [path]
 */
export function picture(src, path) {
  const standIn = h(
    "span",
    { "aria-hidden": Boolean(src) },
    icon("image"),
    h("bdi", {}, fileName(path)),
  );
  const props = { key: src || undefined, class: "thumbnail", title: path };
  return h(
    "span",
    props,
    standIn,
    src && h("img", { loading: "lazy", alt: "", draggable: "false", src, ...RELOADING }),
  );
}

/** A picture that was lost with the network is asked for again when the server is back. */
const RELOADING = {
  onerror: (/** @type {{target: Element}} */ event) => event.target.classList.add("lost"),
};

export function reloadLostPictures() {
  for (const image of document.querySelectorAll("img.lost")) {
    image.classList.remove("lost");
    image.setAttribute("src", image.getAttribute("src") ?? "");
  }
}

/** @param {Sample} sample */
export function thumbnail({ id, path }) {
  return picture(keepsThumbnails() && `images/${id}/thumbnail`, path);
}

/**
 * A thumbnail that opens the picture.
 * @param {Sample} sample
 */
export function enlargeable(sample) {
  if (!keepsThumbnails()) return thumbnail(sample);
  const props = {
    type: "button",
    class: "enlargeable",
    "aria-label": `Enlarge ${fileName(sample.path)}`,
    onclick: () => enlarge(sample),
  };
  return h("button", props, thumbnail(sample));
}

/** @param {Sample} sample */
export function enlarge({ id, path, label }) {
  const image = h("img", { class: "enlarged", src: `images/${id}/picture`, alt: fileName(path) });
  return openDialog(
    fileName(path) || "Image",
    () => [image, note("Taught as ", className(label))],
    "wide",
  );
}

/**
 * A picture with a tick box, and perhaps a button that enlarges it.
 * @param {Child} image
 * @param {{name: string, key: string, onEnlarge?: () => unknown, caption?: Child} & Props} options
 *   Others are the props of the tick box.
 */
export function selectable(image, { name, key, onEnlarge, caption, ...props }) {
  const box = h("input", { type: "checkbox", "aria-label": name || "Image", ...props });
  const zoom = {
    type: "button",
    class: "zoom",
    tabindex: -1,
    title: "Enlarge",
    "aria-label": `Enlarge ${name}`,
    onclick: onEnlarge,
  };
  return h(
    "div",
    { key, class: "selectable" },
    image,
    box,
    onEnlarge && h("button", zoom, icon("enlarge")),
    caption,
  );
}

/** @type {(first: string, link: string, second?: string) => Child} */
export function pair(first, link, second) {
  return h(
    "p",
    { class: "pair" },
    className(first),
    h("span", { class: "muted" }, link),
    second && className(second),
  );
}
