// Adding, renaming and removing classes, and moving their images.

import { request } from "../lib/api.js";
import { afterDrawing } from "../lib/dom.js";
import { counted } from "../lib/format.js";
import { confirmed } from "../parts/dialogs.js";
import { findClass, placeOf, starterClasses, state } from "../state.js";
import { change, changeMessage, inTurn } from "./changes.js";
import { sync } from "./sync.js";

/** @param {string} name */
export function isOnPage(name) {
  return Boolean(findClass(name)) || starterClasses().includes(name);
}

/**
 * A class may be renamed or removed between being chosen and being used. Using its old name
 * would bring it back.
 * @param {string} name
 */
export async function presentName(name) {
  await sync();
  const present = isOnPage(name) ? name : state.renamed.get(name);
  if (present && isOnPage(present)) return present;
  throw new Error(`The class “${name}” was renamed or removed meanwhile.`);
}

export async function addClass() {
  const starters = starterClasses();
  const stem = state.status.inspect ? "Product" : "Class";
  let number = state.classes.length + starters.length + 1;
  while (isOnPage(`${stem} ${number}`)) number += 1;
  const name = `${stem} ${number}`;
  const added = await inTurn("add a class", async () => {
    for (const each of [...starters, name]) await request("POST", "classes", { name: each });
  });
  if (!added) return;
  state.teach.search = "";
  afterDrawing(() => {
    const input = /** @type {HTMLInputElement} */ (document.getElementById(nameFieldId(name)));
    input?.focus();
    input?.select();
  });
}

/** @param {string} name */
export function nameFieldId(name) {
  return `name-${placeOf(name)}`;
}

/**
 * Gives the class the name that was typed into its card.
 * @param {string} old
 */
export async function renameClass(old) {
  const typed = state.teach.typed.get(old);
  const wanted = typed?.normalize().trim();
  if (wanted && wanted !== old) {
    const join = Boolean(findClass(wanted));
    if (!join || (await wantsToJoin(old, wanted))) {
      await inTurn(`rename ${old}`, () => sendName(old, wanted, join));
    }
  }
  if (state.teach.typed.get(old) === typed) state.teach.typed.delete(old);
}

/**
 * @param {string} old
 * @param {string} wanted
 */
function wantsToJoin(old, wanted) {
  const text = `There is already a class “${wanted}”. Move the images of “${old}” into it?`;
  return confirmed("Join two classes?", text, "Join");
}

/**
 * @param {string} old
 * @param {string} wanted
 * @param {boolean} join
 */
async function sendName(old, wanted, join) {
  const isStarter = starterClasses().includes(old);
  if (!join) state.places.set(wanted, placeOf(old));
  state.renamed.set(old, wanted);
  if (!isStarter) return changeMessage(await request("POST", "rename", { old, new: wanted, join }));
  if (!join) await request("POST", "classes", { name: wanted });
}

/** @param {string} name */
export async function removeClass(name) {
  const images = findClass(name)?.images;
  const isEmpty = !images && !state.lessons.some((lesson) => lesson.label === name);
  const what = images ? `its ${counted(images, "image")}` : "its images";
  const text = `The model will forget ${what}. History can restore them for 30 days.`;
  if (isEmpty || (await confirmed(`Remove “${name}”?`, text, "Remove"))) {
    await inTurn(`remove ${name}`, async () => {
      const classes = [await presentName(name)];
      return changeMessage(await request("POST", "remove", { classes }));
    });
  }
}

/**
 * @param {string[]} images
 * @param {string} label
 * @param {string} chosen
 */
export function moveImages(images, label, chosen) {
  const existed = isOnPage(chosen);
  return inTurn(`move ${images}`, async () => {
    const to = existed ? await presentName(chosen) : chosen;
    return changeMessage(await request("POST", "relabel", { images, label, to }));
  });
}

/**
 * @param {string[]} images
 * @param {string} label
 */
export function removeImages(images, label) {
  return change("POST", "remove", { images, label });
}

export async function startInspecting() {
  const text =
    "You then teach good parts only, with one class for each product. The model names the " +
    "product, passes or fails the part, and shows where it differs from the good ones. " +
    "This model cannot be changed back.";
  if (await confirmed("Find defects with this model?", text, "Find defects")) {
    await change("POST", "inspect");
  }
}
