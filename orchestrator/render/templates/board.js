const AT_FIRST = 50, FLIPPED = { ascending: "descending", descending: "ascending" };

for (const ranking of document.querySelectorAll(".ranking")) {
  const one = (selector) => ranking.querySelector(selector);
  const all = (selector) => [...ranking.querySelectorAll(selector)];
  const body = one("tbody"), byRank = [...body.rows], more = one(".more"), dots = all("svg [data-row]");
  const texts = new Map(byRank.map((row) => [row, row.cells[1].textContent.toLowerCase()]));
  let most = AT_FIRST;

  const filter = () => {
    const words = one("[type=search]").value.toLowerCase().split(/\s+/);
    const needs = all("details :checked[type=checkbox]").map((box) => box.name);
    const chosen = all("select").filter((select) => select.value), shown = new Set();
    for (const row of [...body.rows]) {
      row.hidden = !(words.every((word) => texts.get(row).includes(word))
        && needs.every((need) => need in row.dataset)
        && chosen.every((select) => row.dataset[select.name] === select.value));
      if (!row.hidden) shown.add(row.dataset.row);
      row.classList.toggle("beyond", shown.size > most);
    }
    const ends = (end) => all("tr:not([hidden], .beyond) .bar").map((bar) => bar.style.getPropertyValue(end));
    const least = Math.min(100, ...ends("--from")), span = Math.max(least, ...ends("--to")) - least;
    body.style.cssText = span ? `--least: ${least}; --span: ${span}` : "";
    for (const dot of dots) dot.classList.toggle("faint", !shown.has(dot.dataset.row));
    const count = needs.length + chosen.length;
    one(".filters summary span").textContent = count ? ` (${count})` : "";
    one("output").value = `${shown.size.toLocaleString("en")} of ${byRank.length.toLocaleString("en")}`;
    one(".none").hidden = shown.size > 0;
    more.hidden = shown.size <= most;
    more.firstElementChild.textContent = shown.size.toLocaleString("en");
  };

  const sort = (header) => {
    const order = FLIPPED[header.getAttribute("aria-sort")] ?? header.dataset.first;
    one("[aria-sort]").removeAttribute("aria-sort");
    header.setAttribute("aria-sort", order);
    const at = header.cellIndex, sign = order === "ascending" ? 1 : -1;
    const compare = "words" in header.dataset ? new Intl.Collator("en", { numeric: true }).compare : (a, b) => a - b;
    const keyed = byRank.map((row) => [row.cells[at].dataset.key, row]);
    // A row without the figure goes last in either order.
    keyed.sort(([a], [b]) => (a === "") - (b === "") || sign * compare(a, b));
    body.append(...keyed.map(([, row]) => row));
    filter();
  };

  const showAll = () => { most = Infinity; filter(); };
  // A row's page links to its line, wherever that is.
  const showLinked = () => {
    const row = byRank.find((row) => `#${row.id}` === location.hash);
    if (row?.classList.contains("beyond")) { showAll(); row.scrollIntoView(); }
  };
  for (const button of all("th button")) button.addEventListener("click", () => sort(button.parentNode));
  more.addEventListener("click", () => {
    const next = one(".beyond:not([hidden]) a");
    showAll();
    next.focus({ preventScroll: true });
  });
  one(".filters").addEventListener("input", filter);
  const menu = one(".filters details");
  addEventListener("click", (event) => { menu.open &&= menu.contains(event.target); });
  addEventListener("keydown", (event) => { menu.open &&= event.key !== "Escape"; });
  addEventListener("hashchange", showLinked);
  // A browser restores the filters when the reader comes back from a row's page.
  addEventListener("pageshow", filter);
  filter();
  showLinked();
}
