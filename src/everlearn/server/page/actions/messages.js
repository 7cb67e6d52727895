// Saying what happened, in the page's words.

import { redraw } from "../lib/dom.js";
import { counted, listed } from "../lib/format.js";
import { state } from "../state.js";

const SHOWN_FOR = 10_000;

/** @type {Record<string, (names: string) => string>} */
const REFUSALS = {
  no_classes: () => "The model has no class yet. Teach one first.",
  one_class: () => "That needs at least two classes.",
  cannot_edit: () => "This model does not list its images, so it cannot do that.",
  precision_unreachable: () => "The images so far cannot support that precision.",
  class_exists: () => "There is already a class with that name.",
  nothing_read: (names) => (names ? `No image could be read in ${names}.` : "No image was found."),
  bad_image: (names) => `${names || "The file"} cannot be read as an image.`,
  bad_archive: (names) => `${names || "The archive"} is damaged, or is not a zip or a tar.`,
  nothing_to_undo: () => "That was done already, perhaps in another window.",
  not_latest: () => "The model was changed elsewhere meanwhile, so nothing was done. See History.",
  read_only: () => "This server is read-only.",
  model_gone: () => "The model’s file is gone, so nothing can be changed until it is back.",
};

/**
 * A plain message replaces the last plain one, and goes by itself. Others stay until closed.
 * @param {Message} message
 */
export function say(message) {
  state.messages = state.messages.filter((each) => lasts(each) && each.text !== message.text);
  state.messages.push(message);
  if (!lasts(message)) setTimeout(() => expire(message), SHOWN_FOR);
  redraw();
}

/** @param {unknown} error A Refusal, or a sentence. */
export function complain(error) {
  say({ text: inWords(error), bad: true });
}

/** @param {Message} message */
export function closeMessage(message) {
  state.messages = state.messages.filter((each) => each !== message);
  redraw();
}

/** @param {any} error */
export function inWords(error) {
  return REFUSALS[error.code]?.(listed(error.names)) ?? error.message ?? error;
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
    details: [...learned.notices.map(noticeInWords), ...skipped],
    about: learned.change,
  };
}

/**
 * The server's own texts are in the words of the command line.
 * @param {Notice} notice
 */
function noticeInWords({ kind, text, names }) {
  if (kind === "suspects") {
    return `The label of ${counted(names.length, "image")} looks wrong. See Quality.`;
  }
  if (kind === "precision lost") {
    return "The images no longer support the precision that is set. See Quality.";
  }
  return text;
}

/** @param {Message} message */
function lasts({ bad, details }) {
  return Boolean(bad || details?.length);
}

/** @param {Message} message */
function expire(message) {
  if (document.querySelector(".toast:is(:hover, :focus-within)")) {
    setTimeout(() => expire(message), SHOWN_FOR);
  } else {
    closeMessage(message);
  }
}
