import { afterDrawing, h, redraw } from "../lib/dom.js";
import { state } from "../state.js";
import { button, iconButton } from "./controls.js";

let opened = 0;

/**
 * `content` is a view like any other: it is drawn again whenever the page is.
 * @template T
 * @param {string} title
 * @param {(close: (answer?: T) => void) => Child} content
 * @returns {Promise<T | undefined>} What `close` is given. Nothing, if it is dismissed.
 */
export function openDialog(title, content, kind = "") {
  const opener = /** @type {HTMLElement | null} */ (document.activeElement);
  return new Promise((resolve) => {
    /** @param {T} [answer] */
    function close(answer) {
      if (!state.dialogs.includes(dialog)) return;
      state.dialogs = state.dialogs.filter((each) => each !== dialog);
      afterDrawing(() => opener?.focus({ preventScroll: true }));
      resolve(answer);
    }
    opened += 1;
    const dialog = { key: opened, title, kind, close, content: () => content(close) };
    state.dialogs.push(dialog);
    redraw();
  });
}

/**
 * @param {string} title
 * @param {string} text
 * @param {string} action
 * @returns {Promise<boolean | undefined>}
 */
export function confirmed(title, text, action, kind = "primary") {
  return openDialog(title, (close) => [
    h("p", {}, text),
    h(
      "footer",
      {},
      button("Cancel", () => close(), { autofocus: true }),
      button(action, () => close(true), { kind }),
    ),
  ]);
}

/**
 * @param {Dialog} dialog
 * @param {Child} messages A modal dialog makes all else inert, so the topmost one holds them.
 */
export function dialogView(dialog, messages) {
  const { key, title, kind, content, close } = dialog;
  const props = {
    key,
    class: kind,
    "aria-label": title,
    oncancel: () => close(), // "close" comes a frame later, and the next key may come sooner
    onclose: () => close(),
    drawn(/** @type {HTMLDialogElement} */ element) {
      if (element.dataset.shown) return;
      element.dataset.shown = "true";
      element.showModal();
    },
  };
  const header = h(
    "header",
    {},
    h("h2", {}, title),
    iconButton("close", "Close", () => close()),
  );
  return h("dialog", props, header, content(), dialog === state.dialogs.at(-1) && messages);
}
