// Draws each .sortable element from the columns in its JSON, one page of rows at a time.
const PAGE_SIZE = 15;
const collator = new Intl.Collator(undefined, { numeric: true });

function formatCell(column, index) {
  const value = column.values[index];
  if (value === null || column.unit === "text") return value ?? "";
  const format = (number) => number.toFixed(column.digits);
  const text = { percent: `${format(value)}%`, dollars: `$${format(value)}` }[column.unit] ?? format(value);
  return column.low ? `${text} (${format(column.low[index])}–${format(column.high[index])})` : text;
}

function compareRows(column, direction) {
  const compare = column.unit === "text" ? collator.compare : (a, b) => a - b;
  return (first, second) => {
    const [a, b] = [column.values[first], column.values[second]];
    return a === null || b === null ? (a === null) - (b === null) : direction * compare(a, b);
  };
}

for (const root of document.querySelectorAll(".sortable")) {
  const find = (selector) => root.querySelector(selector);
  const columns = JSON.parse(find("script").textContent);
  const order = [...columns[0].values.keys()];
  const textColumns = columns.filter((column) => column.unit === "text");
  const texts = order.map((index) => textColumns.map((each) => each.values[index]).join("\n").toLowerCase());
  let page = 0;

  const draw = (nextPage) => {
    const query = find("input").value.trim().toLowerCase();
    const matches = order.filter((index) => texts[index].includes(query));
    const start = (page = nextPage) * PAGE_SIZE;
    const shown = matches.slice(start, start + PAGE_SIZE);
    find("tbody").replaceChildren();
    for (const index of shown) {
      const row = find("tbody").insertRow();
      for (const column of columns) {
        const text = formatCell(column, index);
        const wrapping = column.unit !== "text" || text.length < 17 ? "short" : "long";
        Object.assign(row.insertCell(), { textContent: text, className: `${column.unit} ${wrapping}` });
      }
    }
    const total = matches.length.toLocaleString("en");
    find("output").value = shown.length ? `${start + 1}–${start + shown.length} of ${total}` : "No match";
    find(".previous").disabled = page === 0;
    find(".next").disabled = start + PAGE_SIZE >= matches.length;
  };

  const headers = root.querySelectorAll("th");
  headers.forEach((header, position) => {
    header.querySelector("button").addEventListener("click", () => {
      const column = columns[position];
      const isAscending = header.ariaSort ? header.ariaSort === "descending" : column.unit === "text";
      for (const each of headers) each.ariaSort = null;
      header.ariaSort = isAscending ? "ascending" : "descending";
      order.sort(compareRows(column, isAscending ? 1 : -1));
      draw(0);
    });
  });
  find("input").addEventListener("input", () => draw(0));
  find(".previous").addEventListener("click", () => draw(page - 1));
  find(".next").addEventListener("click", () => draw(page + 1));
  find("nav").hidden = order.length <= PAGE_SIZE;
  draw(0);
}
