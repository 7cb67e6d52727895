import { button, fill, h, iconButton, note } from "../lib/dom.js";
import { model } from "../lib/store.js";
import { classDot } from "./thumbnail.js";
import { placeToasts } from "./toast.js";

/** `build(close)` gives the content. Resolves to what `close` is given, or undefined if dismissed. */
export function openDialog(title, build, kind = "") {
  return new Promise((resolve) => {
    const close = (value) => {
      resolve(value);
      dialog.close();
    };
    const header = h("header", {}, h("h2", {}, title), iconButton("close", "Close", () => close()));
    const dialog = h("dialog", { class: kind, ariaLabel: title }, header, build(close));
    dialog.onclose = () => {
      resolve();
      placeToasts();
      dialog.remove();
    };
    document.body.append(dialog);
    dialog.showModal();
    placeToasts();
  });
}

export function confirmDialog(title, text, action) {
  return openDialog(title, (close) => [
    h("p", {}, text),
    h("footer", {}, button("Cancel", () => close()), button(action, () => close(true), { kind: "primary" })),
  ]);
}

/** Resolves to the name of a class, which may be new. */
export function chooseClass(title) {
  return openDialog(title, (close) => {
    const input = h("input", {
      type: "text",
      autofocus: true,
      required: true,
      autocomplete: "off",
      maxLength: model.status.limits.name_length,
      ariaLabel: "Class name",
      placeholder: "Find a class, or name a new one",
    });
    const list = h("div", { class: "choices" });
    const typed = () => input.value.normalize().trim();
    const choice = (name) => h("button", { type: "button", onclick: () => close(name) }, classDot(name), name);
    input.oninput = () => {
      const names = model.classes.map((each) => each.name);
      const matches = names.filter((name) => name.toLowerCase().includes(typed().toLowerCase()));
      const isNew = typed() && !model.has(typed());
      const create = isNew && button(`New class “${typed()}”`, () => close(typed()), { glyph: "plus", kind: "quiet" });
      fill(list, create, matches.map(choice), !isNew && !names.length && note("Type a name for the first class."));
    };
    input.oninput();
    const onsubmit = (event) => {
      event.preventDefault();
      if (typed()) close(typed());
    };
    return h("form", { onsubmit }, input, list);
  });
}
