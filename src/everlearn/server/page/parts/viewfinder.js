// The camera or a still image, with the crop, the heat map and the spots drawn over it.

import { cameraIsOn, nextDevice, startCamera, stopCamera, useRemote } from "../actions/camera.js";
import { findCamera, latestPicture } from "../actions/server-cameras.js";
import { h } from "../lib/dom.js";
import { modelCrop, state } from "../state.js";
import { button, iconButton } from "./controls.js";
import { heatMap } from "./heat-map.js";

/**
 * The model's crop as fractions. One that is set in pixels needs the image's size.
 * @param {Size} [size]
 */
export function cropFractions(size) {
  const crop = modelCrop();
  if (!crop || Math.max(...crop) <= 1) return crop;
  return size ? crop.map((side, index) => Math.min(1, side / size[index % 2])) : null;
}

/**
 * @param {Box | null} box
 * @param {string} kind
 * @param {Child[]} children
 */
export function outline(box, kind, ...children) {
  const [left, top, right, bottom] = box ?? [0, 0, 1, 1];
  const inset = [top, 1 - right, 1 - bottom, left].map((side) => `${100 * side}%`).join(" ");
  return h("div", { class: `box ${box ? kind : ""}`, style: { inset } }, children);
}

/**
 * A frame of the picture's own shape, so that fractions of one are fractions of the other.
 * @param {Size | undefined} size
 * @param {Props} props
 * @param {Child[]} children
 */
export function frame(size, props, ...children) {
  const style = { "--shape": size ? size[0] / size[1] : 4 / 3 };
  return h("div", { class: "frame", style, ...props }, children);
}

/**
 * An image that notes its size in `state.sizes`.
 * @param {string} name
 * @param {string} src
 * @param {Props} [props]
 */
export function measuredImage(name, src, props) {
  /** @param {{target: HTMLImageElement}} event */
  const onload = ({ target }) => state.sizes.set(name, [target.naturalWidth, target.naturalHeight]);
  return h("img", { src, alt: "", draggable: "false", onload, ...props });
}

/**
 * @param {Child} source
 * @param {Size | undefined} size
 * @param {Box | null} crop
 * @param {Answer | null | undefined} answer
 * @param {Child} [tools]
 */
export function viewfinder(source, size, crop, answer, tools) {
  const rows = state.try.heatMap && answer?.heat_map?.length ? answer.heat_map : null;
  const defective = answer?.prediction.defective;
  const spots = defective && answer.prediction.spots?.map(({ box }) => outline(box, "spot"));
  const verdict = defective === undefined ? null : String(!defective);
  return h(
    "div",
    { class: `viewfinder lit ${rows ? "heated" : ""}`, "data-passes": verdict },
    frame(size, {}, source, outline(crop, "cropped", rows && heatMap(rows), spots)),
    h("div", { class: "corner" }, tools),
  );
}

export function cameraView() {
  const { stream, remote, devices, answer } = state.camera;
  const tools = [
    stream && devices.length > 1 && iconButton("swap", "Use another camera", nextDevice),
    iconButton("close", "Turn the camera off", stopCamera),
  ];
  const size = state.sizes.get("camera");
  if (!remote) return viewfinder(video(), size, cropFractions(size), answer, tools);
  const camera = findCamera(remote.camera);
  const src = camera?.online && latestPicture(remote);
  const source = src ? measuredImage("camera", src, { alt: "Camera" }) : noPicture(camera);
  const crop = remote.region === null ? cropFractions(camera && fullSize(camera)) : null;
  return viewfinder(source, size, crop, answer, tools);
}

/**
 * @param {Camera} camera
 * @returns {Size | undefined}
 */
export function fullSize({ width, height }) {
  return width && height ? [width, height] : undefined;
}

/** @param {Camera} [camera] */
export function noPicture(camera) {
  return h(
    "p",
    { class: "small" },
    (!camera?.online && camera?.problem) || "Waiting for a picture…",
  );
}

function video() {
  return h("video", {
    muted: true,
    playsinline: true,
    srcObject: state.camera.stream,
    "aria-label": "Camera",
    onresize(/** @type {{target: HTMLVideoElement}} */ { target }) {
      if (target.videoWidth) state.sizes.set("camera", [target.videoWidth, target.videoHeight]);
    },
    drawn(/** @type {HTMLVideoElement} */ element) {
      // iOS loads no frame before play(), which fails harmlessly if the camera stops meanwhile.
      if (element.paused) element.play().catch(() => {});
    },
  });
}

/**
 * A button for the browser's camera, or a menu if the server has cameras too.
 * @param {string} text
 */
export function cameraChooser(text) {
  /** @param {Remote} [remote] */
  function choose(remote) {
    if (remote) useRemote(remote);
    else startCamera();
  }
  if (!state.cameras.length) {
    return !cameraIsOn() && button(text, () => choose(), { glyph: "camera", kind: "primary" });
  }
  const remotes = state.cameras.flatMap((camera) => {
    return camera.regions.map((region) => ({ camera: camera.name, region: region.name }));
  });
  const { stream, remote } = state.camera;
  const props = {
    "aria-label": "Choose a camera",
    value: (remote && JSON.stringify(remote)) ?? (stream ? "own" : ""),
    onchange(/** @type {FieldEvent} */ { target }) {
      choose(target.value === "own" ? undefined : JSON.parse(target.value));
    },
  };
  return h(
    "select",
    props,
    h("option", { value: "", disabled: true }, "Choose a camera"),
    h("option", { value: "own" }, "This device’s camera"),
    remotes.map((each) =>
      h(
        "option",
        { value: JSON.stringify(each) },
        [each.camera, each.region].filter(Boolean).join(" · "),
      ),
    ),
  );
}
