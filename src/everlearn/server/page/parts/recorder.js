// The button that records while it is held. One hold is one lesson.

import { camera, frameName } from "../lib/camera.js";
import { button } from "../lib/dom.js";

const GAP = 200;
const MOST_FRAMES = 100;
const IDLE = "Hold to record";

export function recordButton({ onFrame, onDone }) {
  const element = button(IDLE, null, { glyph: "record", kind: "record" });
  let frames = null;
  let held = false;
  let timer;

  function capture() {
    if (!camera.on || frames.length === MOST_FRAMES) return release();
    frames.push({ file: camera.grab(), path: frameName(frames.length) });
    element.lastChild.textContent = `Recording ${frames.length}`;
    onFrame(frames.at(-1).file);
  }

  async function press() {
    if (held) return;
    held = true;
    if (!camera.on) await camera.start();
    if (!held || !camera.on || frames) return;
    frames = [];
    element.classList.add("recording");
    timer = setInterval(capture, GAP);
    capture();
  }

  function release() {
    held = false;
    if (!frames) return;
    clearInterval(timer);
    element.classList.remove("recording");
    element.lastChild.textContent = IDLE;
    onDone(frames);
    frames = null;
  }

  const isPress = (event) => event.key === " " || event.key === "Enter";
  element.onpointerdown = (event) => {
    if (event.button !== 0) return;
    element.setPointerCapture(event.pointerId);
    press();
  };
  element.onkeydown = (event) => {
    if (!isPress(event)) return;
    event.preventDefault();
    if (!event.repeat) press();
  };
  element.onkeyup = (event) => isPress(event) && release();
  element.onlostpointercapture = element.onblur = release;
  element.oncontextmenu = (event) => event.preventDefault(); // a long touch would open it
  element.onclick = (event) => event.detail === 0 && press().then(release); // from a screen reader
  return element;
}
