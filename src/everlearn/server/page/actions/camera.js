// The one camera that Teach and Try share: the browser's, or one of the server's.

import { pause } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { state } from "../state.js";
import { complain } from "./messages.js";
import { frameName, remoteShot } from "./server-cameras.js";

const LONGEST_SIDE = 960;
const FIRST_FRAME_WITHIN = 10_000;
/** @type {Record<string, string>} */
const REASONS = {
  NotAllowedError: "The browser blocked the camera. Allow it in the address bar, and try again.",
  NotFoundError: "No camera was found. You can use image files instead.",
  NotReadableError: "The camera is in use by another program.",
};

/** @type {Promise<void> | null} */
let starting = null;

export function cameraIsOn() {
  return Boolean(state.camera.stream ?? state.camera.remote);
}

export function screenHasCamera() {
  return state.screen === "teach" || state.screen === "try";
}

/** @param {string} [deviceId] */
export function startCamera(deviceId) {
  starting ??= open(deviceId).finally(() => {
    starting = null;
  });
  return starting;
}

/** @param {string} [deviceId] */
async function open(deviceId) {
  if (!navigator.mediaDevices) {
    complain("Browsers allow the camera only on localhost or over HTTPS.");
    return;
  }
  stopCamera();
  const choice = deviceId ? { deviceId: { exact: deviceId } } : { facingMode: "environment" };
  try {
    const video = { width: 960, height: 720, ...choice };
    const stream = await navigator.mediaDevices.getUserMedia({ video });
    stream.getVideoTracks()[0].onended = stopCamera;
    state.camera.stream = stream;
    const devices = await navigator.mediaDevices.enumerateDevices();
    state.camera.devices = devices
      .filter(({ kind }) => kind === "videoinput")
      .map((each) => each.deviceId);
  } catch (/** @type {any} */ error) {
    complain(REASONS[error.name] ?? `The camera did not start: ${error.message}`);
  }
  followScreen();
  redraw();
}

/** @param {Remote} remote */
export function useRemote(remote) {
  stopCamera();
  state.camera.remote = remote;
}

export function stopCamera() {
  for (const track of state.camera.stream?.getTracks() ?? []) track.stop();
  Object.assign(state.camera, { stream: null, remote: null, answer: null, problem: "" });
  redraw();
}

export function nextDevice() {
  const { stream, devices } = state.camera;
  const now = devices.indexOf(stream?.getVideoTracks()[0].getSettings().deviceId ?? "");
  return startCamera(devices[(now + 1) % devices.length]);
}

/** The browser's camera is off while a screen is shown that does not use it. */
export function followScreen() {
  const { camera } = state;
  const isWanted = screenHasCamera() && !(state.screen === "try" && state.try.still);
  if (!isWanted && camera.stream) {
    stopCamera();
    camera.suspended = true;
  } else if (isWanted && camera.suspended) {
    camera.suspended = false;
    if (!camera.remote) startCamera();
  }
}

/** @returns {Promise<Shot>} The present frame. */
export async function grab() {
  if (state.camera.remote) return remoteShot(state.camera.remote);
  const video = await playingVideo();
  const scale = Math.min(1, LONGEST_SIDE / Math.max(video.videoWidth, video.videoHeight));
  const canvas = document.createElement("canvas");
  canvas.width = video.videoWidth * scale;
  canvas.height = video.videoHeight * scale;
  canvas.getContext("2d")?.drawImage(video, 0, 0, canvas.width, canvas.height);
  // toBlob waits for an idle moment, which a page that plays video may not have for a second.
  const text = atob(canvas.toDataURL("image/jpeg", 0.9).split(",")[1]);
  const bytes = new Uint8Array(text.length).map((_, index) => text.charCodeAt(index));
  return { file: new Blob([bytes], { type: "image/jpeg" }), path: frameName("camera") };
}

async function playingVideo() {
  const deadline = Date.now() + FIRST_FRAME_WITHIN;
  while (state.camera.stream && Date.now() < deadline) {
    const video = document.querySelector("video");
    if (video && video.readyState >= video.HAVE_CURRENT_DATA) return video;
    await pause(50);
  }
  throw new Error("The camera gives no picture.");
}
