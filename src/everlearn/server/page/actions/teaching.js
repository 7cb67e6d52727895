// Lessons. The page holds each one until the server has it, so a lost network loses no recording.

import { address, randomKey, request } from "../lib/api.js";
import { redraw } from "../lib/dom.js";
import { counted, listed, sum } from "../lib/format.js";
import { asTar } from "../lib/tar.js";
import { chooseClass, chooseFolders } from "../parts/choices.js";
import { state } from "../state.js";
import { inTurn } from "./changes.js";
import { isOnPage, presentName } from "./classes.js";
import { complain, inWords, lessonMessage } from "./messages.js";

const ARCHIVE = /\.(zip|tar)$/i;
const LIST_OF_LABELS = /\.(csv|tsv|jsonl?|parquet)$/i;

/**
 * @param {Upload[]} files
 * @param {Partial<Lesson>} options
 */
export function teach(files, options) {
  const limit = state.status.limits.archive_bytes;
  if (sizeOf(files) > limit) {
    complain(`One lesson takes up to ${limit / 2 ** 30} GiB. Teach these files in parts.`);
    return;
  }
  const existed = options.label !== undefined && isOnPage(options.label);
  const lesson = {
    key: randomKey(),
    files,
    existed,
    note: sourceOf(files),
    previews: [],
    ...options,
  };
  state.lessons.push(lesson);
  send(lesson);
}

/**
 * Files that were not given to one class. Folders and archives name their own classes.
 * @param {Upload[]} files
 */
export async function teachUnsorted(files) {
  const hasList = files.some(({ path }) => LIST_OF_LABELS.test(path) && !path.includes("/"));
  const loose = files.filter(({ path }) => !hasList && !path.includes("/") && !ARCHIVE.test(path));
  const sorted = files.filter(
    (each) => hasList || each.path.includes("/") || ARCHIVE.test(each.path),
  );
  if (sorted.length) await teachFolders(sorted);
  if (!loose.length) return;
  const label = await chooseClass(
    `Teach ${counted(loose.length, sorted.length ? "loose file" : "image")} as`,
  );
  if (label) teach(loose, { label });
}

/**
 * One folder with folders in it may be a set of classes, or one class that is sorted by year.
 * @param {Upload[]} files
 */
async function teachFolders(files) {
  const [top, ...others] = topNames(files);
  if (others.length) return teach(files, {});
  const whole = top.replace(ARCHIVE, "");
  /** @type {Counts} */
  let classes = {};
  const looked = await inTurn(`look into ${top}`, async () => {
    const mayHoldClasses = files.some(({ path }) => {
      return path.split("/").length > 2 || ARCHIVE.test(path) || LIST_OF_LABELS.test(path);
    });
    if (mayHoldClasses) ({ classes } = await upload(files, { dry_run: true }));
  });
  if (!looked) return;
  const names = Object.keys(classes);
  if (!names.length) return teach(files, { label: whole });
  // Without a label, the server leaves out what the folder sets apart, such as its test images.
  if (names.length === 1 && names[0] === whole) return teach(files, {});
  const choice = await chooseFolders(whole, classes);
  if (choice) teach(files, { label: choice === "whole" ? whole : undefined });
}

/** @param {Lesson} lesson */
function send(lesson) {
  lesson.problem = undefined;
  return inTurn(lesson.key, async () => {
    try {
      if (lesson.label && lesson.existed) lesson.label = await presentName(lesson.label);
      const { files, label, note, crop, key } = lesson;
      const learned = await upload(files, { label, note, crop }, key);
      return lessonMessage(learned, label);
    } catch (/** @type {any} */ error) {
      if (error.temporary === false) throw error;
      lesson.problem = inWords(error);
    }
  }).then(() => {
    if (!lesson.problem) discard(lesson);
  });
}

/** @param {Lesson} lesson */
export async function retry(lesson) {
  if (lesson.label && lesson.existed && !isOnPage(lesson.label)) {
    const label = await chooseClass(`Teach ${counted(lesson.files.length, "file")} as`);
    if (!label) return;
    Object.assign(lesson, { label, existed: isOnPage(label) });
  }
  await send(lesson);
}

export function sendHeldLessons() {
  for (const lesson of state.lessons) {
    if (lesson.problem) send(lesson);
  }
}

/** @param {Lesson} lesson */
export function discard(lesson) {
  state.lessons = state.lessons.filter((each) => each !== lesson);
  for (const preview of lesson.previews) URL.revokeObjectURL(preview);
  redraw();
}

/**
 * @param {Upload[]} files
 * @param {Query} query
 * @param {string} [key]
 */
async function upload(files, query, key) {
  const { limits } = state.status;
  const hasArchive = files.some(({ path }) => ARCHIVE.test(path));
  const fitsForm = files.length <= limits.images && sizeOf(files) <= limits.image_bytes;
  let body;
  let name;
  if (hasArchive && files.length === 1 && !files[0].path.includes("/")) {
    name = files[0].path;
    body = new Blob([files[0].file], {
      type: /\.zip$/i.test(name) ? "application/zip" : "application/x-tar",
    });
  } else if (query.label && fitsForm && !hasArchive) {
    body = new FormData();
    for (const { file, path } of files) body.append("files", file, path);
  } else {
    body = asTar(files);
  }
  try {
    return await request("POST", address("learn", { ...query, name, strict: false }), body, {
      key,
    });
  } catch (/** @type {any} */ error) {
    if (!error.names.length) error.names = topNames(files);
    throw error;
  }
}

/**
 * With room for each file's headers.
 * @param {Upload[]} files
 */
function sizeOf(files) {
  return sum(files.map(({ file }) => file.size + 2048));
}

/** @param {Upload[]} files */
function topNames(files) {
  return [...new Set(files.map(({ path }) => path.split("/")[0]))];
}

/** @param {Upload[]} files */
function sourceOf(files) {
  return listed(topNames(files), 1);
}
