// Making a change, saying what happened, and offering to take it back.

import { progressToast, toast } from "../parts/toast.js";
import { get, request } from "./api.js";
import { counted } from "./format.js";
import { model, sync } from "./store.js";
import { asTar } from "./tar.js";

const undoable = [];

/** Returns the server's answer, or undefined after showing why it refused. */
export async function change(method, path, body) {
  return announce(showIfSlow(request(method, path, { body })), (answer) => ({ text: answer.description }));
}

function showIfSlow(pending) {
  let progress;
  const timer = setTimeout(() => (progress = progressToast("Saving")), 300);
  return pending.finally(() => {
    clearTimeout(timer);
    progress?.close();
  });
}

export async function undo(number) {
  if (undoable.includes(number)) undoable.splice(undoable.indexOf(number), 1);
  const undone = showIfSlow(request("POST", `changes/${number}/undo`));
  await announce(undone, (answer) => ({ text: `Undone: ${answer.description}`, final: true }));
}

export function undoLatest() {
  if (undoable.length) undo(undoable.at(-1));
}

/** `files` are `{file, path}`. Without a label, their folders are the classes. */
export async function teach(files, query) {
  const { limits } = model.status;
  const bytes = files.reduce((sum, { file }) => sum + file.size + 1024, 0);
  if (bytes > limits.archive_bytes) {
    return toast(`One lesson takes up to ${limits.archive_bytes / 2 ** 30} GiB. Teach these in parts.`, { bad: true });
  }
  let body;
  if (isArchive(files[0].path)) {
    body = new Blob([files[0].file], { type: /\.zip$/i.test(files[0].path) ? "application/zip" : "application/x-tar" });
  } else if (query.label === undefined || files.length > limits.images || bytes > limits.image_bytes) {
    body = asTar(files);
  } else {
    body = new FormData();
    for (const { file, path } of files) body.append("files", file, path);
  }
  return lesson("learn", body, { strict: false, ...query }, query.label);
}

export function isArchive(path) {
  return /\.(zip|tar)$/i.test(path);
}

export async function lesson(path, body, query, label) {
  const progress = progressToast(label === undefined ? "Learning" : `Learning “${label}”`);
  const timer = setInterval(async () => progress.show((await get("status").catch(() => ({}))).progress), 400);
  const learned = request("POST", path, { body, query }).finally(() => {
    clearInterval(timer);
    progress.close();
  });
  return announce(learned, (answer) => describe(answer, label));
}

function describe({ added, repeated, skipped, new_classes: fresh, warnings }, label) {
  const parts = [`Taught ${counted(added, "image")}${label === undefined ? "" : ` as “${label}”`}`];
  if (label === undefined && fresh.length) parts.push(`added ${counted(fresh.length, "class")}`);
  if (repeated) parts.push(`already had ${repeated.toLocaleString("en")}`);
  if (skipped.length) parts.push(`skipped ${skipped.length.toLocaleString("en")}`);
  return { text: parts.join(", "), details: warnings };
}

async function announce(pending, toMessage) {
  let answer;
  try {
    answer = await pending;
  } catch (error) {
    toast(error.message, { bad: true });
  }
  await sync();
  if (!answer) return undefined;
  const { text, details, final } = toMessage(answer);
  const canUndo = answer.change && !final;
  if (canUndo) undoable.push(answer.change);
  toast(text, { details, onUndo: canUndo ? () => undo(answer.change) : undefined });
  return answer;
}
