import { complain } from "../actions/messages.js";
import { latestPicture, remoteShot, setRegion } from "../actions/server-cameras.js";
import { teach } from "../actions/teaching.js";
import { h } from "../lib/dom.js";
import { percent, when } from "../lib/format.js";
import { boxEditor, boxOf, boxProblem, sidesOf } from "../parts/box-editor.js";
import { chooseClass } from "../parts/choices.js";
import { button, caution, grow, heading, iconButton, note, row, stack } from "../parts/controls.js";
import { confirmed, openDialog } from "../parts/dialogs.js";
import { className } from "../parts/pictures.js";
import { cropFractions, frame, fullSize, noPicture, outline } from "../parts/viewfinder.js";
import { isWritable, state } from "../state.js";

const REGION_NAME = /^[\p{L}\p{N}][\p{L}\p{N} _.-]*$/u;

export function camerasView() {
  const text = "What the server’s cameras see now. A lesson counts from their next frame.";
  return h("div", { class: "view" }, heading("Cameras", text), state.cameras.map(cameraPanel));
}

/** @param {Camera} camera */
function cameraPanel(camera) {
  const { name, source, online, problem, regions, events } = camera;
  const add = button("Add a region", () => editRegion(camera, null), {
    glyph: "plus",
    kind: "small",
  });
  const condition = h(
    "span",
    { class: `chip ${online && !state.offline ? "pass" : "fail"}` },
    online && !state.offline ? "Live" : "No picture",
  );
  const lines = events.map((event) =>
    h("li", {}, grow(eventText(event)), note(clockTime(event.time))),
  );
  return h(
    "section",
    { key: name, class: "panel camera", "aria-label": name },
    h(
      "header",
      { class: "row" },
      h("h2", {}, name),
      condition,
      grow(note(source)),
      isWritable() && add,
    ),
    h(
      "div",
      { class: "columns uneven" },
      h(
        "div",
        { class: "viewfinder lit", style: { "aspect-ratio": fullSize(camera)?.join(" / ") } },
        frame(fullSize(camera), {}, livePicture(camera), outlines(camera)),
      ),
      stack(
        online && problem && caution(problem),
        h(
          "ul",
          { class: "rows regions" },
          regions.map((region) => regionRow(camera, region)),
        ),
        h("h3", { class: "muted" }, "Recent events"),
        lines.length
          ? h("ul", { class: "rows scroll events", tabindex: 0 }, lines)
          : note("None yet."),
      ),
    ),
  );
}

/** @param {Camera} camera */
function livePicture(camera) {
  const src = camera.online && latestPicture({ camera: camera.name, region: null });
  return src
    ? h("img", { src, alt: `The camera ${camera.name}`, draggable: "false" })
    : noPicture(camera);
}

/** @param {Camera} camera */
function outlines(camera) {
  if (!camera.online) return null;
  return camera.regions.map(({ name, box, answer, defective }) => {
    const spots = answer?.defective && answer.spots?.map((spot) => outline(spot.box, "spot"));
    if (!box) return outline(cropFractions(fullSize(camera)), "cropped", spots);
    return outline(box, defective ? "region fail" : "region", h("bdi", {}, name), spots);
  });
}

/**
 * @param {Camera} camera
 * @param {Region} region
 */
function regionRow(camera, region) {
  const { name, state: lasting, defective, drift } = region;
  const title = name ?? "Whole picture";
  const reviewLink = h("a", { href: "#review" }, "Review");
  const actions = [
    button("Teach…", () => teachRegion(camera, region), {
      kind: "small",
      disabled: !camera.online,
    }),
    name !== null && iconButton("crop", "Change this region", () => editRegion(camera, region)),
    name !== null && iconButton("remove", "Remove this region", () => removeRegion(camera, name)),
  ];
  const verdict =
    defective !== null &&
    lasting &&
    h("span", { class: `chip ${defective ? "fail" : "pass"}` }, defective ? "Fail" : "Pass");
  return h(
    "li",
    { key: title, "aria-label": title },
    grow(
      note(title),
      row(h("strong", { class: "state" }, stateText(region)), verdict),
      lasting &&
        note(
          lasting.label !== null && `${percent(lasting.confidence)} confident, `,
          `since ${when(lasting.since)}`,
        ),
      drift && caution("Many answers have been unknown lately. Label a few on ", reviewLink, "."),
    ),
    isWritable() && h("div", { class: "actions" }, actions),
  );
}

