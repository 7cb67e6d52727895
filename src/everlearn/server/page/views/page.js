// The frame around the screens: tabs, the model's name, undo, messages and dialogs.

import { nextUndo, redoLatest, undoLatest } from "../actions/changes.js";
import { complain } from "../actions/messages.js";
import { request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { remember } from "../lib/storage.js";
import { iconButton } from "../parts/controls.js";
import { dialogView } from "../parts/dialogs.js";
import { messagesView } from "../parts/messages.js";
import { imageCount, isBusy, isWritable, state, taughtClasses } from "../state.js";
import { camerasView } from "./cameras.js";
import { exportView } from "./export.js";
import { historyView } from "./history.js";
import { qualityView } from "./quality.js";
import { reviewView, selectionBar } from "./review.js";
import { teachView } from "./teach.js";
import { tryView } from "./try.js";

/** @import { Glyph } from "../lib/icons.js" */

/** @returns {{name: Glyph, title: string, view: () => Child}[]} */
export function offeredScreens() {
  const { exported, review } = state.status;
  /** @type {[Glyph, string, () => Child, boolean][]} */
  const screens = [
    ["teach", "Teach", teachView, !exported],
    ["try", "Try", tryView, true],
    ["cameras", "Cameras", camerasView, state.cameras.length > 0],
    ["review", "Review", reviewView, isWritable() || review.keeping],
    ["quality", "Quality", qualityView, !exported],
    ["history", "History", historyView, !exported],
    ["export", "Export", exportView, true],
  ];
  return screens.filter((each) => each[3]).map(([name, title, view]) => ({ name, title, view }));
}

export function pageView() {
  const screen = state.ready && offeredScreens().find(({ name }) => name === state.screen);
  if (!screen) return banner();
  const messages = messagesView();
  return [
    topBar(),
    h("main", { key: screen.name }, screen.view()),
    h(
      "div",
      { class: "dock", drawn: makeRoom },
      banner(),
      !state.dialogs.length && messages,
      screen.name === "review" && selectionBar(),
    ),
    state.dialogs.map((dialog) => dialogView(dialog, messages)),
  ];
}

function banner() {
  let text = state.status.problem;
  if (state.status.problem_code === "model_gone") {
    text =
      "The model’s file is gone. It answers as before, and cannot be changed until the file is back.";
  }
  if (state.offline) text = "The server does not answer. Trying again…";
  return text && h("p", { class: "banner", role: "alert" }, text);
}

function topBar() {
  const { model, exported, needs_token: needsToken, review } = state.status;
  const classes = counted(taughtClasses().length, state.status.inspect ? "product" : "class");
  const size = `${classes} · ${exported ? "exported" : counted(imageCount(), "image")}`;
  const tabs = offeredScreens().map(({ name, title }) => {
    const badge =
      name === "review" &&
      review.images > 0 &&
      h("span", { class: "badge" }, String(review.images));
    const props = { key: name, href: `#${name}`, "aria-current": name === state.screen && "page" };
    return h("a", props, icon(name), title, badge);
  });
  const logo = h("img", { src: "page/logo.svg", alt: "", width: 28, height: 28 });
  return h(
    "header",
    { class: "top" },
    h(
      "a",
      { class: "brand", href: "#teach", "aria-label": "everlearn" },
      logo,
      h("span", {}, "everlearn"),
    ),
    h("div", { class: "model" }, h("strong", {}, model), h("span", {}, size)),
    h("nav", { id: "tabs", "aria-label": "Screens" }, tabs),
    h(
      "div",
      { class: "row" },
      isWritable() ? undoButtons() : h("span", { class: "chip" }, "Read-only"),
      iconButton("theme", "Switch between light and dark", switchTheme),
      needsToken && iconButton("leave", "Sign out", signOut),
    ),
  );
}

function undoButtons() {
  const next = nextUndo();
  const { redo } = state.status;
  return [
    iconButton("undo", next ? `Undo: ${next.description}` : "Nothing to undo", undoLatest, {
      id: "undo",
      disabled: !next || isBusy(),
    }),
    iconButton("redo", redo ? `Redo: ${redo.description}` : "Nothing to redo", redoLatest, {
      id: "redo",
      disabled: !redo || isBusy(),
    }),
  ];
}

function switchTheme() {
  const root = document.documentElement;
  const isDark = root.dataset.theme
    ? root.dataset.theme === "dark"
    : matchMedia("(prefers-color-scheme: dark)").matches;
  root.dataset.theme = isDark ? "light" : "dark";
  remember("localStorage", "theme", root.dataset.theme);
}

async function signOut() {
  try {
    await request("POST", "sign-out");
    location.reload();
  } catch {
    complain("You are still signed in, because the server does not answer.");
  }
}

let room = 0;

/** The page can be scrolled clear of the dock, which never stays over what has the keyboard. */
const dockSize = new ResizeObserver(([{ target: dock }]) => {
  const { top, height } = dock.getBoundingClientRect();
  const root = document.documentElement;
  // Giving up room that is in view would move the page, perhaps in the middle of a click.
  const unseen = scrollY ? root.scrollHeight - innerHeight - scrollY : room;
  room = Math.max(height, room - unseen);
  root.style.setProperty("--dock", `${room}px`);
  const focused = document.querySelector("main :focus");
  const place = focused?.getBoundingClientRect();
  if (place && place.bottom > top && place.top < innerHeight)
    focused?.scrollIntoView({ block: "nearest" });
});

/** @type {Element | undefined} */
let observedDock;

/** @param {Element} dock */
function makeRoom(dock) {
  if (dock === observedDock) return;
  observedDock = dock;
  dockSize.observe(dock);
}
