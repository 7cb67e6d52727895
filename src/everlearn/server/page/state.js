// All that the page shows. Actions change it, and views only read it.

import { recall } from "./lib/storage.js";

/** Where the tab keeps its dismissals over a reload. */
export const DISMISSALS = `dismissals at ${location.pathname}`;

export const state = {
  screen: "",
  offline: false,

  // The model, as the server last described it. No view is drawn before it has.
  ready: false,
  status: /** @type {Status} */ ({}),
  info: /** @type {Info} */ ({}),
  classes: /** @type {TaughtClass[]} */ ([]),
  /** Each class's place in lists, which also gives its colour. */
  places: /** @type {Map<string, number>} */ (new Map()),
  /** The names that were changed on this page, from old to new. */
  renamed: /** @type {Map<string, string>} */ (new Map()),
  /** Answers that views have asked for, by address. */
  loaded: /** @type {Map<string, import("./actions/loading.js").Entry>} */ (new Map()),

  /** A key for each change that is under way, or waiting for its turn. */
  queue: /** @type {string[]} */ ([]),
  lessons: /** @type {Lesson[]} */ ([]),
  dismissals: /** @type {Dismissal[]} */ (recall("sessionStorage", DISMISSALS) ?? []),
  /** Changes that one click made, oldest first. They are undone and redone together. */
  batches: /** @type {string[][]} */ ([]),
  messages: /** @type {Message[]} */ ([]),
  dialogs: /** @type {Dialog[]} */ ([]),
  /** The id of the element that files are being dragged over. */
  dropTarget: "",

  camera: {
    /** The browser's camera, while it is on. */
    stream: /** @type {MediaStream | null} */ (null),
    devices: /** @type {string[]} */ ([]),
    /** Whether it was on when its screen was left. */
    suspended: false,
    /** The server's camera, if that is in use instead. */
    remote: /** @type {Remote | null} */ (null),
    answer: /** @type {Answer | null} */ (null),
    problem: "",
  },
  /** The server's cameras, and the latest picture of those on show, by its address. */
  cameras: /** @type {Camera[]} */ ([]),
  pictures: /** @type {Map<string, string>} */ (new Map()),
  /** The size of each picture that has been shown, by its name. */
  sizes: /** @type {Map<string, Size>} */ (new Map()),
  recording: /** @type {{label: string, frames: Shot[], previews: string[]} | null} */ (null),

  teach: {
    search: "",
    shown: 60,
    /** What is typed into the name of a class, until the server has it. */
    typed: /** @type {Map<string, string>} */ (new Map()),
  },
  try: {
    still: /** @type {{shot: Shot, key: string, url: string, asked: boolean} | null} */ (null),
    heatMap: true,
    /** The rows of the answer, held still while someone aims at one. */
    heldRows: /** @type {string[] | null} */ (null),
  },
  review: {
    /** The state of the queue that is on show. A busy server's new images wait for a click. */
    shown: { revision: "", latest: /** @type {string | null} */ (null) },
    /** Whether the inbox was choosing a round at the last look. */
    wasReading: false,
    selected: /** @type {Set<string>} */ (new Set()),
    /** Images that are being labelled or dismissed. */
    leaving: /** @type {Set<string>} */ (new Set()),
    /** While keys are being pressed, the groups that stay on show, and until when. */
    held: /** @type {{groups?: Group[], until: Promise<unknown>} | null} */ (null),
    /** The image that has the keyboard, and the one from which Shift selects. */
    cursor: "",
    anchor: "",
    estimates: /** @type {{images: number, accuracy: number}[]} */ ([]),
  },
  quality: {
    suspectsShown: 3,
    /** Where the slider was moved to, until the model's precision changes. */
    precision: /** @type {number | null} */ (null),
  },
  history: { shown: 30 },
  export: { label: "", preparing: /** @type {Set<string>} */ (new Set()) },
};

export function isWritable() {
  return !state.status.read_only;
}

export function isBusy() {
  return state.queue.length > 0;
}

export function keepsThumbnails() {
  return Boolean(state.info.settings?.["classifier.thumbnails"]);
}

/** @returns {Box | null} Fractions, or whole pixels. */
export function modelCrop() {
  return state.info.crop ?? state.info.settings?.["data.crop"] ?? null;
}

/** @param {string} name */
export function findClass(name) {
  return state.classes.find((each) => each.name === name);
}

/** The classes that the model can answer with. An old export does not count its images. */
export function taughtClasses() {
  return state.classes.filter((each) => each.images !== 0);
}

export function imageCount() {
  return state.classes.reduce((total, each) => total + each.images, 0);
}

export function canEstimate() {
  return state.status.editable && state.classes.filter((each) => each.images > 1).length > 1;
}

/** The cards that a new model starts with. They become classes when they are named or taught. */
export function starterClasses() {
  if (!isWritable()) return [];
  const names = state.status.inspect ? ["Product 1"] : ["Class 1", "Class 2"];
  const taken = new Set(state.classes.map((each) => placeOf(each.name)));
  return names
    .filter((name) => !findClass(name) && !taken.has(placeOf(name)))
    .slice(0, Math.max(0, names.length - state.classes.length));
}

/** @type {Map<string, number>} */
const STARTERS = new Map(Object.entries({ "Class 1": 0, "Class 2": 1, "Product 1": 0 }));

/** @param {string} name */
export function knownPlace(name) {
  return state.places.get(name) ?? STARTERS.get(name);
}

/** @param {string} name */
export function placeOf(name) {
  return knownPlace(name) ?? -1;
}

/** The classes that have a key on Review, which is one more than their place. */
export function numberedClasses() {
  return state.classes.filter(({ name }) => placeOf(name) < 9);
}

/**
 * The golden angle keeps neighbours apart.
 * @param {string} name
 */
export function colourOf(name) {
  if (placeOf(name) < 0) return "var(--edge)";
  return `oklch(0.66 0.15 ${(250 + 137.5 * placeOf(name)) % 360})`;
}
