// Recording while a button is held. One hold is one lesson.

import { pause } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { state } from "../state.js";
import { cameraIsOn, grab, startCamera } from "./camera.js";
import { complain } from "./messages.js";
import { teach } from "./teaching.js";

const GAP = 200;
const MOST_FRAMES = 100;

/** Each press is an object of its own, so that a new one cannot prolong another's recording. */
let press = /** @type {object | null} */ (null);

/** @param {string} label */
export async function startRecording(label) {
  const own = {};
  press = own;
  if (!cameraIsOn()) await startCamera();
  if (press !== own || !cameraIsOn()) return;
  /** @type {NonNullable<typeof state.recording>} */
  const recording = { label, frames: [], previews: [] };
  state.recording = recording;
  let previous = "";
  try {
    do {
      const gap = pause(GAP);
      const frame = await grab();
      const content = await frame.file.text();
      // A slow camera gives one frame twice, and the model would count it once.
      if (content !== previous) {
        recording.frames.push(frame);
        recording.previews.unshift(URL.createObjectURL(frame.file));
        redraw();
      }
      previous = content;
      await gap;
    } while (press === own && cameraIsOn() && recording.frames.length < MOST_FRAMES);
  } catch (error) {
    complain(error);
  }
  if (state.recording === recording) state.recording = null;
  const { frames, previews } = recording;
  if (frames.length)
    teach(frames, { label, note: "Camera", crop: frames[0].crop, previews, existed: true });
  redraw();
}

export function stopRecording() {
  press = null;
}
