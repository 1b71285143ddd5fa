"use strict";
// Names come from users' files. They reach the page only as text nodes, never as markup.

const data = JSON.parse(document.getElementById("data").textContent);
const MARKS = { to_nothing: "✕", to_cpu: "▼", moved: "→", options: "≈" };
const HUES = [210, 130, 38, 280, 175, 330, 70, 245, 15, 305];
const CELLS_AT_ONCE = 6000;

const byId = (id) => document.getElementById(id);
const text = (index) => data.texts[index];
const number = (value) => value.toLocaleString("en-US");
const hosts = (count) => `${number(count)} host${count === 1 ? "" : "s"}`;

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function mark(impact) {
  const element = make("span", "mark", MARKS[impact] ?? "");
  element.ariaHidden = "true";
  return impact ? element : "";
}

const rows = data.rows.map((row) => ({
  ...row,
  cells: row.cells.map((cell) =>
    cell.map(([impact, count, words, details, rankings]) => {
      const [to, note, was, condition, title, source] = words.map(text);
      return { impact, count, to, note, was, condition, title, source, rankings, details: details.map(text) };
    }),
  ),
}));

// The CPU stays grey, so that a drop to it shows as a loss of colour.
const eps = [...new Set(rows.flatMap((row) => row.cells.flat().map((each) => each.to)))]
  .filter((ep) => ep && ep !== "CPU")
  .sort();

function cellButton(row, column) {
  const cases = row.cells[column];
  const [worst] = cases;
  const alike = cases
    .filter((each) => ["impact", "to", "note", "was", "condition"].every((key) => each[key] === worst[key]))
    .reduce((sum, each) => sum + each.count, 0);
  const notes = [];
  if (worst.was) notes.push(`was ${worst.was}`);
  if (worst.condition) notes.push(worst.condition);
  if (alike < row.hosts) notes.push(`${number(alike)} of ${number(row.hosts)}`);
  const button = make("button", worst.impact, mark(worst.impact), worst.to || "nothing");
  button.append(make("small", "", worst.note), make("small", "", notes.join(", ")));
  button.classList.toggle("nowhere", !worst.to);
  if (eps.includes(worst.to)) {
    button.style.setProperty("--hue", HUES[eps.indexOf(worst.to) % HUES.length]);
    button.style.setProperty("--colour", "60%");
  }
  button.tabIndex = -1;
  button.ariaLabel = `${data.models[column]} on ${row.name}: ${worst.title}`;
  button.onclick = () => explain(row, column);
  return button;
}

function explain(row, column) {
  byId("explanation-title").textContent = `${data.models[column]} on ${row.name}`;
  byId("cases").replaceChildren(...row.cells[column].map(explanation));
  byId("explanation").showModal();
}

function explanation({ impact, title, details, source, rankings }) {
  const section = make("section", impact, make("h3", "", mark(impact), title));
  section.append(...details.map((line) => make("p", "quiet", line)));
  rankings.forEach((lines, side) => {
    const block = make("pre", "", lines.map(text).join("\n"));
    block.tabIndex = 0;
    section.append(make("h4", "", `${rankings.length > 1 ? ["Before", "After"][side] : "Ranking"}, from ${source}`), block);
  });
  if (!rankings.length) {
    const advice = `The page has no room for this ranking. To see it, run ortpolicy decide with the inventory from ${source}`;
    section.append(make("p", "quiet", advice));
  }
  return section;
}

function matches(...texts) {
  const haystack = texts.join("\n").toLowerCase();
  return byId("filter").value.toLowerCase().split(/\s+/).every((word) => haystack.includes(word));
}

function wanted(row, column) {
  return row.cells[column].some(
    (each) =>
      (each.impact || !byId("only-changes").checked) &&
      matches(row.name, data.models[column], each.was, each.note, each.title, ...each.details),
  );
}

function header(scope, ...children) {
  return Object.assign(make("th", "", ...children), { scope });
}

