// Above the groups: the inbox, and how the model has improved.

import { estimate, nextRound, sortInbox, waitingImages } from "../../actions/review.js";
import { h } from "../../lib/dom.js";
import { counted, percent, sum } from "../../lib/format.js";
import { accuracyText } from "../../parts/accuracy.js";
import {
  button,
  caution,
  grow,
  missing,
  note,
  panel,
  progressBar,
  row,
} from "../../parts/controls.js";
import { classChips } from "../../parts/pictures.js";
import { canEstimate, isWritable, state, taughtClasses } from "../../state.js";

/** @param {Inbox} inbox */
export function inboxPanel(inbox) {
  const { name, progress, problem, sorted } = inbox;
  const disabled = inbox.state !== "ready";
  const cannotSort = disabled || !taughtClasses().length;
  return panel(
    `Inbox “${name}”`,
    inbox.state === "ready" && !problem && note(advice(inbox)),
    inbox.state === "reading" && progressBar("Choosing the next images", progress),
    inbox.state === "sorting" && progressBar("Sorting", progress),
    problem && caution(problem),
    sorted && sortedView(sorted),
    isWritable() &&
      row(
        button("Choose again", nextRound, { kind: "small", disabled }),
        button("Sort the inbox…", () => sortInbox(inbox), {
          glyph: "folder",
          kind: "small",
          disabled: cannotSort,
        }),
      ),
  );
}

/** @param {Inbox} inbox */
function advice(inbox) {
  if (inbox.used_up && !waitingImages().some(({ source }) => source === "inbox")) {
    return "Every image is labelled or dismissed, or nearly the same as one that is labelled.";
  }
  return "Label these, and the next round follows. Stop when the answers are good enough.";
}

/** @param {NonNullable<Inbox["sorted"]>} sorted */
function sortedView({ folder, classes, unknown, left_out: leftOut, left_out_names: names }) {
  const more = leftOut > names.length ? ` and ${leftOut - names.length} more` : "";
  const images = counted(sum(Object.values(classes)) + unknown, "image");
  const rest = unknown ? `, ${unknown.toLocaleString("en")} of them as unknown` : "";
  return [
    h("p", {}, `Sorted ${images} into `, h("code", {}, folder), `${rest}.`),
    classChips(classes, 8),
    leftOut > 0 && caution(`${counted(leftOut, "file")} not copied: ${names.join(", ")}${more}.`),
  ];
}

export function progressPanel() {
  if (!canEstimate() || state.status.inspect) return null;
  const found = estimate();
  if (!found.value) return panel("Estimated accuracy", missing(found, "Measuring…"));
  const { estimates } = state.review;
  const [first] = estimates;
  const now = `From ${counted(found.value.images, "image")}.`;
  const before =
    estimates.length > 1 &&
    ` It was ${percent(first.accuracy / 100)} with ${first.images.toLocaleString("en")}.`;
  const figure = h(
    "strong",
    { class: "figure", "aria-busy": !found.fresh },
    accuracyText(found.value),
  );
  return panel(
    "Estimated accuracy",
    row(figure, grow(estimates.length > 1 && trend())),
    note(now, before),
  );
}

function trend() {
  const values = state.review.estimates.map((each) => each.accuracy);
  const lowest = Math.min(...values, 90);
  const points = values.map((value, index) => {
    return [4 + (152 * index) / (values.length - 1), 36 - (32 * (value - lowest)) / (100 - lowest)];
  });
  const [cx, cy] = points[points.length - 1];
  const props = {
    class: "chart trend",
    viewBox: "0 0 160 40",
    role: "img",
    "aria-label": "The estimate after each lesson",
  };
  return h(
    "svg",
    props,
    h("polyline", { points: points.join(" ") }),
    h("circle", { cx, cy, r: 4 }),
  );
}
