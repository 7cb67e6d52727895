// Following the model, whoever changes it, by asking for the server's status.

import { pause, request } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { alphabetically } from "../lib/format.js";
import { recall, remember } from "../lib/storage.js";
import { isBusy, knownPlace, numberedClasses, placeOf, state } from "../state.js";

const PATIENCE = 30_000;
/** It tells of each "status" that arrives, and of the server's "return" after a loss. */
export const server = new EventTarget();
let syncing = Promise.resolve();

/** One at a time, so that an older answer cannot overwrite a newer one. */
export function sync() {
  syncing = syncing.then(fetchState);
  return syncing;
}

export async function keepInStep() {
  addEventListener("focus", sync);
  addEventListener("online", sync);
  for (;;) {
    if (!document.hidden || !state.ready) await sync();
    await pause(isBusy() || state.status.inbox?.progress ? 500 : 1500);
  }
}

/** @param {string} path */
function get(path) {
  return request("GET", path, undefined, { signal: AbortSignal.timeout(PATIENCE) });
}

async function fetchState() {
  const wasOffline = state.offline;
  try {
    const status = await get("status");
    if (status.revision !== state.status.revision) {
      const [info, classes] = await Promise.all([get("info"), get("classes")]);
      if (info.precision !== state.info.precision) state.quality.precision = null;
      state.info = info;
      const stored = `class numbers of ${status.model} at ${location.pathname}`;
      if (!state.ready) state.places = new Map(recall("localStorage", stored));
      state.classes = inPlace(classes);
      const places = numberedClasses().map(({ name }) => [name, placeOf(name)]);
      remember("localStorage", stored, places);
    }
    state.status = status;
    state.ready = true;
    state.offline = false;
  } catch {
    state.offline = true;
  }
  if (!state.offline) server.dispatchEvent(new Event("status"));
  if (!state.offline && wasOffline) server.dispatchEvent(new Event("return"));
  redraw();
}

/**
 * Classes keep their places while the page is open, so that none moves under a held button.
 * The numbered ones also keep them over a reload, or a key would label as another class.
 * @param {TaughtClass[]} classes
 */
function inPlace(classes) {
  const shown = new Set(state.classes.map((each) => each.name));
  const names = classes.map((each) => each.name).sort(alphabetically);
  names.sort((a, b) => Number(shown.has(b)) - Number(shown.has(a)));
  const taken = new Set();
  const homeless = [];
  for (const name of names) {
    const place = knownPlace(name);
    if (place === undefined || taken.has(place)) homeless.push(name);
    else taken.add(place);
  }
  let free = 0;
  for (const name of homeless) {
    while (taken.has(free)) free += 1;
    taken.add(free);
    state.places.set(name, free);
  }
  return classes.sort((a, b) => placeOf(a.name) - placeOf(b.name));
}
