// One waiting image at full size. Labelling it brings the next.

import {
  chooseLabel,
  dismiss,
  idsOf,
  labelImages,
  moveCursor,
  waitingImages,
} from "../../actions/review.js";
import { h } from "../../lib/dom.js";
import { fileName, percent, when } from "../../lib/format.js";
import { button, grow, iconButton, note } from "../../parts/controls.js";
import { openDialog } from "../../parts/dialogs.js";
import { frame, measuredImage, outline } from "../../parts/viewfinder.js";
import { isWritable, state } from "../../state.js";
import { actOn, classButtons } from "./keys.js";

const SOURCES = { request: "Asked about", camera: "Seen by a camera", inbox: "From the inbox" };

/** @param {Kept} image */
export function guessOf({ prediction }) {
  if (!prediction) return "";
  if (prediction.defective) return `Anomaly ${prediction.anomaly?.toFixed(2)}`;
  if (prediction.defective === false) return "Passes";
  if (prediction.label === null) return "Unknown";
  return `${percent(prediction.confidence)} ${prediction.label}`;
}

/** @param {string} id */
export async function enlargeKept(id) {
  state.review.cursor = id;
  await openDialog("Image to review", content, "wide");
  moveCursor(state.review.cursor);
}

function content() {
  const images = waitingImages();
  const index = idsOf(images).indexOf(state.review.cursor);
  const image = images[index];
  if (!image) return note(images.length ? "This image waits no longer." : "That was the last one.");
  const ids = [image.id];

  /** @param {number} by */
  function go(by) {
    state.review.cursor = (images[index + by] ?? image).id;
  }

  /** @param {KeyboardEvent} event */
  function onkeydown(event) {
    if (event.ctrlKey || event.metaKey || event.altKey) return;
    if (event.key === "ArrowLeft") go(-1);
    else if (event.key === "ArrowRight") go(1);
    else actOn(ids, event);
  }

  const origin = `${SOURCES[image.source]}, ${when(image.time)}`;
  const facts = [`${index + 1} of ${images.length}`, guessOf(image), origin].filter(Boolean);
  return h(
    "div",
    { class: "lightbox", tabindex: -1, autofocus: true, onkeydown },
    pictureOf(image),
    h(
      "div",
      { class: "row" },
      grow(h("strong", {}, fileName(image.name)), note(facts.join(" · "))),
      iconButton("previous", "Previous image", () => go(-1), { disabled: index === 0 }),
      iconButton("next", "Next image", () => go(1), { disabled: index === images.length - 1 }),
    ),
    isWritable() &&
      h(
        "footer",
        {},
        classButtons((label) => labelImages(ids, label)),
        button("Label as…", () => chooseLabel(ids), { kind: "primary" }),
        button("Dismiss", () => dismiss(ids)),
      ),
  );
}

/** @param {Kept} image */
function pictureOf({ id, name, prediction }) {
  const size = state.sizes.get(`kept ${id}`);
  const image = measuredImage(`kept ${id}`, `review/${id}/picture`, {
    key: id,
    alt: fileName(name),
  });
  const spots = prediction?.spots?.map(({ box }) => outline(box, "spot"));
  return h("div", { class: "viewfinder enlarged" }, frame(size, {}, image, spots));
}
