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
