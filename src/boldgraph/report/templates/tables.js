"use strict";
// Sort a table when a heading is clicked, and add a text filter to tables of more than 8 rows.

const collator = new Intl.Collator("en", { numeric: true });

function sortRows(table, heading) {
  const sign = heading.ariaSort === "ascending" ? -1 : 1;
  for (const other of heading.parentNode.cells) other.ariaSort = null;
  heading.ariaSort = sign > 0 ? "ascending" : "descending";
  const cells = Array.from(table.tBodies[0].rows, (row) => row.cells[heading.cellIndex]);
  cells.sort((a, b) => {
    if (!a.textContent || !b.textContent) return !a.textContent - !b.textContent; // empty cells stay last
    const numeric = a.dataset.value && b.dataset.value;
    return sign * (numeric ? a.dataset.value - b.dataset.value : collator.compare(a.textContent, b.textContent));
  });
  table.tBodies[0].replaceChildren(...cells.map((cell) => cell.parentNode));
}

function filterRows(table, query) {
  const words = query.toLowerCase().split(/\s+/);
  for (const row of table.tBodies[0].rows) {
    const text = Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase();
    row.hidden = !words.every((word) => text.includes(word));
  }
}

for (const table of document.querySelectorAll("table")) {
  for (const heading of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.append(...heading.childNodes);
    heading.append(button);
    heading.addEventListener("click", () => sortRows(table, heading));
  }
  if (table.tBodies[0].rows.length > 8) {
    const filterInput = Object.assign(document.createElement("input"), { type: "search", placeholder: "Filter" });
    filterInput.ariaLabel = "Filter the rows";
    filterInput.addEventListener("input", () => filterRows(table, filterInput.value));
    table.closest(".table").querySelector("h3").after(filterInput);
  }
}
