for (const header of document.querySelectorAll(".board th")) {
  header.querySelector("button").addEventListener("click", () => {
    const table = header.closest("table"), body = table.tBodies[0];
    const flipped = { ascending: "descending", descending: "ascending" };
    const order = flipped[header.getAttribute("aria-sort")] ?? header.dataset.first;
    for (const other of table.tHead.rows[0].cells) other.removeAttribute("aria-sort");
    header.setAttribute("aria-sort", order);
    const key = (row) => row.cells[header.cellIndex].dataset.key;
    const compare = header.classList.contains("name") ? (a, b) => a.localeCompare(b) : (a, b) => a - b;
    const sign = order === "ascending" ? 1 : -1;
    // A row without the figure goes last in either order.
    body.append(...[...body.rows].sort(
      (a, b) => (key(a) === "") - (key(b) === "") || sign * compare(key(a), key(b))));
  });
}

for (const ranking of document.querySelectorAll(".ranking")) {
  const one = (selector) => ranking.querySelector(selector);
  const all = (selector) => [...ranking.querySelectorAll(selector)];
  const filter = () => {
    const words = one("[type=search]").value.toLowerCase().split(/\s+/), hardware = one("select").value;
    const needs = all("[type=checkbox]:checked").map((box) => box.name);
    const rows = all("tbody tr"), shown = new Set();
    for (const row of rows) {
      const text = row.querySelector(".name").textContent.toLowerCase();
      row.hidden = !(words.every((word) => text.includes(word))
        && needs.every((need) => need in row.dataset)
        && ["", row.dataset.hardware].includes(hardware));
      if (!row.hidden) shown.add(row.dataset.row);
    }
    for (const dot of all("circle")) dot.classList.toggle("faint", !shown.has(dot.dataset.row));
    one("output").value = `${shown.size} of ${rows.length}`;
  };
  one(".filters").addEventListener("input", filter);
  // A browser restores the filters when the reader comes back from a report.
  addEventListener("pageshow", filter);
}
