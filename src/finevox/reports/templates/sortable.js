// A click on a column's heading sorts by it, and a second click reverses the order.
const byName = new Intl.Collator("en", { numeric: true }).compare;
for (const heading of document.querySelectorAll(".sortable th")) {
  const table = heading.closest("table");
  const sort = () => {
    const sign = heading.ariaSort === "ascending" ? -1 : 1;
    for (const other of table.querySelectorAll("th")) other.ariaSort = null;
    heading.ariaSort = sign > 0 ? "ascending" : "descending";
    const text = (row) => row.cells[heading.cellIndex].textContent;
    const number = (row) => parseFloat(text(row).replaceAll(",", ""));
    const byNumber = (a, b) => isNaN(a) - isNaN(b) || sign * (a - b) || 0;
    const order = (a, b) => (heading.cellIndex ? byNumber(number(a), number(b)) : sign * byName(text(a), text(b)));
    table.tBodies[0].append(...[...table.tBodies[0].rows].sort(order));
  };
  heading.tabIndex = 0;
  heading.addEventListener("click", sort);
  heading.addEventListener("keydown", (event) => event.key === "Enter" && sort());
}
