// The frame around the screens: tabs, the model's name, the theme and undo by keyboard.

import { request } from "./lib/api.js";
import { camera } from "./lib/camera.js";
import { undoLatest } from "./lib/changes.js";
import { h, iconButton, setText } from "./lib/dom.js";
import { counted } from "./lib/format.js";
import { icon } from "./lib/icons.js";
import { keepInStep, model, onChange } from "./lib/store.js";
import { exportView } from "./views/export.js";
import { historyView } from "./views/history.js";
import { qualityView } from "./views/quality.js";
import { reviewView } from "./views/review.js";
import { teachView } from "./views/teach.js";
import { tryView } from "./views/try.js";

// A view is `{element, update}`, and perhaps `usesCamera`. It is made on first use.
const SCREENS = {
  teach: { title: "Teach", create: teachView, offered: () => !model.status.exported },
  try: { title: "Try", create: tryView, offered: () => true },
  review: { title: "Review", create: reviewView, offered: () => !model.status.read_only },
  quality: { title: "Quality", create: qualityView, offered: () => !model.status.exported },
  history: { title: "History", create: historyView, offered: () => !model.status.exported },
  export: { title: "Export", create: exportView, offered: () => true },
};

const byId = (id) => document.getElementById(id);
const badge = h("span", { class: "badge" });
let shown;

function route() {
  const offered = Object.keys(SCREENS).filter((name) => SCREENS[name].offered());
  const first = model.status.read_only ? "try" : "teach";
  const name = offered.find((each) => `#${each}` === location.hash) ?? first;
  const screen = SCREENS[name];
  shown = screen.view ??= screen.create();
  document.querySelector("main").replaceChildren(shown.element);
  document.title = `${screen.title} · ${model.status.model} · everlearn`;
  for (const link of byId("tabs").children) link.ariaCurrent = link.hash === `#${name}` ? "page" : null;
  camera.suspend(!shown.usesCamera);
  shown.update();
  scrollTo(0, 0);
}

function buildFrame() {
  for (const [name, { title, offered }] of Object.entries(SCREENS)) {
    if (!offered()) continue;
    byId("tabs").append(h("a", { href: `#${name}` }, icon(name), title, name === "review" && badge));
  }
  if (model.status.read_only) byId("tools").append(h("span", { class: "chip" }, "Read-only"));
  byId("tools").append(iconButton("theme", "Switch between light and dark", switchTheme));
  if (model.status.needs_token) byId("tools").append(iconButton("leave", "Sign out", signOut));
  addEventListener("hashchange", route);
}

function switchTheme() {
  const root = document.documentElement;
  const now = root.dataset.theme || (matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light");
  localStorage.theme = root.dataset.theme = now === "dark" ? "light" : "dark";
}

async function signOut() {
  await request("POST", "sign-out");
  location.reload();
}

onChange(() => {
  const problem = model.offline ? "The server does not answer. Trying again…" : model.status.problem;
  byId("problem").hidden = !problem;
  setText(byId("problem"), problem ?? "");
  if (!model.info) return;
  setText(byId("model-name"), model.status.model);
  const images = model.status.exported ? "exported" : counted(model.images, "image");
  setText(byId("model-size"), `${counted(model.classes.length, "class")} · ${images}`);
  setText(badge, String(model.status.review.images || ""));
  if (shown) return shown.update();
  buildFrame();
  route();
});

addEventListener("keydown", (event) => {
  const typing = event.target.matches("input:not([type=checkbox], [type=range])");
  if (event.key !== "z" || !(event.ctrlKey || event.metaKey) || event.shiftKey || typing) return;
  event.preventDefault(); // or the browser would also undo the last typing, and rename a class
  if (!event.repeat) undoLatest();
});

// A file dropped beside a target would otherwise replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

document.documentElement.dataset.theme = localStorage.theme ?? "";
keepInStep();
