import {
  chooseLabel,
  dismiss,
  idsOf,
  labelImages,
  reviewGroups,
  select,
  selectUpTo,
  selectedIds,
  showLatest,
  switchKeeping,
} from "../actions/review.js";
import { h } from "../lib/dom.js";
import { counted, fileName, percent } from "../lib/format.js";
import {
  button,
  caution,
  emptyState,
  heading,
  iconButton,
  linkButton,
  missing,
  note,
  teachLink,
  toggle,
} from "../parts/controls.js";
import { picture, selectable } from "../parts/pictures.js";
import { findClass, isBusy, isWritable, state, taughtClasses } from "../state.js";
import { enlargeKept, guessOf } from "./review/enlarged.js";
import { classButtons, keysLegend, showShortcuts } from "./review/keys.js";
import { inboxPanel, progressPanel } from "./review/panels.js";

export function reviewView() {
  const { review, inbox } = state.status;
  const found = reviewGroups();
  const groups = found.value ?? [];
  const selected = new Set(selectedIds());
  const ids = groups.flatMap((group) => idsOf(group.images));
  const cursor = ids.includes(state.review.cursor) ? state.review.cursor : ids[0];
  // A group's answer is accepted only while it is the present model's.
  const isSettled = found.fresh && !isBusy();
  const hasNews = review.latest !== state.review.shown.latest;
  return h(
    "div",
    { class: "view" },
    heading(
      "Review",
      purpose(),
      hasNews && button("Show the latest", showLatest, { glyph: "history" }),
      isWritable() &&
        ids.length > 0 && [
          button("Shortcuts", showShortcuts, { kind: "quiet keyboard-only" }),
          button("Select all", () => select(ids, true)),
        ],
    ),
    review.problem && caution(review.problem),
    h("div", { class: "overview" }, inbox && inboxPanel(inbox), progressPanel()),
    !found.value && missing(found),
    found.fresh && !groups.length && !isBusy() && nothing(),
    h(
      "div",
      { class: "groups" },
      groups.map((group) => groupPanel(group, selected, cursor, isSettled)),
    ),
    policy(),
  );
}

/** What can be done with the selected images, whichever groups they are in. */
export function selectionBar() {
  const ids = selectedIds();
  if (!ids.length) return keysLegend();
  return h(
    "div",
    { class: "selection", role: "toolbar", "aria-label": "Selected images" },
    h("strong", {}, `${ids.length} selected`),
    classButtons((label) => labelImages(ids, label)),
    button("Label as…", () => chooseLabel(ids), { kind: "primary" }),
    button("Dismiss", () => dismiss(ids)),
    iconButton("close", "Select none", () => state.review.selected.clear()),
  );
}

/**
 * @param {Group} group
 * @param {Set<string>} selected
 * @param {string} cursor
 * @param {boolean} isSettled
 */
function groupPanel(group, selected, cursor, isSettled) {
  const ids = idsOf(group.images);
  const chosen = ids.filter((id) => selected.has(id)).length;
  const suggested = group.suggested && findClass(group.suggested) ? group.suggested : null;
  const all = h("input", {
    type: "checkbox",
    checked: chosen === ids.length,
    indeterminate: chosen > 0 && chosen < ids.length,
    "aria-label": "Select the whole group",
    onclick: () => select(ids, chosen < ids.length),
  });
  const count = chosen ? `${chosen} of ${ids.length} selected` : counted(ids.length, "image");
  const disabled = !isSettled;
  const accept = group.kind === "defective" ? `Pass as “${suggested}”` : `Yes, “${suggested}”`;
  // The guess for a group that the model is unsure of is often a class that it has not met.
  const acceptKind = group.kind === "known" ? "primary" : "";
  const actions = [
    button("Dismiss", () => dismiss(ids), { kind: "quiet", disabled }),
    button("Label as…", () => chooseLabel(ids), { disabled }),
    suggested && button(accept, () => labelImages(ids, suggested), { kind: acceptKind, disabled }),
  ];
  const title = titleOf(group.kind, suggested);
  return h(
    "section",
    {
      key: ids[0],
      class: `panel group ${group.kind}`,
      "aria-label": title,
      "data-large": ids.length > 8,
    },
    h(
      "header",
      {},
      isWritable() && all,
      h("h2", {}, title),
      h("span", { class: "muted small" }, count),
    ),
    h(
      "div",
      { class: "tiles" },
      group.images.map((image) => tile(image, selected, cursor)),
    ),
    // With a selection, these would leave it open which images they act on.
    isWritable() && h("footer", { class: "row", inert: selected.size > 0 }, actions),
  );
}

/**
 * @param {Kept["kind"]} kind
 * @param {string | null} suggested
 */
function titleOf(kind, suggested) {
  if (kind === "defective") return "Rejected";
  if (!suggested) return kind === "unknown" && taughtClasses().length ? "Unknown" : "Look-alikes";
  if (kind === "known") return `Now known as “${suggested}”`;
  return kind === "unsure" ? `Perhaps “${suggested}”` : `An unusual “${suggested}”?`;
}

/**
 * @param {Kept} image
 * @param {Set<string>} selected
 * @param {string} cursor
 */
function tile(image, selected, cursor) {
  const { id, name } = image;
  return selectable(picture(`review/${id}/thumbnail`, name), {
    key: id,
    id: `kept-${id}`,
    name: fileName(name),
    checked: selected.has(id),
    disabled: !isWritable(),
    tabindex: id === cursor ? 0 : -1,
    caption: h("p", { class: "caption" }, guessOf(image)),
    onEnlarge: () => enlargeKept(id),
    onfocus() {
      state.review.cursor = id;
    },
    onclick(/** @type {MouseEvent} */ event) {
      if (event.shiftKey) selectUpTo(id);
      else select([id], !selected.has(id));
      state.review.anchor = id;
    },
  });
}

function purpose() {
  const { inspect, inbox } = state.status;
  if (inspect) return "Parts that were rejected. Label only good ones: parts like them then pass.";
  if (inbox) return "The inbox’s most useful images, and those that the model was unsure of.";
  return "Images that the model did not know, or was unsure of.";
}

function nothing() {
  const { review, inbox } = state.status;
  if (inbox?.state === "reading") return null;
  if (!review.keeping && !inbox) {
    const how = review.capacity
      ? "Switch keeping on below"
      : "It was started that way. Start it with its usual settings";
    return emptyState(
      "review",
      "The server keeps no images",
      `${how} to collect the ones that the model is unsure of.`,
    );
  }
  const text =
    "When this page, a camera or a program asks about an image and the model is unsure, it waits here for a label.";
  const next = taughtClasses().length ? linkButton("Try the model", "#try") : teachLink();
  return emptyState("review", "Nothing to review", text, next);
}

function policy() {
  const { keeping, capacity, unsure_below: unsure } = state.status.review;
  if (!capacity) return null;
  const text = `The server keeps up to ${counted(capacity, "image")} that were unknown, unusual or below ${percent(unsure)} confidence, in a file beside the model.`;
  return h(
    "footer",
    {},
    isWritable() && toggle("Keep images for review", keeping, switchKeeping),
    keeping && note(text),
  );
}
