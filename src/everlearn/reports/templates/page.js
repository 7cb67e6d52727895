"use strict";

// A click on a heading sorts best first, and a second one reverses. Missing values stay last.
for (const heading of document.querySelectorAll(".sortable thead th")) {
  heading.addEventListener("click", () => {
    const now = heading.getAttribute("aria-sort");
    const order = now ? (now === "ascending" ? "descending" : "ascending") : heading.dataset.first;
    for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
    heading.setAttribute("aria-sort", order);
    const body = heading.closest("table").tBodies[0];
    const value = (row) => row.cells[heading.cellIndex].dataset.value;
    const rows = [...body.rows].sort((first, second) => {
      const [a, b] = [value(first), value(second)];
      if (a === undefined || b === undefined) return (a === undefined) - (b === undefined);
      const rising = heading.cellIndex ? a - b : a.localeCompare(b, "en", { numeric: true });
      return order === "ascending" ? rising : -rising;
    });
    body.append(...rows);
  });
}

// Pointing at a name or a mark picks its row out in every plot, and a click keeps it so.
for (const section of document.querySelectorAll("section")) {
  const parts = section.querySelectorAll("[data-row]");
  const kept = new Set();
  const names = new Map();
  const rowAt = (event) => event.target.closest(".legend [data-row], svg [data-row]")?.dataset.row;
  const show = (pointed) => {
    section.classList.toggle("picking", kept.size > 0 || pointed !== undefined);
    for (const part of parts) {
      const row = part.dataset.row;
      part.classList.toggle("picked", kept.has(row) || row === pointed);
      if (part.matches("button")) part.setAttribute("aria-pressed", kept.has(row));
    }
  };
  section.addEventListener("pointerover", (event) => {
    if (event.pointerType === "mouse") show(rowAt(event));
  });
  section.addEventListener("pointerleave", () => show());
  section.addEventListener("click", (event) => {
    const row = rowAt(event);
    if (row === undefined) return;
    if (!kept.delete(row)) kept.add(row);
    show();
  });
  for (const part of parts) {
    if (part.matches("button")) names.set(part.dataset.row, part.lastChild.textContent);
    if (!part.matches("g")) continue;
    const tip = document.createElementNS(part.namespaceURI, "title");
    tip.textContent = names.get(part.dataset.row);
    part.prepend(tip);
  }
}
