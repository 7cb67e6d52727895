// Changes go to the server one at a time, in the order in which they were asked for.

import { randomKey, request } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { isBusy, state } from "../state.js";
import { complain, noticesInWords, say } from "./messages.js";
import { sync } from "./sync.js";

/** How the keys of changes start that take only a moment, so that an undo can wait for them. */
export const QUICK = "quick";

/** @type {Promise<unknown>} */
let last = Promise.resolve();

/**
 * Runs `work` in its turn, unless the same is waiting already, and then says what happened.
 * @param {string} key
 * @param {() => Promise<Message | void>} work
 * @returns {Promise<boolean>} Whether it succeeded.
 */
export function inTurn(key, work) {
  if (state.queue.includes(key)) return Promise.resolve(false);
  state.queue.push(key);
  redraw();
  const turn = last.then(async () => {
    try {
      const message = await work().finally(sync);
      if (message) say(message);
      return true;
    } catch (error) {
      complain(error);
      return false;
    } finally {
      state.queue.shift();
      redraw();
    }
  });
  last = turn;
  return turn;
}

/**
 * For the routes that answer with a change of the model.
 * @param {string} method
 * @param {string} path
 * @param {object} [body]
 */
export function change(method, path, body) {
  return inTurn(JSON.stringify([path, body]), async () => {
    return changeMessage(await request(method, path, body));
  });
}

/** @param {Change} made */
export function changeMessage(made) {
  return { text: made.description, details: noticesInWords(made.notices), about: made.change };
}

/**
 * What Undo would take back now. Dismissals are not in the model's history, but take their turn.
 * @returns {{about: string | Dismissal, description: string} | null}
 */
export function nextUndo() {
  const latest = state.status.undo;
  const dismissal = state.dismissals.at(-1);
  if (dismissal && dismissal.after === latest?.change) {
    const description = `Dismissed ${counted(dismissal.images.length, "image")}`;
    return { about: dismissal, description };
  }
  return latest && { about: latest.change, description: latest.description };
}

export function undoLatest() {
  afterQuickChanges("undone", async () => {
    const next = nextUndo();
    return next ? goBack(next.about) : { text: "There is nothing to undo." };
  });
}

export function redoLatest() {
  afterQuickChanges("redone", async () => {
    const next = state.status.redo;
    return next ? goForward(next.change) : { text: "There is nothing to redo." };
  });
}

/**
 * Undo is often pressed several times, or just after a wrong key. It must not act on an older
 * change if the one that was meant has failed, nor minutes later, after a long lesson.
 * @param {string} done
 * @param {() => Promise<Message>} work
 */
function afterQuickChanges(done, work) {
  if (!state.queue.every((key) => key.startsWith(QUICK))) {
    say({ text: `Nothing was ${done}, because a change is still under way.` });
    return;
  }
  const before = isBusy() ? last : true;
  inTurn(`${QUICK} ${randomKey()}`, async () => {
    if (!(await before)) throw new Error(`Nothing was ${done}, because the step before failed.`);
    return work();
  });
}

/** @param {string | Dismissal} about */
export function undo(about) {
  return inTurn(`${QUICK} undo`, () => goBack(about));
}

/** @param {string} about */
export function redo(about) {
  return inTurn(`${QUICK} redo`, () => goForward(about));
}

/**
 * The server is told which change is meant, and refuses if another has come since.
 * @param {string | Dismissal} about
 * @returns {Promise<Message>}
 */
async function goBack(about) {
  if (typeof about === "string") {
    const batch = state.batches.find((each) => each.at(-1) === about) ?? [about];
    return travel("undo", "Undone", batch.toReversed());
  }
  state.dismissals = state.dismissals.filter((each) => each !== about);
  const { images } = await request("POST", "review/restore", { images: about.images });
  return { text: `Brought back ${counted(images.length, "image")}` };
}

/** @param {string} about */
function goForward(about) {
  const batch = state.batches.find((each) => each[0] === about) ?? [about];
  return travel("redo", "Redone", batch);
}

/**
 * @param {"undo" | "redo"} path
 * @param {string} verb
 * @param {string[]} changes
 * @returns {Promise<Message>}
 */
async function travel(path, verb, changes) {
  const descriptions = [];
  for (const id of changes) {
    descriptions.push((await request("POST", path, { change: id })).description);
  }
  return { text: `${verb}: ${descriptions.join("; ")}`, about: changes.at(-1) };
}
