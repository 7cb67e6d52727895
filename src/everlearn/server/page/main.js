// The page is one function of one state: `pageView` of `state`. Events and the server's answers
// change the state through `actions/`, and the document is then made to match.

import { answerFrames, showFirst } from "./actions/asking.js";
import { followScreen } from "./actions/camera.js";
import { redoLatest, undoLatest } from "./actions/changes.js";
import { followQueue, showLatest } from "./actions/review.js";
import { followCameras, followPictures, loadCameras } from "./actions/server-cameras.js";
import { keepInStep, server } from "./actions/sync.js";
import { sendHeldLessons } from "./actions/teaching.js";
import { mount, redrawing } from "./lib/dom.js";
import { ignoreSecondClicks } from "./lib/second-clicks.js";
import { recall, remember } from "./lib/storage.js";
import { reloadLostPictures } from "./parts/pictures.js";
import { DISMISSALS, isBusy, isWritable, state } from "./state.js";
import { offeredScreens, pageView } from "./views/page.js";
import { onReviewKey } from "./views/review/keys.js";

function route() {
  if (!state.ready) return;
  const offered = offeredScreens();
  let first = isWritable() ? "teach" : "try";
  if (state.status.inbox) first = "review";
  const screen =
    offered.find(({ name }) => `#${name}` === location.hash) ??
    offered.find(({ name }) => name === first) ??
    offered[0];
  document.title = `${screen.title} · ${state.status.model} · everlearn`;
  if (screen.name === state.screen) return;
  state.screen = screen.name;
  for (const dialog of state.dialogs) dialog.close();
  followScreen();
  showLatest();
  scrollTo(0, 0);
}

/** @param {KeyboardEvent} event */
function onKey(event) {
  const target = /** @type {Element} */ (event.target);
  const isTyping = target.matches("select, input:not([type=checkbox], [type=range])");
  if (!state.screen || isTyping || event.altKey) return;
  if (event.ctrlKey || event.metaKey) {
    const key = event.key.toLowerCase();
    if ((key !== "z" && key !== "y") || !isWritable()) return;
    event.preventDefault(); // or the browser would also undo the last typing, and rename a class
    if (event.repeat) return;
    if (key === "y" || event.shiftKey) redoLatest();
    else undoLatest();
  } else if (state.screen === "review" && !state.dialogs.length) {
    onReviewKey(event);
  }
}

/** @param {ClipboardEvent} event */
function onPaste({ clipboardData }) {
  const files = [...(clipboardData?.files ?? [])].map((file) => ({ file, path: file.name }));
  if (state.screen === "try" && files.length) showFirst(files);
}

/** @param {BeforeUnloadEvent} event */
function onLeaving(event) {
  if (state.lessons.length || state.recording || isBusy()) event.preventDefault();
}

server.addEventListener("status", () => {
  route();
  followQueue();
});
server.addEventListener("return", () => {
  loadCameras();
  sendHeldLessons();
  reloadLostPictures();
});
addEventListener("hashchange", redrawing(route));
addEventListener("keydown", redrawing(onKey));
addEventListener("paste", onPaste);
addEventListener("beforeunload", onLeaving);
addEventListener("pagehide", () => {
  remember("sessionStorage", DISMISSALS, state.dismissals);
});
// A file dropped beside a target would otherwise replace the page.
addEventListener("dragover", (event) => event.preventDefault());
addEventListener("drop", (event) => event.preventDefault());
ignoreSecondClicks();

document.documentElement.dataset.theme = recall("localStorage", "theme") ?? "";
document.body.replaceChildren();
mount(pageView);
await loadCameras();
keepInStep();
answerFrames();
followCameras();
followPictures();
