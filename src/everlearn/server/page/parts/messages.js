// What is under way, what could not be sent, and what has just happened.

import { nextUndo, redo, undo } from "../actions/changes.js";
import { closeMessage } from "../actions/messages.js";
import { discard, retry } from "../actions/teaching.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { isBusy, state } from "../state.js";
import { button, iconButton, progressBar } from "./controls.js";
import { confirmed } from "./dialogs.js";

export function messagesView() {
  return h(
    "div",
    { id: "toasts", "aria-live": "polite" },
    state.lessons.filter((lesson) => lesson.problem).map(heldLesson),
    state.messages.map(message),
    isBusy() && underWay(),
  );
}

/** @param {Message} shown */
function message(shown) {
  const { text, details = [], bad } = shown;
  const lines = details.map((line) => h("p", { class: "small detail" }, line));
  return h(
    "div",
    { key: text, class: `toast message ${bad ? "bad" : ""}`, role: bad ? "alert" : "status" },
    h("div", {}, h("p", {}, text), lines),
    undoOrRedo(shown),
    iconButton("close", "Close this message", () => closeMessage(shown)),
  );
}

/** @param {Message} shown */
function undoOrRedo(shown) {
  const { about } = shown;
  if (!about) return null;
  /** @type {(text: string, action: () => unknown) => Child} */
  const offer = (text, action) => {
    const press = () => {
      closeMessage(shown);
      return action();
    };
    return button(text, press, { kind: "quiet", disabled: isBusy() });
  };
  if (about === nextUndo()?.about) return offer("Undo", () => undo(about));
  if (about === state.status.redo?.change) return offer("Redo", () => redo(about));
  return null;
}

function underWay() {
  const lesson = state.lessons.find(({ key }) => key === state.queue[0]);
  let text = lesson || state.status.progress ? "Learning" : "Working";
  if (lesson?.label) text = `Learning “${lesson.label}”`;
  return h(
    "div",
    { class: "toast working" },
    h("div", {}, progressBar(text, state.status.progress)),
  );
}

/** @param {Lesson} lesson */
function heldLesson(lesson) {
  const files = counted(lesson.files.length, lesson.previews.length ? "frame" : "file");
  const text = `${files}${lesson.label ? ` for “${lesson.label}”` : ""} not taught yet`;

  async function giveUp() {
    const question = `The page drops the ${files} that it holds. This cannot be undone.`;
    if (await confirmed("Discard this lesson?", question, "Discard", "danger")) discard(lesson);
  }

  return h(
    "div",
    { key: lesson.key, class: "toast bad held", role: "alert" },
    h("div", {}, h("p", {}, text), h("p", { class: "small detail" }, lesson.problem)),
    button("Try again", () => retry(lesson), { kind: "quiet" }),
    iconButton("remove", "Discard this lesson", giveUp),
  );
}
