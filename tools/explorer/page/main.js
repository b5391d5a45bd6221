// The tabs, and the address, which holds all that Reload and Back must keep.
//
// A view has a `title`, `open(root)` and `hasChosen()`. It may have `refresh()`, for a new choice
// or window size, and `step(by)`, for the keys [ and ].

const VIEWS = new Map([
  ["passes", passesView],
  ["graph", graphView],
  ["heap", heapView],
  ["memory", memoryView],
  ["kernels", kernelsView],
  ["code", codeView],
]);
let view = passesView;

const viewFor = (key) => (codeView.names.some((name) => kernelKey(name) === key) ? codeView : view);

// Opens a view at the choice.
function go(next, key = choice.key) {
  setChoice(key);
  openView(next);
  remember(true);
}

// Marks a choice, and leaves the view where it is.
function choose(key) {
  setChoice(key);
  for (const node of document.querySelectorAll("[data-key]")) choosable(node, node.dataset.key);
  view.refresh?.();
  drawFrame();
  remember(true);
}

function openView(next) {
  view = next;
  // The footer's height decides how much room the view has.
  drawFrame();
  part("view").replaceChildren();
  view.open(part("view"));
}

function drawFrame() {
  const tabs = [...VIEWS].map(([id, item]) => {
    const attributes = {id: `tab-${id}`, role: "tab", "aria-selected": `${item === view}`};
    const dot = chosen && item.hasChosen() && html(".dot", {title: "The choice is here"});
    return html("button", {...attributes, onclick: () => go(item)}, item.title, dot);
  });
  part("tabs").replaceChildren(...tabs);
  tell("");
  drawFooter();
}

// Only a new tab or a new choice is a step in the browser's history.
function remember(isStep = false) {
  const state = new URLSearchParams({tab: [...VIEWS].find(([, item]) => item === view)[0]});
  if (passesView.current) state.set("stage", passesView.current);
  if (view === codeView && codeView.current) state.set("kernel", codeView.current);
  if (choice.key) state.set("choice", choice.key);
  for (const {name, size} of report.symbols)
    if (sizes.get(name) !== String(size)) state.set(`size.${name}`, sizes.get(name));
  const address = `#${state}`;
  if (address !== location.hash) history[isStep ? "pushState" : "replaceState"](null, "", address);
}

function restore() {
  const state = new URLSearchParams(location.hash.slice(1));
  const stage = Number(state.get("stage"));
  passesView.current = report.stages[stage] ? stage : 0;
  for (const {name, size} of report.symbols)
    sizes.set(name, state.get(`size.${name}`) ?? `${size}`);
  if (codeView.names.includes(state.get("kernel"))) codeView.current = state.get("kernel");
  setChoice(state.get("choice") || null);
  openView(VIEWS.get(state.get("tab")) ?? passesView);
}

function activate(node) {
  const {key} = node.dataset;
  if (node.matches(".chip") && viewFor(key) !== view) go(codeView, key);
  else choose(key === choice.key ? null : key);
}

document.addEventListener("click", ({target}) => {
  const [node, selection] = [target.closest("[data-key]"), getSelection()];
  const endsSelecting = node && !selection.isCollapsed && selection.containsNode(node, true);
  if (node && !endsSelecting) activate(node);
});
document.addEventListener("keydown", (event) => {
  const {key, target} = event;
  if (target.matches?.("input, select") || event.ctrlKey || event.metaKey) return;
  if (key === "Escape") choose(null);
  if ((key === "Enter" || key === " ") && target.dataset?.key) {
    event.preventDefault();
    activate(target);
  }
  if (key === "[" || key === "]") view.step?.(key === "[" ? -1 : 1);
  if (key === "/") {
    event.preventDefault();
    part("search").select();
  }
});
addEventListener("resize", () => view.refresh?.());
addEventListener("popstate", restore);

document.title = `${report.model} · anyshape`;
part("model").append(report.model, html(".note", report.target));
part("signature").append(`(${report.inputs.join(", ")}) → (${report.outputs.join(", ")})`);
for (const graph of report.graphs) graph.groups.forEach((group) => tint(group.kernel));
restore();
