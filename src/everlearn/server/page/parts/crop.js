// Choosing the part of each image that the model looks at.

import { cameraIsOn, grab, startCamera } from "../actions/camera.js";
import { change } from "../actions/changes.js";
import { IMAGES, pickFiles } from "../actions/files.js";
import { complain } from "../actions/messages.js";
import { WHOLE, remoteShot } from "../actions/server-cameras.js";
import { h, redraw } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { imageCount, modelCrop, state } from "../state.js";
import { boxEditor, boxOf, boxProblem, sidesOf } from "./box-editor.js";
import { button, caution, note, row } from "./controls.js";
import { openDialog } from "./dialogs.js";
import { cropFractions, measuredImage } from "./viewfinder.js";

export async function editCrop() {
  const drawn = await drawCrop();
  if (!drawn) return;
  const box = String(drawn) === String(WHOLE) ? null : drawn;
  if (!box && !modelCrop()) return;
  const taught = imageCount() ? await askAboutTaught() : "keep";
  if (taught) await change("PUT", "crop", imageCount() ? { box, taught } : { box });
}

/** @returns {Promise<Box | undefined>} */
async function drawCrop() {
  const draft = { sides: sidesOf(WHOLE), edited: false };
  let src = "";

  /** @param {Upload} image */
  function show({ file }) {
    URL.revokeObjectURL(src);
    src = URL.createObjectURL(file);
    redraw();
  }

  async function useCamera() {
    if (!cameraIsOn()) await startCamera();
    if (!cameraIsOn()) return;
    const { remote } = state.camera;
    await (remote ? remoteShot({ ...remote, region: null }) : grab()).then(show, complain);
  }

  const pick = () => pickFiles({ accept: IMAGES }, ([first]) => show(first));
  const onerror = () => complain("This browser cannot show that image. Choose a JPEG or a PNG.");
  state.sizes.delete("crop");
  if (cameraIsOn()) useCamera();

  /** @type {Box | undefined} */
  const drawn = await openDialog("Crop", (close) => {
    const size = state.sizes.get("crop");
    if (!draft.edited) draft.sides = sidesOf(cropFractions(size) ?? WHOLE);
    const problem = boxProblem(boxOf(draft));
    const blank = h(
      "p",
      { class: "small" },
      "Use the camera or open an image, to see what you crop.",
    );
    const save = () => close(boxOf(draft));
    return [
      note("Drag over the part that matters. The model then sees only that part of every image."),
      boxEditor(draft, size, src ? measuredImage("crop", src, { onerror }) : blank),
      row(
        button("Use the camera", useCamera, { glyph: "camera", kind: "small" }),
        button("Open an image", pick, { glyph: "image", kind: "small" }),
      ),
      problem && caution(problem),
      h(
        "footer",
        {},
        modelCrop() && button("Clear", () => close(WHOLE)),
        button("Save crop", save, { kind: "primary", disabled: Boolean(problem) || !draft.edited }),
      ),
    ];
  });
  URL.revokeObjectURL(src);
  return drawn;
}

/** @returns {Promise<string | undefined>} */
function askAboutTaught() {
  const images = counted(imageCount(), "image");
  const answers = [
    ["keep", "Yes, keep the images", "The new crop shows the same thing as the old one did."],
    [
      "reread",
      "No, read them again",
      "They are cropped anew from their files. Images that were recorded or uploaded have none.",
    ],
    ["remove", "No, remove them", "You teach the classes afresh. Undo brings the images back."],
  ];
  return openDialog("Did the camera move?", (close) => [
    h("p", {}, `The model has learned ${images} through the old crop.`),
    answers
      .filter(([taught]) => taught === "keep" || state.status.editable)
      .map(([taught, title, text]) => {
        const props = {
          type: "button",
          class: "option",
          "aria-label": title,
          onclick: () => close(taught),
        };
        return h("button", props, h("strong", {}, title), note(text));
      }),
  ]);
}
