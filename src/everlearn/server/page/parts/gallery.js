// All the images of one class, to remove or to move.

import { get, loader } from "../lib/api.js";
import { change } from "../lib/changes.js";
import { button, fill, h, note, setText } from "../lib/dom.js";
import { counted, fileName } from "../lib/format.js";
import { model, onChange } from "../lib/store.js";
import { chooseClass, openDialog } from "./dialog.js";
import { selectable, thumbnail } from "./thumbnail.js";
import { toast } from "./toast.js";

const PAGE = 120;
let refresh = null;

onChange(() => refresh?.());

export async function openGallery(label) {
  const chosen = new Set();
  const grid = h("div", { class: "tiles" });
  const count = h("span", { class: "muted grow" });
  const more = button("Show more", () => addPage().then(render, fail));
  const all = button("Select all", selectAll, { kind: "quiet" });
  const actions = [button("Move to…", move), button("Remove", remove, { glyph: "remove", kind: "danger" })];
  let samples = [];
  let total = 0;

  async function addPage(before = samples) {
    const query = { label, offset: before.length, limit: PAGE };
    const page = model.has(label) ? await get("images", query) : { total: 0, images: [] };
    [samples, total] = [[...before, ...page.images], page.total];
  }

  const reload = loader(async () => {
    const wanted = samples.length;
    await addPage([]);
    while (samples.length < Math.min(wanted, total)) await addPage();
    for (const id of chosen) if (!samples.some((sample) => sample.id === id)) chosen.delete(id);
    render();
  });

  function tile(sample) {
    if (!model.writable) return thumbnail(sample);
    const onchange = (checked) => {
      chosen[checked ? "add" : "delete"](sample.id);
      renderTools();
    };
    const { id, path } = sample;
    return selectable(thumbnail(sample), { name: fileName(path), checked: chosen.has(id), onchange, key: id });
  }

  function render() {
    fill(grid, samples.map(tile), !total && note("This class has no images now."));
    more.hidden = samples.length >= total;
    renderTools();
  }

  function renderTools() {
    setText(count, chosen.size ? `${chosen.size} of ${total.toLocaleString("en")} selected` : counted(total, "image"));
    setText(all.lastChild, chosen.size ? "Select none" : samples.length < total ? "Select shown" : "Select all");
    for (const action of actions) action.disabled = !chosen.size;
  }

  function selectAll() {
    if (chosen.size) chosen.clear();
    else for (const sample of samples) chosen.add(sample.id);
    render();
  }

  async function move() {
    const to = await chooseClass(`Move ${counted(chosen.size, "image")} to`);
    if (to && to !== label) await change("POST", "relabel", { images: [...chosen], to, label });
  }

  function remove() {
    change("POST", "forget", { images: [...chosen], label });
  }

  function fail(error) {
    toast(error.message, { bad: true });
  }

  refresh = () => reload(model.status.revision).catch(fail);
  await refresh();
  const content = [h("div", { class: "scroll" }, grid, more), h("footer", {}, count, model.writable && [all, actions])];
  await openDialog(label, () => content, "wide");
  refresh = null;
}
