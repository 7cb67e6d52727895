// The cards of the Teach screen. They keep their places, so none moves under a held button.

import { h } from "../lib/dom.js";
import { model } from "../lib/store.js";
import { classCard } from "./class-card.js";

const STARTERS = ["Class 1", "Class 2"];

export function classList() {
  const element = h("ul", { class: "class-list" });
  const storageKey = `drafts of ${model.status.model}`;
  const stored = model.writable ? JSON.parse(localStorage.getItem(storageKey) ?? "[]") : [];
  const drafts = new Set(stored);
  const starters = new Set(); // offered to an empty model, and not worth keeping
  let cards = [];
  let renames = 0;
  let filter = "";

  const list = {
    element,
    update,
    has: (name) => cards.some((card) => card.name === name),
    add() {
      let number = cards.length + 1;
      while (list.has(`Class ${number}`)) number += 1;
      drafts.add(`Class ${number}`);
      update();
      cards.at(-1).element.scrollIntoView({ block: "center" });
      cards.at(-1).focus();
    },
    discard(card) {
      drafts.delete(card.name);
      starters.delete(card.name);
      update();
    },
    /** While the server renames, the class has two names here, and must not get two cards. */
    async rename(card, name, send) {
      renames += 1;
      if (await send()) {
        if (drafts.delete(card.name) || starters.delete(card.name)) drafts.add(name);
        card.name = name;
      }
      renames -= 1;
      update();
    },
    filter(text) {
      filter = text.trim().toLowerCase();
      update();
    },
  };

  function update() {
    if (renames) return;
    const taught = model.classes.map((each) => each.name);
    const cameFromElsewhere = taught.some((name) => !list.has(name));
    if (cameFromElsewhere) starters.clear();
    for (const name of taught) {
      drafts.delete(name);
      starters.delete(name);
    }
    if (!taught.length && !drafts.size && !starters.size && model.writable) STARTERS.forEach((name) => starters.add(name));
    localStorage.setItem(storageKey, JSON.stringify([...drafts]));
    const names = new Set([...taught, ...starters, ...drafts]);
    for (const card of cards) if (!names.has(card.name)) card.element.remove();
    cards = cards.filter((card) => names.has(card.name));
    for (const name of names) {
      if (list.has(name)) continue;
      cards.push(classCard(name, list));
      element.append(cards.at(-1).element);
    }
    for (const card of cards) {
      card.element.hidden = !card.name.toLowerCase().includes(filter) && !drafts.has(card.name);
      card.update();
    }
  }

  return list;
}
