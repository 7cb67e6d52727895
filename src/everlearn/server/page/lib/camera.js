// The one camera that Teach and Try share. It is off while another screen is shown.

import { toast } from "../parts/toast.js";
import { h } from "./dom.js";

const LONGEST_SIDE = 960;
const REASONS = {
  NotAllowedError: "The browser blocked the camera. Allow it in the address bar, and try again.",
  NotFoundError: "No camera was found. You can use image files instead.",
  NotReadableError: "The camera is in use by another program.",
};

class Camera extends EventTarget {
  video = h("video", { muted: true, playsInline: true, ariaLabel: "Camera" });
  on = false;
  devices = [];
  #suspended = false;
  #starting = null;

  start(deviceId) {
    return (this.#starting ??= this.#open(deviceId).finally(() => (this.#starting = null)));
  }

  async #open(deviceId) {
    if (!navigator.mediaDevices) {
      return toast("Browsers allow the camera only on localhost or over HTTPS.", { bad: true });
    }
    this.stop();
    const choice = deviceId ? { deviceId: { exact: deviceId } } : { facingMode: "environment" };
    try {
      const stream = await navigator.mediaDevices.getUserMedia({ video: { width: 960, height: 720, ...choice } });
      stream.getVideoTracks()[0].onended = () => this.stop();
      this.video.srcObject = stream;
      await new Promise((resolve) => (this.video.onloadeddata = resolve));
      this.devices = (await navigator.mediaDevices.enumerateDevices()).filter((each) => each.kind === "videoinput");
      this.on = true;
      this.dispatchEvent(new Event("change"));
    } catch (error) {
      toast(REASONS[error.name] ?? `The camera did not start: ${error.message}`, { bad: true });
    }
    if (!this.video.isConnected) this.suspend(true);
  }

  stop() {
    for (const track of this.video.srcObject?.getTracks() ?? []) track.stop();
    this.video.srcObject = null;
    this.on = false;
    this.dispatchEvent(new Event("change"));
  }

  next() {
    const { deviceId } = this.video.srcObject.getVideoTracks()[0].getSettings();
    const now = this.devices.findIndex((each) => each.deviceId === deviceId);
    return this.start(this.devices[(now + 1) % this.devices.length].deviceId);
  }

  suspend(wanted) {
    if (wanted && this.on) {
      this.#suspended = true;
      this.stop();
    } else if (!wanted && this.#suspended) {
      this.#suspended = false;
      this.start();
    }
  }

  /** The current frame as a JPEG. */
  grab() {
    const { videoWidth, videoHeight } = this.video;
    const scale = Math.min(1, LONGEST_SIDE / Math.max(videoWidth, videoHeight));
    const canvas = h("canvas", { width: videoWidth * scale, height: videoHeight * scale });
    canvas.getContext("2d").drawImage(this.video, 0, 0, canvas.width, canvas.height);
    // toBlob waits for an idle moment, which a page that plays video may not have for a second.
    const bytes = atob(canvas.toDataURL("image/jpeg", 0.9).split(",")[1]);
    const array = new Uint8Array(bytes.length).map((_, index) => bytes.charCodeAt(index));
    return new Blob([array], { type: "image/jpeg" });
  }
}

export const camera = new Camera();

export function frameName(index = 0) {
  return `camera-${new Date().toISOString().replace(/\D/g, "").slice(0, 14)}-${index}.jpg`;
}
