// Asking the model about the camera's frames, or about one image.

import { address, pause, randomKey, request } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { state, taughtClasses } from "../state.js";
import { cameraIsOn, followScreen, grab, screenHasCamera } from "./camera.js";
import { loaded } from "./loading.js";
import { inWords, say } from "./messages.js";

export const TOP = 5;
const SHORTEST_GAP = 150;
const KEEP_GAP = 3000;

/**
 * @param {Shot} shot
 * @param {{keep: boolean, explain: boolean, preview?: boolean}} options
 * @returns {Promise<Answer>}
 */
async function ask(shot, { keep, explain, preview }) {
  const query = { top: TOP, name: shot.path, crop: shot.crop, keep };
  if (explain && state.status.editable) {
    const path = address("explain", { ...query, heat_map: state.try.heatMap, preview });
    return { shot, ...(await request("POST", path, shot.file)) };
  }
  const [prediction] = await request("POST", address("predict", query), shot.file);
  return { shot, prediction };
}

function isLive() {
  const showsStill = state.screen === "try" && state.try.still;
  return screenHasCamera() && cameraIsOn() && !showsStill && taughtClasses().length > 0;
}

/** One frame at a time, as fast as the server answers. */
export async function answerFrames() {
  const { camera } = state;
  let lastKept = Date.now();
  for (;;) {
    const gap = pause(state.status.progress ? 1000 : SHORTEST_GAP); // leave the cores to a lesson
    if (isLive() && !document.hidden && !state.offline) {
      const source = camera.stream ?? camera.remote;
      const isTrying = state.screen === "try";
      // The server's cameras feed Review themselves.
      const keep = isTrying && !camera.remote && Date.now() - lastKept > KEEP_GAP;
      if (keep) lastKept = Date.now();
      let answer = null;
      let problem = "";
      try {
        answer = await ask(await grab(), { keep, explain: isTrying || state.status.inspect });
      } catch (error) {
        problem = inWords(error);
      }
      if (source === (camera.stream ?? camera.remote)) Object.assign(camera, { answer, problem });
      redraw();
      if (problem) await pause(1000);
    } else if (camera.answer) {
      camera.answer = null; // an old verdict must not pass for the present one
      redraw();
    }
    await gap;
  }
}

/** @param {Shot | null} shot Null goes back to the camera. */
export function showStill(shot) {
  if (state.try.still) URL.revokeObjectURL(state.try.still.url);
  state.try.still = shot && {
    shot,
    key: randomKey(),
    url: URL.createObjectURL(shot.file),
    asked: false,
  };
  state.try.heldRows = null;
  state.camera.answer = null;
  followScreen();
  redraw();
}

/** @param {Upload[]} files */
export function showFirst(files) {
  if (files.length > 1) say({ text: "Try takes one image at a time. This is the first." });
  showStill(files[0]);
}

/**
 * What the present model says of the image on Try.
 * @param {NonNullable<typeof state.try.still>} still
 * @returns {Loaded<Answer>}
 */
export function stillAnswer(still) {
  const version = `${state.status.revision} ${state.try.heatMap}`;
  return loaded(`still ${still.key}`, version, async () => {
    const answer = await ask(still.shot, { keep: !still.asked, explain: true, preview: true });
    still.asked = true;
    return answer;
  });
}
