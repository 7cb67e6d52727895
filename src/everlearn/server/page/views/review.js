import { get, loader, request } from "../lib/api.js";
import { change, lesson } from "../lib/changes.js";
import { button, emptyState, fill, h, heading, linkButton, note, setText, toggle, waiting } from "../lib/dom.js";
import { counted, fileName, percent } from "../lib/format.js";
import { model, sync } from "../lib/store.js";
import { chooseClass, confirmDialog } from "../parts/dialog.js";
import { picture, selectable } from "../parts/thumbnail.js";
import { toast } from "../parts/toast.js";

export function reviewView() {
  const leftOut = new Set(); // an image is selected unless it is in here
  const keeping = toggle("Keep images for review", switchKeeping);
  const policy = note();
  const body = h("div", { class: "groups" });
  const dismissAll = button("Dismiss all", () => change("POST", "review/dismiss", { images: [...shown] }), { hidden: true });
  // A busy server keeps new images all the time. They wait for a click, so that groups hold still.
  const news = button("Show the latest", reload, { glyph: "history", hidden: true });
  const element = h(
    "div",
    { class: "view" },
    heading("Review", "Images that the model did not know, or was unsure of.", keeping, news, dismissAll),
    body,
    policy,
  );
  let reloads = 0;
  let shown = new Set();
  let latestSeen;

  const load = loader(async () => {
    latestSeen = model.status.review.latest;
    try {
      const groups = await get("review");
      const slow = groups[0]?.kind === "unknown" && groups[0].images.length > 1 && model.listsImages;
      if (!slow) return render(groups);
      const timer = setTimeout(() => render(groups, true), 300);
      render(await get("review", { by_look: true }).finally(() => clearTimeout(timer)));
    } catch (error) {
      toast(error.message, { bad: true });
    }
  });

  function reload() {
    reloads += 1;
    update();
  }

  function update() {
    const { review, revision } = model.status;
    keeping.control.checked = review.keeping;
    keeping.control.disabled = !review.capacity;
    policy.hidden = !review.keeping;
    setText(policy, `The server holds up to ${review.capacity} images that were unknown or below ${percent(review.unsure_below)} confidence. They stay in its memory, and go when it stops.`);
    if (review.latest !== latestSeen && !shown.size) reloads += 1;
    load(`${revision} ${review.keeping} ${reloads}`);
    news.hidden = review.latest === latestSeen || !shown.size;
  }

  function render(groups, sorting = false) {
    shown = new Set(groups.flatMap((group) => group.images.map((image) => image.id)));
    dismissAll.hidden = groups.length < 2;
    for (const id of leftOut) if (!shown.has(id)) leftOut.delete(id);
    fill(body, sorting && waiting("Sorting the unknown images by their looks…"), groups.map(groupPanel), !groups.length && nothing());
  }

  function groupPanel({ suggested, images }, index) {
    const chosen = () => images.map((image) => image.id).filter((id) => !leftOut.has(id));
    const label = (name) => name && lesson("review/label", { images: chosen(), label: name }, {}, name);
    const choose = async () => label(await chooseClass(`Teach ${counted(chosen().length, "image")} as`));
    const actions = [
      button("Dismiss", () => change("POST", "review/dismiss", { images: chosen() }), { kind: "quiet", "data-key": `dismiss ${index}` }),
      button("Label as…", choose, { kind: suggested ? "" : "primary", "data-key": `label ${index}` }),
      suggested && button(`Yes, “${suggested}”`, () => label(suggested), { kind: "primary", "data-key": `yes ${index}` }),
    ].filter(Boolean);
    const count = h("span", { class: "muted small" });
    const all = h("input", { type: "checkbox", ariaLabel: "Select the whole group" });

    function showSelection() {
      const { length } = chosen();
      setText(count, length === images.length ? counted(length, "image") : `${length} of ${images.length} selected`);
      Object.assign(all, { checked: length === images.length, indeterminate: length > 0 && length < images.length });
      tiles.forEach((tile, place) => (tile.control.checked = !leftOut.has(images[place].id)));
      for (const action of actions) action.disabled = !length;
    }

    function select(some, checked) {
      for (const { id } of some) leftOut[checked ? "delete" : "add"](id);
      showSelection();
    }

    const tiles = images.map((image) => {
      const { path } = image.prediction;
      const options = { name: fileName(path), checked: true, onchange: (checked) => select([image], checked), key: image.id };
      return selectable(picture(`review/${image.id}/thumbnail`, path), options);
    });
    all.onchange = () => select(images, all.checked);
    showSelection();
    const title = h("h2", {}, suggested ? `Probably “${suggested}”` : "Unknown");
    const parts = [h("header", {}, all, title, count), h("div", { class: "tiles scroll" }, tiles), h("footer", { class: "row" }, actions)];
    return h("section", { class: "panel group" }, parts);
  }

  async function switchKeeping(wanted) {
    const { images } = model.status.review;
    const text = `The ${counted(images, "image")} kept so far will be dropped. This cannot be undone.`;
    if (wanted || !images || (await confirmDialog("Stop keeping images?", text, "Stop and drop them"))) {
      await request("PUT", "review/keeping", { body: { keeping: wanted } }).catch((error) => toast(error.message, { bad: true }));
    }
    await sync();
  }

  return { element, update };
}

function nothing() {
  const { keeping, capacity } = model.status.review;
  if (!keeping) {
    const how = capacity ? "Switch it on above" : "Start it without --keep 0";
    return emptyState("review", "The server keeps no images", `${how} to collect the ones that the model is unsure of.`);
  }
  const next = model.classes.length ? linkButton("Try the model", "#try") : linkButton("Teach a class", "#teach");
  return emptyState("review", "Nothing to review", "When this page or a program asks about an image and the model is unsure, it waits here for a label.", next);
}
