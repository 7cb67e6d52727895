import { get, loader } from "../lib/api.js";
import { change, undo } from "../lib/changes.js";
import { button, emptyState, fill, h, heading, linkButton, note, panel } from "../lib/dom.js";
import { counted, when } from "../lib/format.js";
import { model } from "../lib/store.js";
import { className } from "../parts/thumbnail.js";

const PAGE = 25;
const CLASSES_SHOWN = 4;

export function historyView() {
  const body = h("div");
  const element = h("div", { class: "view" }, heading("History", "Undo any lesson, and the model is as if it had never seen it."), body);
  let shown = PAGE;

  const load = loader(async () => {
    try {
      const [lessons, changes] = await Promise.all([get("history"), get("changes")]);
      render(lessons.reverse(), changes.reverse());
    } catch (error) {
      fill(body, emptyState("history", "No history", error.message));
    }
  });

  function render(lessons, changes) {
    if (!lessons.length && !changes.length) {
      const next = model.writable && linkButton("Teach a class", "#teach");
      return fill(body, emptyState("history", "No lessons yet", "Each recording, upload and correction will be listed here.", next));
    }
    const showMore = () => {
      shown += 4 * PAGE;
      render(lessons, changes);
    };
    const more = lessons.length > shown && button(`Show older (${lessons.length - shown})`, showMore, { "data-key": "more" });
    const recent = panel(
      "Recent changes",
      changes.length > 0 && h("ul", { class: "rows" }, changes.map(changeRow)),
      note("Removals, renames and other changes through this server can be undone here until it stops."),
    );
    const list = lessons.length ? h("ul", { class: "rows lessons" }, lessons.slice(0, shown).map(lessonRow)) : note("There are none now.");
    fill(body, h("div", { class: "columns uneven" }, panel("Lessons", list, more), model.writable && recent));
  }

  return { element, update: () => load(model.status.revision) };
}

function lessonRow({ lesson, time, note: text, classes }, index) {
  const entries = Object.entries(classes);
  const images = entries.reduce((sum, [, count]) => sum + count, 0);
  const chips = entries.slice(0, CLASSES_SHOWN).map(([name, count]) => h("span", { class: "chip" }, className(name), String(count)));
  const others = entries.length - chips.length;
  const options = { glyph: "undo", kind: "small", ariaLabel: `Undo lesson ${lesson}`, "data-key": `lesson ${index}` };
  return h(
    "li",
    {},
    h("span", { class: "ordinal" }, String(lesson)),
    h(
      "div",
      { class: "grow" },
      h("strong", {}, text || `Lesson ${lesson}`),
      note([counted(images, "image"), when(time)].filter(Boolean).join(" · ")),
    ),
    model.writable && model.listsImages && button("Undo", () => change("POST", "undo", { lesson }), options),
    h("div", { class: "chips" }, chips, others > 0 && h("span", { class: "chip" }, `${others} more`)),
  );
}

function changeRow({ change: number, time, description }, index) {
  const options = { glyph: "undo", kind: "small", ariaLabel: `Undo: ${description}`, "data-key": `change ${index}` };
  return h("li", {}, h("div", { class: "grow" }, h("p", {}, description), note(when(time))), button("Undo", () => undo(number), options));
}
