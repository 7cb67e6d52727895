// What the page knows about the model. It follows changes made anywhere, by asking for the status.

import { get, pause } from "./api.js";
import { alphabetically } from "./format.js";

export const model = {
  status: null,
  info: null,
  classes: [],
  offline: false,
  get images() {
    return this.classes.reduce((sum, each) => sum + each.images, 0);
  },
  get crop() {
    return this.info.crop ?? this.info.settings?.["data.crop"] ?? null;
  },
  get thumbnails() {
    return Boolean(this.info.settings?.["classifier.thumbnails"]);
  },
  get writable() {
    return !this.status.read_only;
  },
  /** Whether the model lists its images, which removing, undoing and explaining all need. */
  get listsImages() {
    return !this.status.exported && this.info.editable;
  },
  has(name) {
    return this.classes.some((each) => each.name === name);
  },
};

const listeners = [];
let syncing = Promise.resolve();

export function onChange(listener) {
  listeners.push(listener);
}

/** One at a time, so that an older answer cannot overwrite a newer one. */
export function sync() {
  return (syncing = syncing.then(fetchState, fetchState));
}

async function fetchState() {
  try {
    const status = await get("status");
    if (status.revision !== model.status?.revision) {
      [model.info, model.classes] = await Promise.all([get("info"), get("classes")]);
      model.classes.sort((a, b) => alphabetically(a.name, b.name));
      for (const { name } of model.classes) colourOf(name); // in this order on every device
    }
    Object.assign(model, { status, offline: false });
  } catch {
    model.offline = true;
  }
  for (const listener of listeners) listener();
}

export async function keepInStep() {
  for (;;) {
    if (!document.hidden || !model.status) await sync().catch(reportError);
    await pause(2000);
  }
}

const hues = new Map();

/** A class keeps its colour while the page is open. The golden angle keeps neighbours apart. */
export function colourOf(name) {
  if (!hues.has(name)) hues.set(name, (250 + 137.5 * hues.size) % 360);
  return `oklch(0.66 0.15 ${hues.get(name)})`;
}

export function passColour(from, to) {
  if (!hues.has(to)) hues.set(to, hues.get(from));
}
