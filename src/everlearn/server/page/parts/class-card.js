// One class on the Teach screen.

import { nameFieldId, removeClass, renameClass } from "../actions/classes.js";
import { IMAGES, dropTarget, pickFiles } from "../actions/files.js";
import { startRecording, stopRecording } from "../actions/recording.js";
import { teach } from "../actions/teaching.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { findClass, isWritable, placeOf, state } from "../state.js";
import { fewPartsCaution } from "./accuracy.js";
import { button, iconButton } from "./controls.js";
import { openGallery } from "./gallery.js";
import { classDot, picture, thumbnail } from "./pictures.js";

const IN_STRIP = 12;

/** @param {TaughtClass} shown */
export function classCard(shown) {
  const { name, images } = shown;
  /** @param {Upload[]} files */
  const add = (files) => teach(files, { label: name, existed: true });
  const pick = () => pickFiles({ accept: `${IMAGES},.zip`, multiple: true }, add);
  const isRemovable = isWritable() && findClass(name) && (state.status.editable || !images);
  const key = placeOf(name);
  const drops = isWritable() ? dropTarget(`class-${key}`, add) : {};
  return h(
    "li",
    { key, class: "panel class-card", "aria-label": name, ...drops },
    h(
      "header",
      {},
      classDot(name),
      nameField(name),
      h("span", { class: "muted small count" }, counted(images, "image")),
      isRemovable && iconButton("remove", "Remove this class", () => removeClass(name)),
    ),
    strip(shown),
    fewPartsCaution(name),
    isWritable() &&
      h("footer", {}, recordButton(name), button("Add images", pick, { glyph: "upload" })),
  );
}

/** @param {string} name */
function nameField(name) {
  const { typed } = state.teach;
  return h("input", {
    id: nameFieldId(name),
    type: "text",
    class: "title",
    value: typed.get(name) ?? name,
    readonly: !isWritable(),
    maxlength: state.status.limits.name_length,
    title: isWritable() && "Rename",
    spellcheck: "false",
    "aria-label": "Class name",
    oninput: (/** @type {FieldEvent} */ event) => typed.set(name, event.target.value),
    onblur: () => document.hasFocus() && renameClass(name),
    onkeydown(/** @type {KeyboardEvent & FieldEvent} */ event) {
      if (event.isComposing || (event.key !== "Enter" && event.key !== "Escape")) return;
      event.preventDefault(); // or Enter would go on to answer the question that it opens
      if (event.key === "Escape") typed.delete(name);
      event.target.blur();
    },
  });
}

/** @param {TaughtClass} shown */
function strip({ name, images, latest }) {
  const unlearned = [state.recording, ...state.lessons].flatMap((each) => {
    return each?.label === name ? each.previews : [];
  });
  if (!latest.length && !unlearned.length) {
    const what = state.status.inspect ? "Record good parts" : "Record";
    return (
      !images &&
      h("p", { class: "hint small" }, isWritable() ? `${what}, or drop images here` : "No images")
    );
  }
  const tiles = [
    ...unlearned.map((src) => h("span", { key: src, class: "fresh" }, picture(src))),
    ...latest.map(thumbnail),
  ];
  const title = `See all images of ${name}`;
  const props = {
    type: "button",
    class: "strip",
    title,
    "aria-label": title,
    onclick: () => openGallery(name),
  };
  return h("button", props, tiles.slice(0, IN_STRIP));
}

/** @param {string} name */
function recordButton(name) {
  const { recording } = state;
  const isOwn =
    recording && (recording.label === name || state.renamed.get(recording.label) === name);
  /** @param {KeyboardEvent} event */
  const isPress = (event) => event.key === " " || event.key === "Enter";

  /** A screen reader sends a click without a press, which records one frame. */
  function recordOne(/** @type {MouseEvent} */ event) {
    if (event.detail > 0) return;
    startRecording(name);
    stopRecording();
  }

  return button(isOwn ? `Recording ${recording.frames.length}` : "Hold to record", recordOne, {
    glyph: "record",
    kind: isOwn ? "record recording" : "record",
    onpointerdown(/** @type {PointerEvent & {currentTarget: HTMLElement}} */ event) {
      if (event.button !== 0) return;
      event.currentTarget.focus(); // which saves a name that has just been typed
      event.currentTarget.setPointerCapture(event.pointerId);
      startRecording(name);
    },
    onkeydown(/** @type {KeyboardEvent} */ event) {
      if (!isPress(event)) return;
      event.preventDefault();
      if (!event.repeat) startRecording(name);
    },
    onkeyup(/** @type {KeyboardEvent} */ event) {
      if (!isPress(event)) return;
      event.preventDefault();
      stopRecording();
    },
    onlostpointercapture: stopRecording,
    onblur: stopRecording,
    oncontextmenu: (/** @type {Event} */ event) => event.preventDefault(), // a long touch opens it
  });
}