function drawGrid(pages) {
  const kept = new Map(rows.map((row) => [row, data.models.map((_, column) => wanted(row, column))]));
  const found = rows.filter((row) => kept.get(row).includes(true));
  const columns = data.columns.filter((column) => found.some((row) => kept.get(row)[column]));
  const drawn = found.slice(0, pages * Math.ceil(CELLS_AT_ONCE / columns.length));
  const body = drawn.map((row) => {
    const cells = columns.map((column) => {
      if (!row.cells[column].length) return make("td", ""); // no program here asked for it
      const button = cellButton(row, column);
      button.classList.toggle("faded", !kept.get(row)[column]);
      return make("td", "", button);
    });
    return make("tr", "", header("row", row.name, make("small", "", hosts(row.hosts))), ...cells);
  });
  const head = make("tr", "", header("col", "Hardware"), ...columns.map((c) => header("col", data.models[c])));
  byId("grid").replaceChildren(make("thead", "", head), make("tbody", "", ...body));
  byId("grid").hidden = !found.length;
  byId("grid").querySelector("button")?.setAttribute("tabindex", "0");
  byId("shown").textContent = found.length
    ? `${drawn.length} of ${rows.length} kinds of hardware, ${columns.length} of ${data.models.length} models`
    : "Nothing matches.";
  byId("more").hidden = drawn.length === found.length;
  byId("more").onclick = () => drawGrid(pages + 1);
}

function draw() {
  drawGrid(1);
  const changes = (data.changes ?? []).filter(([, title, details, models]) => matches(title, ...details, ...models));
  byId("changes-title").hidden = !changes.length;
  byId("changes").replaceChildren(
    ...changes.map(([impact, title, details]) =>
      make("li", impact, mark(impact), title, ...details.map((line) => make("p", "quiet", line))),
    ),
  );
  const [headings, ...lines] = data.table ?? [[]];
  const kept = lines.filter((cells) => matches(...cells));
  byId("table-title").hidden = byId("table-scroller").hidden = !kept.length;
  byId("table").replaceChildren(
    ...(kept.length ? [make("thead", "", make("tr", "", ...headings.map((each) => header("col", each))))] : []),
    make("tbody", "", ...kept.map((cells) => make("tr", "", ...cells.map((cell) => make("td", "", cell))))),
  );
}

// The grid is one stop for Tab; arrows move inside it.
byId("grid").addEventListener("focusin", ({ target }) => {
  byId("grid").querySelector('[tabindex="0"]').tabIndex = -1;
  target.tabIndex = 0;
});
byId("grid").addEventListener("keydown", (event) => {
  const cell = event.target.closest("td");
  const [y, x, last] = [cell.parentNode.rowIndex, cell.cellIndex, cell.parentNode.cells.length - 1];
  const to = {
    ArrowUp: [y - 1, x], ArrowDown: [y + 1, x], ArrowLeft: [y, x - 1], ArrowRight: [y, x + 1],
    Home: [y, 1], End: [y, last],
  }[event.key];
  if (!to) return;
  event.preventDefault();
  byId("grid").rows[to[0]]?.cells[to[1]]?.querySelector("button")?.focus();
});

document.title = `ortpolicy ${data.command}: ${data.verdict}`;
byId("verdict").textContent = data.verdict;
byId("subject").textContent = `ortpolicy ${data.command}: ${data.subject}`;
byId("warnings").append(...data.warnings.map((warning) => make("li", "", `Warning: ${warning}`)));
byId("tiles").append(
  ...data.tiles.map(([impact, heading, pairs]) =>
    make("li", pairs ? impact : "none", make("b", "", mark(impact), `${number(pairs)} pair${pairs === 1 ? "" : "s"}`), heading),
  ),
);
byId("catalog-title").hidden = !data.catalog?.length;
byId("catalog").append(...(data.catalog ?? []).map((line) => make("li", "", line)));
byId("only-changes").parentNode.hidden = !data.changes;
if (data.leftOut) byId("left-out").textContent = `${number(data.leftOut)} more are left out; --json lists them all.`;
byId("controls").addEventListener("input", draw);
draw();
