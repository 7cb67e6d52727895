// Taught images, to look at, remove or move: all of a class, or those of one confusion.

import { moveImages, removeImages } from "../actions/classes.js";
import { fetched, loaded } from "../actions/loading.js";
import { address, request } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { counted, fileName } from "../lib/format.js";
import { findClass, isBusy, isWritable, keepsThumbnails, state } from "../state.js";
import { chooseClass } from "./choices.js";
import { button, missing, note } from "./controls.js";
import { openDialog } from "./dialogs.js";
import { enlarge, selectable, thumbnail } from "./pictures.js";

const PAGE = 120;

/** @param {string} label */
export function openGallery(label) {
  const selected = new Set();
  let pages = 1;

  async function load() {
    const samples = [];
    for (let page = 0; page < pages && findClass(label)?.images; page += 1) {
      const query = { label, offset: page * PAGE, limit: PAGE };
      samples.push(...(await request("GET", address("images", query))).images);
    }
    return samples;
  }

  function content() {
    const found = loaded(`images of ${label}`, `${state.status.revision} ${pages}`, load);
    const hasMore = (findClass(label)?.images ?? 0) > pages * PAGE;
    const showMore = () => {
      pages += 1;
    };
    return gallery(label, found, selected, hasMore && button("Show more", showMore));
  }

  return openDialog(label, content, "wide");
}

/** @param {Confusion} confusion */
export function openConfusion({ label, predicted, images }) {
  const selected = new Set();
  const path = address("audit", { label, suggested: predicted, limit: Math.min(images, 1000) });
  /** @type {Set<string> | undefined} */
  let own;

  function content() {
    /** @type {Loaded<Sample[]>} */
    const found = fetched(path);
    // When one is mended, the next most suspect image must not take its place.
    if (found.fresh) own ??= new Set(found.value?.map(({ id }) => id));
    const value = own && found.value?.filter(({ id }) => own?.has(id));
    return gallery(label, { ...found, value }, selected);
  }

  return openDialog(`“${label}” taken for “${predicted}”`, content, "wide");
}

/**
 * @param {string} label
 * @param {Loaded<Sample[]>} found
 * @param {Set<string>} selected
 * @param {Child} [more]
 */
function gallery(label, found, selected, more) {
  const samples = found.value;
  if (!samples) return missing(found);
  const chosen = samples.map(({ id }) => id).filter((id) => selected.has(id));

  /** @param {Sample} sample */
  function tile(sample) {
    const { id, path } = sample;
    return selectable(thumbnail(sample), {
      key: id,
      name: fileName(path),
      checked: selected.has(id),
      disabled: !isWritable(),
      onclick: () => selected.delete(id) || selected.add(id),
      onEnlarge: keepsThumbnails() ? () => enlarge(sample) : undefined,
    });
  }

  function selectAll() {
    selected.clear();
    if (chosen.length) return;
    for (const { id } of samples ?? []) selected.add(id);
  }

  async function move() {
    const to = await chooseClass(`Move ${counted(chosen.length, "image")} to`);
    if (to && to !== label && (await moveImages(chosen, label, to))) selected.clear();
  }

  async function remove() {
    if (await removeImages(chosen, label)) selected.clear();
  }

  const disabled = !chosen.length || isBusy();
  const selectText = more ? "Select shown" : "Select all";
  const actions = [
    button(chosen.length ? "Select none" : selectText, selectAll, { kind: "quiet" }),
    button("Move to…", move, { disabled }),
    button("Remove", remove, { glyph: "remove", kind: "danger", disabled }),
  ];
  const count = chosen.length
    ? `${chosen.length} of ${samples.length} selected`
    : counted(samples.length, "image");
  const tiles = samples.length
    ? h("div", { class: "tiles" }, samples.map(tile))
    : note("There are no such images now.");
  return [
    h("div", { class: "scroll" }, tiles, more),
    h("footer", {}, h("span", { class: "muted grow" }, count), isWritable() && actions),
  ];
}
