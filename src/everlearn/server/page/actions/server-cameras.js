// The cameras that the server follows: their states, pictures and regions.

import { address, pause, request } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { state } from "../state.js";
import { inTurn } from "./changes.js";

export const WHOLE = [0, 0, 1, 1];
const SHOWN_SIZE = 960;
const PICTURE_GAP = 200;
const STATE_GAP = 1000;

let frames = 0;
let loading = Promise.resolve();

/** One at a time, so that an older answer cannot overwrite a newer one. */
export function loadCameras() {
  loading = loading.then(async () => {
    state.cameras = await request("GET", "cameras").catch(() => state.cameras);
    redraw();
  });
  return loading;
}

export async function followCameras() {
  for (;;) {
    await pause(STATE_GAP);
    if (remotesOnShow().length) await loadCameras();
  }
}

export async function followPictures() {
  for (;;) {
    await pause(PICTURE_GAP);
    for (const remote of remotesOnShow()) {
      if (findCamera(remote.camera)?.online) await loadPicture(remote);
    }
  }
}

/** @param {string} name */
export function findCamera(name) {
  return state.cameras.find((camera) => camera.name === name);
}

/** @returns {Remote[]} */
function remotesOnShow() {
  const { screen, camera, cameras } = state;
  if (document.hidden || state.offline) return [];
  if (screen === "cameras") return cameras.map(({ name }) => ({ camera: name, region: null }));
  const isShown = screen === "teach" || (screen === "try" && !state.try.still);
  return isShown && camera.remote ? [camera.remote] : [];
}

/**
 * @param {Remote} remote
 * @param {number} [size]
 */
function pictureAddress({ camera, region }, size) {
  return address(`cameras/${encodeURIComponent(camera)}/picture`, { region, size });
}

/** @param {Remote} remote */
export function latestPicture(remote) {
  return state.pictures.get(pictureAddress(remote));
}

/** @param {Remote} remote */
async function loadPicture(remote) {
  // A camera that is lost says so in its state.
  const jpeg = await request("GET", pictureAddress(remote, SHOWN_SIZE)).catch(() => null);
  if (!jpeg) return;
  const before = latestPicture(remote);
  state.pictures.set(pictureAddress(remote), URL.createObjectURL(jpeg));
  redraw();
  if (before) setTimeout(() => URL.revokeObjectURL(before), 5000);
}

/**
 * A region comes cut out, so the model's own crop must not apply on top.
 * @param {Remote} remote
 * @returns {Promise<Shot>}
 */
export async function remoteShot(remote) {
  const file = await request("GET", pictureAddress(remote));
  const path = frameName(remote.region ?? "camera");
  return { file, path, crop: remote.region === null ? undefined : WHOLE };
}

/** @param {string} stem */
export function frameName(stem) {
  frames += 1;
  return `${stem}-${new Date().toISOString().replace(/\D/g, "").slice(0, 14)}-${frames}.jpg`;
}

/**
 * Adds, replaces or removes one region. The others stay as the server has them.
 * @param {string} camera
 * @param {string | null} old
 * @param {{name: string, box: Box} | null} wanted
 */
export function setRegion(camera, old, wanted) {
  return inTurn(`region ${camera} ${old} ${wanted?.name}`, async () => {
    await loadCameras();
    const drawn = findCamera(camera)?.regions.filter(({ name }) => name !== null) ?? [];
    const regions = drawn.map(({ name, box }) => (name === old ? wanted : { name, box }));
    if (!drawn.some(({ name }) => name === old)) regions.push(wanted);
    const path = `cameras/${encodeURIComponent(camera)}/regions`;
    await request("PUT", path, { regions: regions.filter(Boolean) });
    await loadCameras();
    const { remote } = state.camera;
    if (remote?.camera === camera && remote.region === old) state.camera.remote = null;
    return { text: wanted ? `Saved the region “${wanted.name}”` : `Removed the region “${old}”` };
  });
}
