// The tabs, the search box, and the footer that describes the chosen name.
//
// A view has a `title`, `open(root)` and `hasChosen()`. It may have `refresh()`, for a new choice
// or window size, and `step(by)`, for the keys [ and ].

const VIEWS = new Map([
  ["passes", passesView],
  ["graph", graphView],
  ["heap", heapView],
  ["memory", memoryView],
  ["kernels", kernelsView],
]);
const MOST_SUGGESTIONS = 30;
const part = (id) => document.getElementById(id);
let view = passesView;

function openView(next) {
  view = next;
  part("view").replaceChildren();
  view.open(part("view"));
  drawFrame();
}

function choose(key) {
  [chosen, carrier] = [key, carrierOf(key)];
  for (const node of document.querySelectorAll("[data-key]")) choosable(node, node.dataset.key);
  view.refresh?.();
  drawFrame();
}

function drawFrame() {
  const tabs = [...VIEWS].map(([id, item]) => {
    const onclick = () => {
      history.replaceState(null, "", `#${id}`);
      openView(item);
    };
    const attributes = {id: `tab-${id}`, role: "tab", "aria-selected": `${item === view}`, onclick};
    const dot = chosen && item.hasChosen() && html(".dot", {title: "The chosen name is here"});
    return html("button", attributes, item.title, dot);
  });
  part("tabs").replaceChildren(...tabs);
  const hint = "Click a value, kernel, slot or symbol to follow it through every stage.";
  part("chosen").replaceChildren(...(chosen ? describe() : [html(".note", hint)]));
}

function describe() {
  const [name, scope] = chosen.split("\n");
  const fact = (label, ...value) => html(".fact", html(".note", label, " "), value);
  const facts = [code(name, scope)];
  const graph = report.graphs.find((graph) => graph.function === scope);
  const index = graph?.nodes.findIndex((node) => node.names.includes(name.slice(1))) ?? -1;
  if (index >= 0) {
    const {names, types, source} = graph.nodes[index];
    const group = graph.groups.find((group) => group.members.includes(index));
    facts.push(code(shortTypes(types[names.indexOf(name.slice(1))])));
    if (source) facts.push(fact("from", source));
    if (group) facts.push(fact("computed in", kernelChip(group.kernel)));
  }
  const calls = report.timing.kernels.filter(kernelsView.isChosen);
  if (calls.length)
    facts.push(fact("the kernel takes", duration(sum(calls.map((call) => call.seconds)))));
  return [...facts, html(".gap"), html("button", {onclick: () => choose(null)}, "Clear")];
}

// From what one may type to its key. It is built at the first search.
let directory = null;
function searchable() {
  if (directory) return directory;
  directory = new Map([...symbolNames].map((name) => [name, keyOf(name)]));
  const add = (text, key) => directory.has(text) || directory.set(text, key);
  const entryFirst = (scopeOf) => (a, b) =>
    (scopeOf(b) === report.entry) - (scopeOf(a) === report.entry);
  for (const {nodes, function: scope} of report.graphs.toSorted(entryFirst((g) => g.function))) {
    for (const {names, source} of nodes.toReversed()) {
      if (source && names.length) add(source, valueKey(names[0], scope));
    }
  }
  const functions = report.stages.flatMap((stage) => stage.functions ?? []);
  for (const [scope, rows] of functions.sort(entryFirst(([scope]) => scope))) {
    add(`@${scope}`, kernelKey(scope));
    for (const row of rows) {
      const [made] = report.lines[Math.floor(row / 3)].split(/ = |\{$/);
      for (const name of made.match(/%[\w$.]+|H\[\d+\]/g) ?? []) add(name, tokenKey(name, scope));
    }
  }
  return directory;
}

function suggestions(text) {
  const wanted = text.toLowerCase();
  const found = [...searchable().keys()].filter((name) => name.toLowerCase().includes(wanted));
  return found.sort((a, b) => a.length - b.length).slice(0, MOST_SUGGESTIONS);
}

function search(text) {
  const [best] = searchable().has(text) ? [text] : suggestions(text);
  choose((text && searchable().get(best)) || null);
  openView(view);
}

part("search").addEventListener("input", ({target}) => {
  part("names").replaceChildren(
    ...suggestions(target.value).map((value) => html("option", {value})),
  );
});
part("search").addEventListener("change", ({target}) => search(target.value));
document.addEventListener("click", ({target}) => {
  const key = target.closest("[data-key]")?.dataset.key;
  if (key) choose(key === chosen ? null : key);
});
document.addEventListener("keydown", (event) => {
  if (event.key === "Escape") choose(null);
  if (event.target.matches?.("input, select") || event.ctrlKey || event.metaKey) return;
  if (event.key === "[" || event.key === "]") view.step?.(event.key === "[" ? -1 : 1);
  if (event.key === "/") {
    event.preventDefault();
    part("search").select();
  }
});
addEventListener("resize", () => view.refresh?.());

const signature = `(${report.inputs.join(", ")}) → (${report.outputs.join(", ")})`;
document.title = `${report.model} · anyshape`;
part("model").append(report.model, html(".note", report.target));
fill(part("signature"), {title: signature}, [signature]);
for (const graph of report.graphs) graph.groups.forEach((group) => tint(group.kernel));
openView(VIEWS.get(location.hash.slice(1)) ?? passesView);
