// Questions about which class some images belong to.

import { h } from "../lib/dom.js";
import { alphabetically, counted, sum } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { state } from "../state.js";
import { button, note } from "./controls.js";
import { openDialog } from "./dialogs.js";
import { classChips, className } from "./pictures.js";

const MOST_CHOICES = 100;

/**
 * Enter takes the marked choice, which is the best match. A new class comes last.
 * None is marked if the best only resembles the text: "ripe" may or may not mean "unripe".
 * @param {string} title
 * @returns {Promise<string | undefined>} The name of a class, which may be new.
 */
export function chooseClass(title) {
  let text = "";
  let marked = -1;
  return openDialog(title, (close) => {
    const typed = text.normalize().trim();
    const matches = matchingClasses(typed).slice(0, MOST_CHOICES);
    const choices = !typed || matches.includes(typed) ? matches : [...matches, typed];

    /** @param {KeyboardEvent} event */
    function onkeydown(event) {
      if (event.isComposing || !["ArrowDown", "ArrowUp", "Enter"].includes(event.key)) return;
      event.preventDefault();
      if (event.key === "ArrowDown") marked = Math.min(marked + 1, choices.length - 1);
      else if (event.key === "ArrowUp") marked = Math.max(marked - 1, 0);
      else if (choices[marked]) close(choices[marked]);
    }

    /** @type {(name: string, index: number) => Child} */
    const choice = (name, index) => {
      const props = {
        type: "button",
        "aria-current": index === marked,
        onclick: () => close(name),
        drawn:
          index === marked &&
          ((/** @type {Element} */ it) => it.scrollIntoView({ block: "nearest" })),
      };
      return h(
        "button",
        props,
        index < matches.length ? className(name) : [icon("plus"), `New class “${name}”`],
      );
    };

    const input = h("input", {
      type: "text",
      value: text,
      autofocus: true,
      autocomplete: "off",
      maxlength: state.status.limits.name_length,
      placeholder: "Find a class, or name a new one",
      "aria-label": "Class name",
      onkeydown,
      oninput(/** @type {FieldEvent} */ event) {
        text = event.target.value;
        const wanted = text.normalize().trim();
        const [best = wanted] = matchingClasses(wanted);
        marked = wanted && best.toLowerCase().startsWith(wanted.toLowerCase()) ? 0 : -1;
      },
    });
    let hint = "";
    if (!choices.length) hint = "Type a name for the first class.";
    else if (typed && marked < 0) hint = "A class has a similar name. Choose with ↓ and Enter.";
    return [input, h("div", { class: "choices" }, choices.map(choice), hint && note(hint))];
  });
}

/**
 * The name itself comes first, then those that start with it, then those that resemble it.
 * @param {string} typed
 */
function matchingClasses(typed) {
  const wanted = typed.toLowerCase();
  /** @param {string} name */
  const rank = (name) => {
    const lower = name.toLowerCase();
    return [name === typed, lower === wanted, lower.startsWith(wanted), true].indexOf(true);
  };
  return state.classes
    .map((each) => each.name)
    .filter((name) => name.toLowerCase().includes(wanted) || isTypo(wanted, name.toLowerCase()))
    .sort((a, b) => rank(a) - rank(b) || alphabetically(a, b));
}

/**
 * One letter is wrong, missing or extra, or two are swapped. Short names and numbers are meant.
 * @param {string} typed
 * @param {string} name
 */
function isTypo(typed, name) {
  let start = 0;
  while (start < typed.length && typed[start] === name[start]) start += 1;
  const [a, b] = [typed.slice(start), name.slice(start)];
  if (name.length < 4 || /^\d/.test(a) || /^\d/.test(b)) return false;
  const isSwap = a[0] === b[1] && a[1] === b[0] && a.slice(2) === b.slice(2);
  return isSwap || a.slice(1) === b.slice(1) || a.slice(1) === b || a === b.slice(1);
}

/**
 * @param {string} whole The name of a folder or an archive.
 * @param {Counts} classes What is in it.
 * @returns {Promise<"whole" | "parts" | undefined>}
 */
export function chooseFolders(whole, classes) {
  const found = counted(Object.keys(classes).length, "class");
  return openDialog(`What does “${whole}” hold?`, (close) => [
    h("p", {}, `Its folders make ${found}, with ${counted(sum(Object.values(classes)), "image")}:`),
    classChips(classes, 12),
    h(
      "footer",
      {},
      button(`Teach all as “${whole}”`, () => close("whole")),
      button(`Teach ${found}`, () => close("parts"), { kind: "primary", autofocus: true }),
    ),
  ]);
}
