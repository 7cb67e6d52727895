import { request } from "../lib/api.js";
import { camera, frameName } from "../lib/camera.js";
import { teach } from "../lib/changes.js";
import { button, emptyState, fill, h, heading, linkButton, note, panel, setText, toggle, waiting } from "../lib/dom.js";
import { IMAGES, acceptDrops, pickFiles } from "../lib/files.js";
import { percent } from "../lib/format.js";
import { watchCamera } from "../lib/live.js";
import { model } from "../lib/store.js";
import { TOP, answerBars } from "../parts/bars.js";
import { chooseClass } from "../parts/dialog.js";
import { className, thumbnail } from "../parts/thumbnail.js";
import { toast } from "../parts/toast.js";
import { viewfinder } from "../parts/viewfinder.js";

const KEEP_GAP = 3000; // between live frames that Review may keep, or they would crowd out all else

export function tryView() {
  let still = null; // the `{file, path}` on show, if it is not the camera
  let answer = null; // `{image, version, prediction, neighbours, heat_map}`
  let asking = false;
  let lastKept = Date.now();
  let drawnNeighbours;

  const open = () => pickFiles({ accept: IMAGES }, showFirst);
  const finder = viewfinder(emptyState("image", "Show it something", "Use the camera, or drop or paste an image."));
  const bars = answerBars(model.writable && correct);
  const useCamera = button("Use the camera", goLive, { glyph: "camera", kind: "primary" });
  const freeze = button("Freeze", () => show({ file: camera.grab(), path: frameName() }), { glyph: "pause" });
  const heat = toggle("Heat map", update, true);
  const version = () => `${model.status.revision} ${heat.control.checked}`;
  const other = button("It’s another class…", chooseAndCorrect, { glyph: "plus", kind: "small", hidden: !model.writable });
  const idle = h("div");
  const neighbours = h("ul", { class: "neighbours" });
  const nearest = panel("Nearest taught images", neighbours);
  const result = h("div", { class: "stack" }, bars.element, h("footer", {}, other));
  const tools = h("footer", { class: "row" }, useCamera, freeze, button("Open an image", open, { glyph: "image" }), h("span", { class: "grow" }), heat);
  const stage = h(
    "div",
    { class: "try" },
    h("div", { class: "panel" }, finder.element, tools),
    h("div", { class: "stack" }, panel("Answer", idle, result), nearest),
  );
  const untaught = emptyState("try", "Nothing to try yet", "The model needs a class before it can answer.", model.writable && linkButton("Teach a class", "#teach"));
  const purpose = model.writable ? "See what the model answers, and correct it with one click." : "See what the model answers.";
  const element = h("div", { class: "view" }, heading("Try", purpose), untaught, stage);

  async function ask(image, options) {
    const asked = { image, version: version() };
    const query = { top: TOP, name: image.path, heat_map: heat.control.checked, ...options };
    const found = await request("POST", model.listsImages ? "explain" : "predict", { body: image.file, query });
    return { ...asked, ...(Array.isArray(found) ? { prediction: found[0] } : found) };
  }

  async function askAboutStill(keep) {
    const image = still;
    asking = true;
    try {
      const found = await ask(image, { keep, preview: true });
      if (still === image) answer = found;
      if (still === image && found.preview) finder.showStill(found.preview);
    } catch (error) {
      toast(error.message, { bad: true });
      if (still === image) clearStill();
    }
    asking = false;
    update();
  }

  async function askAboutFrame(file) {
    const keep = Date.now() - lastKept > KEEP_GAP;
    if (keep) lastKept = Date.now();
    const found = await ask({ file, path: frameName() }, { keep });
    if (still) return;
    answer = found;
    update();
  }

  function clearStill() {
    URL.revokeObjectURL(still?.src);
    still = answer = null;
    finder.showStill(null);
  }

  function show(image) {
    if (!model.classes.length) return;
    clearStill();
    still = { ...image, src: URL.createObjectURL(image.file) };
    finder.showStill(still.src);
    askAboutStill(true);
    update();
  }

  function showFirst(files) {
    if (files.length > 1) toast("Try takes one image at a time. This is the first.");
    camera.stop();
    show(files[0]);
  }

  function goLive() {
    clearStill();
    if (!camera.on) camera.start();
    update();
  }

  function correct(label, image = answer.image) {
    teach([image], { label, note: "Correction", replace: true, strict: true });
  }

  async function chooseAndCorrect() {
    const { image } = answer;
    const label = await chooseClass("Teach this image as");
    if (label) correct(label, image);
  }

  function update() {
    untaught.hidden = !(stage.hidden = !model.classes.length);
    if (stage.hidden || (!still && !camera.on)) answer = null;
    if (still && !stage.hidden && !asking && answer?.version !== version()) askAboutStill(false);
    useCamera.hidden = !(freeze.hidden = !camera.on || Boolean(still));
    heat.hidden = !model.listsImages;
    result.hidden = !(idle.hidden = Boolean(answer));
    nearest.hidden = !answer?.neighbours?.length;
    finder.update();
    finder.showHeat(heat.control.checked && answer?.heat_map);
    if (!answer) return fill(idle, still || camera.on ? waiting("Looking…") : note("The best classes will appear here."));
    bars.show(answer.prediction, !still);
    drawNeighbours(answer.neighbours ?? []);
  }

  /** Only their similarities change from one frame to the next, most of the time. */
  function drawNeighbours(found) {
    const key = JSON.stringify(found.map(({ id, label }) => [id, label]));
    const item = (each) => h("li", {}, thumbnail(each), className(each.label), h("span", { class: "muted" }));
    if (key !== drawnNeighbours) fill(neighbours, found.map(item));
    drawnNeighbours = key;
    found.forEach((each, index) => setText(neighbours.children[index].lastChild, `${percent(Math.max(0, each.similarity))} alike`));
  }

  acceptDrops(element, showFirst);
  addEventListener("paste", ({ clipboardData: { files } }) => {
    if (element.isConnected && files.length) showFirst([...files].map((file) => ({ file, path: file.name })));
  });
  camera.addEventListener("change", () => element.isConnected && update());
  watchCamera(() => element.isConnected && !still, askAboutFrame, (error) => toast(error.message, { bad: true }));
  return { element, update, usesCamera: true };
}
