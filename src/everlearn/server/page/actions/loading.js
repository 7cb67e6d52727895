// A view names the data that it needs and the version that it needs, and gets what there is.
// The page is drawn again when more arrives.

import { request } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { state } from "../state.js";

const RETRY_AFTER = 2000;
const MOST_KEPT = 50;

/**
 * @typedef {object} Entry
 * @property {string} [version]
 * @property {any} [value]
 * @property {import("../lib/api.js").Refusal} [error]
 * @property {Promise<void>} [loading]
 */

/**
 * @template T
 * @param {string} name
 * @param {string} version
 * @param {() => Promise<T>} load
 * @returns {Loaded<T>}
 */
export function loaded(name, version, load) {
  const entry = state.loaded.get(name) ?? {};
  state.loaded.delete(name); // so that the least lately used comes first
  state.loaded.set(name, entry);
  if (state.loaded.size > MOST_KEPT) state.loaded.delete([...state.loaded.keys()][0]);
  if (entry.version !== version && !entry.loading && !state.offline) {
    entry.loading = fill(entry, version, load);
  }
  return {
    value: entry.value,
    error: entry.error,
    fresh: entry.version === version && !entry.error,
  };
}

/**
 * @param {string} path
 * @returns {Loaded<any>}
 */
export function fetched(path, version = state.status.revision) {
  return loaded(path, version, () => request("GET", path));
}

/**
 * Resolves when nothing is on its way under this name.
 * @param {string} name
 */
export async function arrival(name) {
  await Promise.resolve(); // a drawing that is due may ask for it
  while (state.loaded.get(name)?.loading) await state.loaded.get(name)?.loading;
}

/**
 * @param {Entry} entry
 * @param {string} version
 * @param {() => Promise<unknown>} load
 */
async function fill(entry, version, load) {
  try {
    entry.value = await load();
    entry.error = undefined;
  } catch (/** @type {any} */ error) {
    entry.error = error;
    if (error.temporary) setTimeout(() => expire(entry), RETRY_AFTER);
    else entry.value = undefined;
  }
  entry.version = version;
  entry.loading = undefined;
  redraw();
}

/** @param {Entry} entry */
function expire(entry) {
  entry.version = undefined;
  redraw();
}