/** @param {Region} region */
function stateText({ state: lasting }) {
  if (!lasting) return "No state yet";
  return lasting.label === null ? "Unknown" : className(lasting.label);
}

/** @param {CameraEvent} event */
function eventText({ event, region, label, reason }) {
  /** @type {Record<string, Child>} */
  const texts = {
    state: label ? className(label) : "Unknown",
    lost: `The camera was lost. ${reason}`,
    reconnected: "The camera is back",
    drift: "Many unknown answers",
    drift_cleared: "Answers are known again",
    defect: "A defect",
    defect_cleared: "The defect is gone",
  };
  return h(
    "p",
    { class: "pair" },
    region && h("bdi", { class: "muted" }, region),
    texts[event] ?? event,
  );
}

/** @param {string} time */
function clockTime(time) {
  const date = new Date(time);
  return date.toDateString() === new Date().toDateString() ? date.toLocaleTimeString() : when(time);
}

/**
 * It teaches the frame that was on show at the click, however long the choice of a class takes.
 * @param {Camera} camera
 * @param {Region} region
 */
async function teachRegion(camera, region) {
  const shot = await remoteShot({ camera: camera.name, region: region.name }).catch(complain);
  if (!shot) return;
  const label = await chooseClass(`Teach what “${region.name ?? camera.name}” shows as`);
  if (label) teach([shot], { label, crop: shot.crop, note: `Camera ${camera.name}` });
}

/**
 * @param {Camera} camera
 * @param {string} name
 */
async function removeRegion(camera, name) {
  const text =
    "The camera stops reporting it. To have it back you would draw it again. What it has taught the model stays.";
  if (await confirmed(`Remove the region “${name}”?`, text, "Remove", "danger")) {
    await setRegion(camera.name, name, null);
  }
}

/**
 * @param {Camera} camera
 * @param {Region | null} region Null for a new one.
 */
function editRegion(camera, region) {
  const draft = { sides: sidesOf(region?.box ?? [0.25, 0.25, 0.75, 0.75]), edited: false };
  const others = camera.regions.filter((each) => each.box && each.name !== region?.name);
  let typed = region?.name ?? "";

  return openDialog(region ? "Change the region" : "Add a region", (close) => {
    const name = typed.trim();
    let problem = boxProblem(boxOf(draft));
    if (name && !REGION_NAME.test(name))
      problem = "A name starts with a letter or a digit, and may also hold spaces, dots, - and _.";
    if (others.some((each) => each.name === name)) problem = "Another region has that name.";

    async function save() {
      if (await setRegion(camera.name, region?.name ?? null, { name, box: boxOf(draft) })) close();
    }

    const input = h("input", {
      type: "text",
      value: typed,
      maxlength: 64,
      autofocus: true,
      oninput(/** @type {FieldEvent} */ event) {
        typed = event.target.value;
      },
    });
    const backdrop = [
      livePicture(camera),
      others.map((each) => outline(each.box, "region", h("bdi", {}, each.name))),
    ];
    return [
      h("label", { class: "field" }, "Name", input),
      note("Drag over the part of the picture that the model should answer for."),
      boxEditor(draft, fullSize(camera), backdrop),
      problem && caution(problem),
      h(
        "footer",
        {},
        button("Save region", save, { kind: "primary", disabled: !name || Boolean(problem) }),
      ),
    ];
  });
}
