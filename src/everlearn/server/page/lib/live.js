// Asking about the camera's frames, one at a time, as fast as the server answers.

import { pause } from "./api.js";
import { camera } from "./camera.js";
import { model } from "./store.js";

const SHORTEST_GAP = 150;

export async function watchCamera(wanted, ask, onError) {
  for (;;) {
    const gap = pause(model.status.progress ? 1000 : SHORTEST_GAP); // leave the cores to a lesson
    if (camera.on && model.classes.length && !document.hidden && wanted()) {
      try {
        await ask(camera.grab());
      } catch (error) {
        onError(error);
        await pause(2000);
      }
    }
    await gap;
  }
}
