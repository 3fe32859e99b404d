"use strict";

// Adds sorting, filtering and unfolding to a page that is complete without them. Text is never parsed as markup.

const collator = new Intl.Collator("en", { numeric: true });

function sortKey(cell) {
  const value = cell.dataset.value ?? cell.textContent.trim();
  if (value.startsWith("?")) return null;
  return "value" in cell.dataset ? Number(value) : value;
}

function sortBy(table, heading) {
  const sign = heading.getAttribute("aria-sort") === "ascending" ? -1 : 1;
  for (const each of heading.parentElement.cells) each.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", sign > 0 ? "ascending" : "descending");
  const body = table.tBodies[0];
  const keyed = Array.from(body.rows, (row) => [sortKey(row.cells[heading.cellIndex]), row]);
  keyed.sort(([a], [b]) => {
    if (a === null || b === null) return (a === null) - (b === null); // unknown is last in both directions
    return sign * (typeof a === "number" ? a - b : collator.compare(a, b));
  });
  body.replaceChildren();
  for (const [, row] of keyed) body.append(row);
}

function addSorting(table) {
  for (const heading of table.tHead.rows[0].cells) {
    const button = document.createElement("button");
    button.type = "button";
    button.append(...heading.childNodes);
    button.addEventListener("click", () => sortBy(table, heading));
    heading.append(button);
  }
}

function addFilter(filter, table) {
  const input = filter.querySelector("input");
  const rows = Array.from(table.tBodies[0].rows, (row) => {
    return [Array.from(row.cells, (cell) => cell.textContent).join(" ").toLowerCase(), row];
  });
  input.addEventListener("input", () => {
    const query = input.value.trim();
    const words = query.toLowerCase().split(/\s+/);
    for (const [text, row] of rows) row.hidden = !words.every((word) => text.includes(word));
    const shown = rows.filter(([, row]) => !row.hidden).length;
    filter.querySelector("output").value = query ? `${shown} of ${rows.length} cards match "${query}"` : "";
  });
  filter.hidden = false;
}

function addUnfolding(button) {
  button.addEventListener("click", () => document.querySelectorAll(".fold, #further, #gaps details").forEach((each) => (each.open = true)));
  button.hidden = !document.querySelector(".fold");
  for (const link of document.querySelectorAll("a[href^='#']")) {
    link.addEventListener("click", () => (document.querySelector(link.hash).open = true));
  }
}

addUnfolding(document.querySelector("#unfold"));
document.querySelectorAll("table.sortable").forEach(addSorting);
const filter = document.querySelector("#inventory .filter");
if (filter) addFilter(filter, document.querySelector("#inventory table"));
