// One class on the Teach screen. Until it has an image it is a draft, known to this browser only.

import { change, isArchive, teach } from "../lib/changes.js";
import { button, fill, h, iconButton, setText } from "../lib/dom.js";
import { IMAGES, acceptDrops, pickFiles } from "../lib/files.js";
import { counted } from "../lib/format.js";
import { colourOf, model, passColour } from "../lib/store.js";
import { confirmDialog } from "./dialog.js";
import { openGallery } from "./gallery.js";
import { recordButton } from "./recorder.js";
import { picture, thumbnail } from "./thumbnail.js";
import { toast } from "./toast.js";

/** Each archive is a lesson, and so are all the other files together. */
export async function teachFiles(files, label) {
  const isLooseArchive = ({ path }) => isArchive(path) && !path.includes("/");
  const lessons = [...files.filter(isLooseArchive).map((each) => [each]), files.filter((each) => !isLooseArchive(each))];
  for (const each of lessons.filter((lesson) => lesson.length)) {
    const sources = [...new Set(each.map(({ path }) => path.split("/")[0]))];
    const note = sources.length === 1 ? sources[0] : `${sources[0]} and ${sources.length - 1} more`;
    await teach(each, { label, note });
  }
}

/** `list` is the screen's list of cards, which follows renames and removals. */
export function classCard(name, list) {
  const card = { name, update };
  const input = h("input", {
    type: "text",
    class: "title",
    value: name,
    readOnly: !model.writable,
    maxLength: model.status.limits.name_length,
    ariaLabel: "Class name",
    title: model.writable ? "Rename" : "",
    spellcheck: false,
    onchange: () => (renaming = rename()),
    onkeydown: (event) => {
      if (event.key === "Escape") input.value = card.name;
      if (event.key === "Escape" || (event.key === "Enter" && !event.isComposing)) input.blur();
    },
  });
  const count = h("span", { class: "muted small count" });
  const strip = h("button", { type: "button", class: "strip", onclick: () => openGallery(card.name) });
  const hint = h("p", { class: "hint small" }, "Record, or drop images here");
  const removal = iconButton("remove", "Remove this class", remove);
  const taught = () => model.classes.find((each) => each.name === card.name);
  let renaming;
  let drawn;
  let fresh = []; // recorded, and not yet learned

  async function add(files) {
    await renaming;
    await teachFiles(files, card.name);
  }

  const record = recordButton({
    onFrame(file) {
      const src = URL.createObjectURL(file);
      fresh.unshift({ file, src, tile: h("span", { class: "fresh" }, picture(src)) });
      update();
    },
    async onDone(frames) {
      await renaming;
      await teach(frames, { label: card.name, note: "Camera" });
      const done = fresh.filter((each) => frames.some(({ file }) => file === each.file));
      for (const { src } of done) URL.revokeObjectURL(src);
      fresh = fresh.filter((each) => !done.includes(each));
      update();
    },
  });
  const upload = button("Add images", () => pickFiles({ accept: `${IMAGES},.zip`, multiple: true }, add), { glyph: "upload" });
  card.element = h(
    "li",
    { class: "panel class-card" },
    h("header", {}, h("span", { class: "dot" }), input, count, removal),
    strip,
    hint,
    model.writable && h("footer", {}, record, upload),
  );
  card.focus = () => {
    input.focus();
    input.select();
  };
  if (model.writable) acceptDrops(card.element, add);

  async function rename() {
    const [old, wanted] = [card.name, input.value.normalize().trim()];
    input.value = wanted || old;
    if (!wanted || wanted === old) return;
    if (taught() && model.has(wanted)) {
      const text = `There is already a class “${wanted}”. Move the images of “${old}” into it?`;
      if (await confirmDialog("Join two classes?", text, "Join")) await change("POST", "rename", { old, new: wanted, join: true });
    } else if (list.has(wanted)) {
      toast(`There is already a class “${wanted}”.`, { bad: true });
    } else {
      passColour(old, wanted);
      await list.rename(card, wanted, async () => !taught() || change("POST", "rename", { old, new: wanted }));
    }
    input.value = card.name;
  }

  function remove() {
    if (taught()) change("POST", "forget", { classes: [card.name] });
    else list.discard(card);
  }

  function update() {
    const { images = 0, latest = [] } = taught() ?? {};
    card.element.ariaLabel = card.name;
    card.element.style.setProperty("--colour", colourOf(card.name));
    setText(count, counted(images, "image"));
    removal.hidden = !model.writable || (images > 0 && !model.listsImages);
    strip.hidden = !latest.length && !fresh.length;
    strip.disabled = !latest.length;
    strip.ariaLabel = strip.title = `See all images of ${card.name}`;
    hint.hidden = !strip.hidden || images > 0;
    const key = `${fresh.length} ${latest.map((sample) => sample.id)}`;
    if (key !== drawn) fill(strip, [...fresh.map((each) => each.tile), ...latest.map(thumbnail)].slice(0, 12));
    drawn = key;
  }

  return card;
}
