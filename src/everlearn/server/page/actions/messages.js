// Saying what happened, in the page's words.

import { redraw } from "../lib/dom.js";
import { counted, listed } from "../lib/format.js";
import { state } from "../state.js";

const SHOWN_FOR = 10_000;
const LASTING = ["reading", "defects taught"];

/** @type {Record<string, (names: string) => string>} */
const REFUSALS = {
  no_classes: () => "The model has no class yet. Teach one first.",
  one_class: () => "That needs at least two classes.",
  precision_unreachable: () => "The images so far cannot support that precision.",
  class_exists: () => "There is already a class with that name.",
  nothing_read: (names) => (names ? `No image could be read in ${names}.` : "No image was found."),
  bad_image: (names) => `${names || "The file"} cannot be read as an image.`,
  bad_archive: (names) => `${names || "The archive"} is damaged, or is not a zip or a tar.`,
  nothing_to_undo: () => "That was done already, perhaps in another window.",
  not_latest: () => "The model was changed elsewhere meanwhile, so nothing was done. See History.",
  crop_undecided: () => "Some images have no file to read again, so the crop was not changed.",
  read_only: () => "This server is read-only.",
  model_gone: () => "The model’s file is gone, so nothing can be changed until it is back.",
};

/** @type {Record<string, (names: string[]) => string>} */
const NOTICES = {
  suspects: (ids) => `${counted(ids.length, "image")} may have the wrong label. See Quality.`,
  "images stay": (lessons) => `Images stay that were also taught in lesson ${listed(lessons)}.`,
  "precision lost": () => "The images no longer support the precision that is set. See Quality.",
  "upper bound": () => "It was measured on the taught images, so new ones may fall short of it.",
  "white level": () => "These high-bit images have set the level that the model takes as white.",
  "few images": () => "", // the product's card says so
  "classes gone": () => "",
  "note not stored": () => "",
};

/**
 * A message replaces the last one and goes by itself, except those about errors and lost files.
 * @param {Message} message
 */
export function say(message) {
  state.messages = state.messages.filter((each) => each.lasting && each.text !== message.text);
  state.messages.push(message);
  if (!message.lasting) setTimeout(() => expire(message), SHOWN_FOR);
  redraw();
}

/** @param {unknown} error A Refusal, or a sentence. */
export function complain(error) {
  say({ text: inWords(error), bad: true, lasting: true });
}

/** @param {Message} message */
export function closeMessage(message) {
  state.messages = state.messages.filter((each) => each !== message);
  redraw();
}

/** @param {any} error */
export function inWords(error) {
  return REFUSALS[error.code]?.(listed(error.names)) ?? withoutFlags(error.message ?? error);
}

/**
 * @param {Learned} learned
 * @param {string} [label]
 * @returns {Message}
 */
export function lessonMessage(learned, label) {
  const { added, relabelled, repeated, skipped, new_classes: created } = learned;
  const parts = [];
  if (added) parts.push(`taught ${counted(added, "image")}${label ? ` as “${label}”` : ""}`);
  if (relabelled)
    parts.push(
      `moved ${counted(relabelled, "image")} to ${label ? `“${label}”` : "another class"}`,
    );
  if (!label && created.length)
    parts.push(`added ${counted(created.length, "class")} (${listed(created)})`);
  if (!parts.length) parts.push("nothing was new");
  if (repeated) parts.push(`${counted(repeated, "image")} had been taught already`);
  if (skipped.length) parts.push(`skipped ${counted(skipped.length, "file")}`);
  const text = parts.join(", ");
  return {
    text: text[0].toUpperCase() + text.slice(1),
    details: [...noticesInWords(learned.notices), ...skipped],
    lasting: skipped.length > 0 || learned.notices.some(({ kind }) => LASTING.includes(kind)),
    about: learned.change,
  };
}

/**
 * The server's own texts are in the words of the command line.
 * @param {Notice[]} notices
 */
export function noticesInWords(notices) {
  const texts = notices.map(
    ({ kind, text, names }) => NOTICES[kind]?.(names) ?? withoutFlags(text),
  );
  return texts.filter(Boolean);
}

/**
 * Leaves out advice about flags and commands, which the page has no way to give.
 * @param {string} text
 */
function withoutFlags(text) {
  const sentences = text.replace("left for evaluate", "left out").split(/(?<=\.) (?=[A-Z])/);
  return sentences.filter((each, index) => index === 0 || !/ --[a-z]/.test(each)).join(" ");
}

/** @param {Message} message */
function expire(message) {
  if (document.querySelector(".toast:is(:hover, :focus-within)")) {
    setTimeout(() => expire(message), SHOWN_FOR);
  } else {
    closeMessage(message);
  }
}
