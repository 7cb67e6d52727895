import { change, redo, undo } from "../actions/changes.js";
import { fetched, loaded } from "../actions/loading.js";
import { address, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { when } from "../lib/format.js";
import {
  button,
  emptyState,
  grow,
  heading,
  missing,
  note,
  panel,
  row,
  teachLink,
} from "../parts/controls.js";
import { confirmed } from "../parts/dialogs.js";
import { classChips } from "../parts/pictures.js";
import { isBusy, isWritable, state } from "../state.js";

export function historyView() {
  const text = "Every change of the model, from this page or anywhere else.";
  return h("div", { class: "view" }, heading("History", text), log());
}

function log() {
  const { shown } = state.history;
  /** @type {Loaded<[Change[], {lesson: number}[]]>} */
  const found = loaded("log", `${state.status.revision} ${shown}`, () => {
    const lessons = state.status.editable ? request("GET", "history") : [];
    return Promise.all([request("GET", address("changes", { limit: shown + 1 })), lessons]);
  });
  if (!found.value) return missing(found);
  const [changes, lessons] = found.value;
  if (!changes.length) {
    const text = "Each lesson, correction and removal will be listed here.";
    return emptyState("history", "No changes yet", text, teachLink());
  }
  const withImages = new Set(lessons.map((each) => each.lesson));
  const disabled = !found.fresh || isBusy();
  const rows = changes
    .slice(-shown)
    .reverse()
    .map((each) => changeRow(each, withImages, disabled));
  const showOlder = () => {
    state.history.shown *= 2;
  };
  return h(
    "div",
    { class: "columns uneven" },
    panel(
      "Changes",
      h("ul", { class: "rows changes" }, rows),
      changes.length > shown && row(button("Show older", showOlder)),
    ),
    state.status.editable && removedPanel(),
  );
}

/**
 * @param {Change} shown
 * @param {Set<number>} withImages The lessons that still have images in the model.
 * @param {boolean} disabled
 */
function changeRow(shown, withImages, disabled) {
  const { change: id, description, undone, time, classes } = shown;
  const facts = [
    undone && "Undone",
    when(time),
    shown.lesson !== null && `Lesson ${shown.lesson}`,
    shown.note,
  ];
  return h(
    "li",
    { key: id, class: undone && "undone" },
    grow(
      h("strong", {}, description),
      note(facts.filter(Boolean).join(" · ")),
      Object.keys(classes).length > 1 && classChips(classes),
    ),
    isWritable() && rowAction(shown, withImages, disabled),
  );
}

/**
 * Only the last change can be undone. Taking back an older lesson is a new change.
 * @param {Change} shown
 * @param {Set<number>} withImages
 * @param {boolean} disabled
 */
function rowAction({ change: id, action, kind, lesson, undone }, withImages, disabled) {
  if (action) {
    // With its own key, a press that began on Undo cannot end on Redo.
    const options = { key: action, glyph: action, kind: "small", disabled };
    if (action === "undo") return button("Undo", () => undo(id), options);
    return button("Redo", () => redo(id), options);
  }
  if (kind !== "learn" || undone || lesson === null || !withImages.has(lesson)) return null;
  const options = { kind: "small quiet", disabled, "aria-label": `Take back lesson ${lesson}` };
  return button("Take back", () => change("POST", "undo", { lesson }), options);
}

function removedPanel() {
  /** @type {Loaded<Removed[]>} */
  const found = fetched("removed");
  if (!found.value) return panel("Removed", missing(found));
  const disabled = !found.fresh || isBusy();
  const rows = found.value.map(({ change: id, description, until }) => {
    const restore = button("Restore", () => change("POST", "restore", { change: id }), {
      kind: "small",
      disabled,
    });
    return h(
      "li",
      { key: id },
      grow(h("p", {}, description), note(`Kept until ${when(until)}`)),
      isWritable() && restore,
    );
  });
  if (!rows.length)
    return panel("Removed", note("Nothing. What you remove can be restored here for 30 days."));
  const erase = button("Erase for good…", eraseRemoved, {
    glyph: "remove",
    kind: "small danger",
    disabled,
  });
  return panel("Removed", h("ul", { class: "rows scroll" }, rows), isWritable() && row(erase));
}

async function eraseRemoved() {
  const text =
    "All the removed images are erased from the model’s file. Neither this nor any earlier change can then be undone.";
  if (await confirmed("Erase the removed images?", text, "Erase for good", "danger")) {
    await change("POST", "forget", { removed: true });
  }
}
