// Selecting, labelling and dismissing the images that wait on Review.

import { pause, randomKey, request } from "../lib/api.js";
import { afterDrawing, redraw } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { chooseClass } from "../parts/choices.js";
import { confirmed } from "../parts/dialogs.js";
import { isBusy, state } from "../state.js";
import { QUICK, inTurn } from "./changes.js";
import { isOnPage, presentName } from "./classes.js";
import { arrival, fetched, loaded } from "./loading.js";
import { lessonMessage } from "./messages.js";
import { server } from "./sync.js";

const STILL_FOR = 1500;

/** @returns {Loaded<Group[]>} */
export function reviewGroups() {
  const { shown, leaving, held } = state.review;
  /** @type {Loaded<Group[]>} */
  const found = fetched("review", `${state.status.revision} ${shown.revision}`);
  const groups = held?.groups ?? found.value;
  const value = groups
    ?.map((group) => ({ ...group, images: group.images.filter(({ id }) => !leaving.has(id)) }))
    .filter((group) => group.images.length);
  return { ...found, value, fresh: found.fresh && groups === found.value };
}

/** Someone who types reads ahead, so the images are regrouped only when the keys rest. */
export function holdStill() {
  const { review } = state;
  const until = pause(STILL_FOR).then(() => {
    if (review.held?.until === until) review.held = null;
    redraw();
  });
  review.held = { groups: review.held?.groups ?? state.loaded.get("review")?.value, until };
}

/** In the order of the screen. */
export function waitingImages() {
  return reviewGroups().value?.flatMap((group) => group.images) ?? [];
}

export function selectedIds() {
  return idsOf(waitingImages()).filter((id) => state.review.selected.has(id));
}

/** @param {Kept[]} images */
export function idsOf(images) {
  return images.map((image) => image.id);
}

/** A busy server keeps new images all the time. They wait for a click, so groups hold still. */
export function followQueue() {
  const isWatched = state.screen === "review" && waitingImages().length > 0;
  const hasNews = state.status.review.latest !== state.review.shown.latest;
  if (!isWatched || !hasNews || isBusy() || awaitsRound()) showLatest();
  state.review.wasReading = state.status.inbox?.state === "reading";
}

function awaitsRound() {
  if (!state.status.inbox || selectedIds().length) return false;
  return state.review.wasReading || waitingImages().every(({ source }) => source !== "inbox");
}

export function showLatest() {
  const { revision, latest } = state.status.review;
  state.review.shown = { revision, latest };
}

/**
 * The estimate, which is also noted so that Review can show how it has moved.
 * @returns {Loaded<Evaluation>}
 */
export function estimate() {
  return loaded("evaluate", state.status.revision, async () => {
    /** @type {Evaluation} */
    const evaluation = await request("GET", "evaluate");
    const { images, accuracy } = evaluation;
    const earlier = state.review.estimates.filter((each) => each.images < images);
    state.review.estimates = [...earlier, { images, accuracy }];
    return evaluation;
  });
}

/**
 * @param {string[]} ids
 * @param {boolean} wanted
 */
export function select(ids, wanted) {
  for (const id of ids) {
    if (wanted) state.review.selected.add(id);
    else state.review.selected.delete(id);
  }
}

/**
 * Selects every image between the anchor and this one, across groups.
 * @param {string} id
 */
export function selectUpTo(id) {
  const ids = idsOf(waitingImages());
  const to = ids.indexOf(id);
  const from = ids.includes(state.review.anchor) ? ids.indexOf(state.review.anchor) : to;
  select(ids.slice(Math.min(from, to), Math.max(from, to) + 1), true);
}

/** @param {string} id */
export function moveCursor(id) {
  state.review.cursor = id;
  afterDrawing(() => document.getElementById(`kept-${id}`)?.focus());
}

/**
 * @param {string[]} images
 * @param {string} chosen
 */
export function labelImages(images, chosen) {
  const existed = isOnPage(chosen);
  return takeOut(images, async (key) => {
    const label = existed ? await presentName(chosen) : chosen;
    const learned = await request("POST", "review/label", { images, label }, { key });
    if (learned.changes.length > 1) state.batches.push(learned.changes);
    return lessonMessage(learned, label);
  });
}

/** @param {string[]} images */
export async function chooseLabel(images) {
  const label = await chooseClass(`Teach ${counted(images.length, "image")} as`);
  if (label) await labelImages(images, label);
}

/** @param {string[]} ids */
export function dismiss(ids) {
  return takeOut(ids, async () => {
    const { images } = await request("POST", "review/dismiss", { images: ids });
    const dismissal = { images, after: state.status.undo?.change };
    if (images.length) state.dismissals.push(dismissal);
    return { text: `Dismissed ${counted(images.length, "image")}`, about: dismissal };
  });
}

/**
 * The images leave the screen at once, so that the next can be labelled while these are learned.
 * @param {string[]} ids
 * @param {(key: string) => Promise<Message>} work
 */
async function takeOut(ids, work) {
  const { review } = state;
  if (ids.includes(review.cursor)) {
    const order = idsOf(waitingImages());
    const place = order.indexOf(review.cursor);
    const nearest = [...order.slice(place), ...order.slice(0, place).reverse()];
    moveCursor(nearest.find((id) => !ids.includes(id)) ?? "");
  }
  select(ids, false);
  for (const id of ids) review.leaving.add(id);
  await inTurn(`${QUICK} ${ids}`, () => untilAnswered(work));
  do {
    await review.held?.until;
    await arrival("review");
  } while (review.held);
  for (const id of ids) review.leaving.delete(id);
  redraw();
}

/**
 * If the server is lost, it tries again when the server is back, under the same key.
 * @param {(key: string) => Promise<Message>} work
 */
async function untilAnswered(work) {
  const key = randomKey();
  for (;;) {
    try {
      return await work(key);
    } catch (/** @type {any} */ error) {
      if (error.status !== 0) throw error;
    }
    await new Promise((resolve) => server.addEventListener("status", resolve, { once: true }));
  }
}

/** @param {boolean} keeping */
export async function switchKeeping(keeping) {
  if (!keeping) {
    const text = "This erases all images kept so far, dismissed ones too, and cannot be undone.";
    if (!(await confirmed("Stop keeping images?", text, "Stop and erase them", "danger"))) return;
  }
  await inTurn("keeping", async () => {
    await request("PUT", "review/keeping", { keeping });
    if (!keeping) state.dismissals = [];
  });
}

export function nextRound() {
  return inTurn("next round", async () => {
    await request("POST", "inbox/next");
  });
}

/** @param {Inbox} inbox */
export async function sortInbox({ name }) {
  const text =
    `The server copies the images of “${name}” into a new folder beside it, with a subfolder ` +
    "for each class. Those that you labelled go by their label, and the others by the model’s " +
    "answer. The originals stay where they are.";
  if (!(await confirmed("Sort the inbox?", text, "Sort"))) return;
  await inTurn("sort", async () => {
    await request("POST", "inbox/sort");
  });
}
