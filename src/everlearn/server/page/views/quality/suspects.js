// The taught images whose labels are most in doubt.

import { inTurn } from "../../actions/changes.js";
import { moveImages, removeImages } from "../../actions/classes.js";
import { fetched } from "../../actions/loading.js";
import { request } from "../../lib/api.js";
import { h } from "../../lib/dom.js";
import { fileName, percent } from "../../lib/format.js";
import { chooseClass } from "../../parts/choices.js";
import { button, grow, iconButton, missing, note, panel, row } from "../../parts/controls.js";
import { enlargeable, pair } from "../../parts/pictures.js";
import { isBusy, isWritable, state } from "../../state.js";

export const MOST_SUSPECTS = 1000;
const LIKELY_WRONG = 0.5;
const PAGE = 30;

/** @returns {Loaded<Suspect[]>} */
export function audit() {
  return fetched(`audit?limit=${MOST_SUSPECTS}`);
}

/** @param {Suspect} suspect */
export function isLikelyWrong({ score, confirmed }) {
  return score > LIKELY_WRONG && !confirmed;
}

/**
 * @param {string} title
 * @param {Loaded<Suspect[]>} found
 */
export function suspectsPanel(title, found) {
  if (!found.value) return panel(title, missing(found));
  const open = found.value.filter((each) => !each.confirmed);
  const wrong = open.filter(isLikelyWrong).length;
  const suspectsShown = Math.max(state.quality.suspectsShown, Math.min(wrong, PAGE));
  const marked = found.value.filter((each) => each.confirmed);
  const showMore = () => {
    state.quality.suspectsShown = suspectsShown + PAGE;
  };
  const disabled = !found.fresh || isBusy();
  /** @param {Suspect[]} suspects */
  const list = (suspects) =>
    h(
      "ul",
      { class: "rows scroll suspects" },
      suspects.map((each) => suspectRow(each, disabled)),
    );
  const verdict = wrong
    ? "The most doubtful come first."
    : "None is more likely wrong than right. These are the closest calls.";
  return panel(
    title,
    note(verdict),
    list(open.slice(0, suspectsShown)),
    open.length > suspectsShown && row(button("Show more", showMore, { kind: "small" })),
    marked.length > 0 &&
      h("details", {}, h("summary", {}, `${marked.length} marked as right`), list(marked)),
  );
}

/**
 * @param {Suspect} suspect
 * @param {boolean} disabled
 */
function suspectRow(suspect, disabled) {
  const { id, label, suggested, path, score, confirmed } = suspect;
  const looksDefective = state.status.inspect && suggested === "defective";
  const link = score > LIKELY_WRONG ? "looks like" : "might be";
  const defect = score > LIKELY_WRONG ? "looks defective" : "is unusual, but passes";

  async function moveElsewhere() {
    const to = await chooseClass("Move this image to");
    if (to && to !== label) await moveImages([id], label, to);
  }

  const mark = () => {
    return inTurn(`confirm ${id}`, async () => {
      await request("POST", "audit/confirm", { images: [id], label, confirmed: !confirmed });
      return { text: confirmed ? "Took the mark back" : `Marked the label “${label}” as right` };
    });
  };
  const small = { kind: "small", disabled };
  const actions = confirmed
    ? button("Check it again", mark, small)
    : [
        button(looksDefective ? "It’s good" : "It’s right", mark, small),
        !looksDefective &&
          button(`Move to ${suggested}`, () => moveImages([id], label, suggested), small),
        iconButton("swap", "Move to another class", moveElsewhere, { disabled }),
        iconButton("remove", "Remove this image", () => removeImages([id], label), { disabled }),
      ];
  return h(
    "li",
    { key: `${id} ${label}` },
    enlargeable(suspect),
    grow(
      looksDefective ? pair(label, defect) : pair(label, link, suggested),
      note([fileName(path), `${percent(score)} doubt`].filter(Boolean).join(" · ")),
      isWritable() && h("div", { class: "actions" }, actions),
    ),
  );
}
