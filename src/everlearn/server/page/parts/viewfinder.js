// The camera or a still image, with the crop and the heat map drawn over it.

import { camera } from "../lib/camera.js";
import { fill, h, iconButton } from "../lib/dom.js";
import { model } from "../lib/store.js";

/** The model's crop as fractions. One that is set in pixels needs the image's size. */
export function cropFractions([width, height] = []) {
  const { crop } = model;
  if (!crop || Math.max(...crop) <= 1) return crop;
  return width ? crop.map((side, index) => Math.min(1, side / (index % 2 ? height : width))) : null;
}

export function placeBox(element, box) {
  const [left, top, right, bottom] = box ?? [0, 0, 1, 1];
  element.style.inset = [top, 1 - right, 1 - bottom, left].map((side) => `${100 * side}%`).join(" ");
  element.classList.toggle("cropped", Boolean(box));
}

/** A frame of the picture's own shape, so that fractions of one are fractions of the other. */
export function fitFrame(frame, width, height) {
  if (width) frame.style.setProperty("--shape", width / height);
}

export function viewfinder(placeholder) {
  const still = h("img", { alt: "The image in question" });
  const heat = h("canvas", { class: "heat", hidden: true });
  const box = h("div", { class: "box" }, heat);
  const frame = h("div", { class: "frame" });
  const tools = h("div", { class: "corner" });
  const element = h("div", { class: "viewfinder" });
  let showsStill = false;
  let stillSize; // of the original, and not of the smaller preview that follows it
  still.onload = () => {
    stillSize ??= [still.naturalWidth, still.naturalHeight];
    fitFrame(frame, still.naturalWidth, still.naturalHeight);
    update();
  };
  camera.video.addEventListener("resize", update);

  function update() {
    if (!element.isConnected) return;
    const source = showsStill ? still : camera.on && camera.video;
    placeBox(box, cropFractions(showsStill ? stillSize : [source.videoWidth, source.videoHeight]));
    element.classList.toggle("lit", Boolean(source));
    if (!source) return element.contains(placeholder) || fill(element, placeholder);
    if (!element.contains(source)) {
      const next = camera.devices.length > 1 && iconButton("swap", "Use another camera", () => camera.next());
      fill(tools, !showsStill && [next, iconButton("close", "Turn the camera off", () => camera.stop())]);
      fill(frame, source, box);
      fill(element, frame, tools);
    }
    if (showsStill) return;
    fitFrame(frame, source.videoWidth, source.videoHeight);
    if (source.paused) source.play().catch(() => {}); // it pauses whenever it leaves the page
  }

  function showStill(src) {
    showsStill = Boolean(src);
    if (src) still.src = src;
    else stillSize = undefined;
    update();
  }

  function showHeat(rows) {
    heat.hidden = !rows?.length;
    if (heat.hidden) return;
    const pixels = rows.flat().flatMap((value) => [255, 220 - 190 * value, 0, 190 * value ** 2]);
    Object.assign(heat, { width: rows[0].length, height: rows.length });
    heat.getContext("2d").putImageData(new ImageData(new Uint8ClampedArray(pixels), heat.width), 0, 0);
  }

  return { element, update, showStill, showHeat };
}
