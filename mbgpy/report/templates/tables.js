"use strict";
const MORE = 500; // rows that a click adds; laying out thousands at once would stall a phone
const collator = new Intl.Collator(undefined, { numeric: true });
const plain = (text) => text.normalize("NFD").replace(/\p{M}/gu, "").toLowerCase();

function firstNumber(text) {
  const number = parseFloat(text.replace("−", "-").replace(/[,<>]/g, ""));
  return number + (text[0] === ">" ? 0.5 : text[0] === "<" ? -0.5 : 0);
}

for (const box of document.querySelectorAll(".table")) {
  const body = box.querySelector("tbody");
  const original = [...body.rows];
  const search = Object.assign(document.createElement("input"), { type: "search", placeholder: "Find by name" });
  const more = document.createElement("button");
  const count = Object.assign(document.createElement("span"), { className: "soft", role: "status" });
  let rows = original;
  let limit = Number(box.dataset.shown);

  function show() {
    const wanted = plain(search.value.trim());
    let found = 0;
    for (const row of rows) {
      const matches = !wanted || plain(row.cells[0].textContent).includes(wanted);
      const hidden = !matches || ++found > limit;
      if (row.hidden !== hidden) row.hidden = hidden;
    }
    more.hidden = found <= limit;
    more.textContent = found > limit + MORE ? "Show more" : "Show all";
    count.textContent = `${Math.min(found, limit).toLocaleString("en")} of ${rows.length.toLocaleString("en")} shown`;
  }

  function sortBy(heading) {
    const isText = heading.classList.contains("text");
    const descends = heading.ariaSort ? heading.ariaSort === "ascending" : !isText;
    const sign = descends ? -1 : 1;
    const keyed = original.map((row) => {
      const text = row.cells[heading.cellIndex].textContent.trim();
      return { row, key: isText ? text : firstNumber(text) };
    });
    // Rows without a number come last either way.
    keyed.sort((a, b) =>
      isText ? sign * collator.compare(a.key, b.key) : isNaN(a.key) - isNaN(b.key) || sign * (a.key - b.key) || 0,
    );
    for (const other of heading.parentNode.cells) other.ariaSort = null;
    heading.ariaSort = descends ? "descending" : "ascending";
    rows = keyed.map((each) => each.row);
    body.replaceChildren();
    show();
    for (const row of rows) body.append(row);
  }

  for (const heading of box.querySelectorAll("thead th")) heading.addEventListener("click", () => sortBy(heading));
  if (rows.length > limit) {
    search.ariaLabel = search.placeholder;
    search.addEventListener("input", show);
    more.addEventListener("click", () => {
      limit += MORE;
      show();
    });
    box.prepend(search);
    box.append(more, count);
    show();
  }
}
