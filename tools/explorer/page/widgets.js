// Building blocks. Strings only ever become text nodes.

const ROW = 22; // The height of a list's row that does not wrap, as --row in page.css.
const ROWS_IN_A_CHUNK = 40;

const part = (id) => document.getElementById(id);

function fill(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) node.addEventListener(name.slice(2), value);
    else if (value !== false && value != null) node.setAttribute(name, value);
  }
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) node.append(child);
  }
  return node;
}

// html("td.number", {title: "bytes"}, "12"); the attributes may be left out.
function html(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const node = document.createElement(tag || "span");
  node.classList.add(...classes.filter(Boolean));
  return fill(node, rest[0]?.constructor === Object ? rest.shift() : {}, rest);
}

function svg(tag, attributes, ...children) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

// A scrolling list that builds its rows as they come into sight.
class List {
  constructor() {
    this.node = html("div.list", {tabindex: 0, onscroll: () => this.fillInSight()});
  }

  show(count, build, index = 0) {
    Object.assign(this, {count, build, filled: new Set()});
    const chunk = (_, i) => html("div", {style: `height: ${this.rowsIn(i).length * ROW}px`});
    this.chunks = Array.from({length: Math.ceil(count / ROWS_IN_A_CHUNK)}, chunk);
    this.node.replaceChildren(...this.chunks);
    this.reveal(Math.max(0, index));
  }

  reveal(index) {
    const chunk = Math.floor(index / ROWS_IN_A_CHUNK);
    for (const near of [chunk - 1, chunk]) if (this.chunks[near]) this.fill(near);
    const row = this.chunks[chunk]?.children[index % ROWS_IN_A_CHUNK];
    if (row) this.node.scrollTop += this.depthOf(row) - this.node.clientHeight / 3;
    this.fillInSight();
  }

  draw() {
    for (const chunk of this.filled) this.fill(chunk);
    this.fillInSight();
  }

  fillInSight() {
    for (const [i, chunk] of this.chunks.entries()) {
      const depth = this.depthOf(chunk);
      if (depth > innerHeight) break;
      if (!this.filled.has(i) && depth + chunk.offsetHeight > -ROW) this.fill(i);
    }
  }

  fill(chunk) {
    this.filled.add(chunk);
    this.chunks[chunk].style.height = "";
    this.chunks[chunk].replaceChildren(...this.rowsIn(chunk).map((row) => this.build(row)));
  }

  rowsIn(chunk) {
    const first = chunk * ROWS_IN_A_CHUNK;
    return Array.from({length: Math.min(ROWS_IN_A_CHUNK, this.count - first)}, (_, i) => first + i);
  }

  depthOf(node) {
    return node.getBoundingClientRect().top - this.node.getBoundingClientRect().top;
  }
}

function checkbox(label, checked, change) {
  const onchange = (event) => change(event.target.checked);
  return html("label", html("input", {type: "checkbox", checked, onchange}), label);
}

function menu(label, options, current, change) {
  const items = options.map((text, i) => html("option", {selected: i === current}, text));
  const onchange = (event) => change(event.target.selectedIndex);
  return options.length > 1 && html("select", {"aria-label": label, onchange}, items);
}

function table(headings, rows) {
  const cell = ([text, kind]) => html(`th.${kind ?? ""}`, text);
  return html("table", html("thead", html("tr", headings.map(cell))), html("tbody", rows));
}

const figure = (value, label) => html("div.figure", html("strong", value), label);
const empty = (text) => html("p.empty", text);
const problem = (text) => html("p.problem", {role: "alert"}, text);
const spaced = (nodes) => nodes.flatMap((node, i) => (i ? [" ", node] : [node]));
const plural = (count, word) => `${count.toLocaleString("en")} ${word}${count === 1 ? "" : "s"}`;
const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);
const largest = (numbers) => numbers.reduce((a, b) => Math.max(a, b), 0);

function bytes(count) {
  if (!Number.isFinite(count)) return "undefined";
  const power = Math.min(4, Math.floor(Math.log2(Math.max(count, 1)) / 10));
  return `${+(count / 1024 ** power).toPrecision(4)} ${["B", "KiB", "MiB", "GiB", "TiB"][power]}`;
}

function duration(seconds) {
  const [scale, unit] = seconds >= 1 ? [1, "s"] : seconds >= 1e-3 ? [1e3, "ms"] : [1e6, "µs"];
  return `${+(seconds * scale).toPrecision(3)} ${unit}`;
}

// A kernel has one colour in every view. The golden angle keeps neighbours apart.
const hues = new Map();
function tint(kernel) {
  if (!hues.has(kernel)) hues.set(kernel, Math.round(215 + 137.5 * hues.size) % 360);
  return `--hue: ${hues.get(kernel)}`;
}
