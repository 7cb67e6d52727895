import { button, h, iconButton } from "../lib/dom.js";

const DETAILS_SHOWN = 4;
const toasts = document.getElementById("toasts");

/** A modal dialog makes all else inert, so the toasts live in it while it is open. */
export function placeToasts() {
  ([...document.querySelectorAll("dialog[open]")].at(-1) ?? document.body).append(toasts);
}

/** A plain message replaces the last one and goes by itself. Errors and details stay until closed. */
export function toast(text, { details = [], bad = false, onUndo } = {}) {
  const more = details.length - DETAILS_SHOWN;
  const lines = [...details.slice(0, DETAILS_SHOWN), ...(more > 0 ? [`And ${more} more.`] : [])];
  const close = () => element.remove();
  const undo = () => {
    close();
    onUndo();
  };
  const element = h(
    "div",
    { class: `toast message ${bad ? "bad" : ""}`, role: bad ? "alert" : "status" },
    h("div", {}, h("p", {}, text), lines.map((line) => h("p", { class: "small detail" }, line))),
    onUndo && button("Undo", undo, { kind: "quiet" }),
    iconButton("close", "Close this message", close),
  );
  toasts.querySelector(".message")?.remove();
  toasts.append(element);
  if (!bad && !details.length) setTimeout(() => element.matches(":hover, :focus-within") || close(), 10_000);
}

export function progressToast(text) {
  const bar = h("progress", { ariaLabel: text });
  const count = h("span", { class: "small" });
  const element = h("div", { class: "toast" }, h("div", {}, h("p", {}, `${text}…`), bar), count);
  toasts.append(element);
  return {
    show(progress) {
      if (!progress?.total) return;
      if (progress.done === progress.total) {
        bar.removeAttribute("value"); // solving and saving take a time that nobody can tell
        return (count.textContent = "Finishing");
      }
      Object.assign(bar, { max: progress.total, value: progress.done });
      count.textContent = `${progress.done.toLocaleString("en")} of ${progress.total.toLocaleString("en")}`;
    },
    close: () => element.remove(),
  };
}
