// Drawing the part of each image that the model looks at.

import { camera } from "../lib/camera.js";
import { change } from "../lib/changes.js";
import { button, h, note } from "../lib/dom.js";
import { IMAGES, pickFiles } from "../lib/files.js";
import { counted } from "../lib/format.js";
import { model } from "../lib/store.js";
import { openDialog } from "./dialog.js";
import { toast } from "./toast.js";
import { cropFractions, fitFrame, placeBox } from "./viewfinder.js";

const SIDES = ["Left", "Top", "Right", "Bottom"];
const WHOLE = [0, 0, 1, 1];

export async function editCrop() {
  const image = h("img", { alt: "", draggable: false, hidden: true });
  const outline = h("div", { class: "box" });
  const blank = h("p", { class: "small" }, "Use the camera or open an image, to see what you crop.");
  const frame = h("div", { class: "frame drawable" }, blank, image, outline);
  const inputs = SIDES.map(() => h("input", { type: "number", min: 0, max: 100, step: "any", required: true }));
  let edited = false;
  const box = () => inputs.map((input) => input.valueAsNumber / 100);

  function draw(sides) {
    sides.forEach((side, index) => (inputs[index].value = Math.round(1000 * side) / 10));
    redraw();
  }

  function redraw() {
    const [left, top, right, bottom] = box();
    inputs[2].setCustomValidity(right > left ? "" : "Right must be more than left.");
    inputs[3].setCustomValidity(bottom > top ? "" : "Bottom must be more than top.");
    placeBox(outline, box());
  }

  function showImage(blob) {
    URL.revokeObjectURL(image.src);
    Object.assign(image, { src: URL.createObjectURL(blob), hidden: false });
    blank.hidden = true;
  }

  async function useCamera() {
    if (!camera.on) await camera.start();
    if (camera.on) showImage(camera.grab());
  }

  function point({ clientX, clientY }) {
    const { left, top, width, height } = frame.getBoundingClientRect();
    return [(clientX - left) / width, (clientY - top) / height].map((each) => Math.min(1, Math.max(0, each)));
  }

  frame.onpointerdown = (down) => {
    const [x, y] = point(down);
    frame.setPointerCapture(down.pointerId);
    frame.onpointermove = (move) => {
      const [u, v] = point(move);
      edited = true;
      draw([Math.min(x, u), Math.min(y, v), Math.max(x, u), Math.max(y, v)]);
    };
  };
  frame.onlostpointercapture = () => (frame.onpointermove = null);
  image.onload = () => {
    fitFrame(frame, image.naturalWidth, image.naturalHeight);
    if (!edited) draw(cropFractions([image.naturalWidth, image.naturalHeight]) ?? WHOLE);
  };
  image.onerror = () => toast("This browser cannot show that image. Choose a JPEG or a PNG.", { bad: true });
  if (camera.on) useCamera();
  draw(cropFractions() ?? WHOLE);

  const chosen = await openDialog("Crop", (close) => {
    const onsubmit = (event) => {
      event.preventDefault();
      close(box());
    };
    const oninput = () => {
      edited = true;
      redraw();
    };
    const pick = () => pickFiles({ accept: IMAGES }, ([{ file }]) => showImage(file));
    return h(
      "form",
      { onsubmit, oninput },
      note("Drag over the part that matters. The model then sees only that part of every image."),
      h("div", { class: "viewfinder lit" }, frame),
      h(
        "div",
        { class: "row" },
        button("Use the camera", useCamera, { glyph: "camera", kind: "small" }),
        button("Open an image", pick, { glyph: "image", kind: "small" }),
      ),
      h("div", { class: "sides" }, SIDES.map((side, index) => h("label", {}, `${side} %`, inputs[index]))),
      model.images > 0 &&
        h("p", { class: "caution small" }, `The ${counted(model.images, "image")} taught so far will not be cropped again.`),
      h(
        "footer",
        {},
        model.crop && button("Clear", () => close(WHOLE)),
        button("Save crop", null, { kind: "primary", type: "submit" }),
      ),
    );
  });
  URL.revokeObjectURL(image.src);
  if (chosen && (edited || chosen === WHOLE)) await change("PUT", "crop", { box: String(chosen) === String(WHOLE) ? null : chosen });
}
