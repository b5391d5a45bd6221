// The graph that fuse-ops is given: a row for each node in post-DFS order, and a rail of edges.

const WIDEST_RAIL = 140;
const BELOW = 1000; // Past the end of any row, however often it wraps.
const LONGEST_CONSTANT_EDGE = 8;

// A value runs down a lane of its own, from its node to its last user. Weights would fill the rail,
// so one that is used far away has only a stub at each end.
function layOut(nodes) {
  const [lanes, places] = [[], nodes.map(() => ({operands: []}))];
  nodes.forEach((node, index) => {
    const place = places[index];
    for (const user of node.users) places[user].operands.push(index);
    place.last = largest([index, ...node.users]);
    place.isConstant = node.op !== "argument" && place.operands.every((i) => places[i].isConstant);
    place.isCut = place.isConstant && place.last - index > LONGEST_CONSTANT_EDGE;
    for (const [lane, owner] of lanes.entries()) {
      if (owner !== null && (places[owner].isCut || places[owner].last <= index))
        lanes[lane] = null;
    }
    place.passing = lanes.filter((owner) => owner !== null);
    place.lane = lanes.includes(null) ? lanes.indexOf(null) : lanes.length;
    lanes[place.lane] = index;
  });
  return {places, width: lanes.length};
}

const graphView = {
  title: "Graph",
  current: Math.max(
    0,
    report.graphs.findIndex((graph) => graph.function === report.entry),
  ),

  indexOfChosen(graph) {
    const group = graph.groups.find((group) => kernelKey(group.kernel) === chosen);
    if (group) return group.members.at(-1);
    const named = graph.nodes.findIndex((node) => isNamed(node, graph.function, chosen));
    const number = report.sources.indexOf(choice.source);
    return named >= 0 ? named : graph.nodes.findLastIndex((node) => node.sources.includes(number));
  },

  hasChosen() {
    const hasSymbol = (node) => mentions(node.types.join(" "));
    return report.graphs.some((g) => this.indexOfChosen(g) >= 0 || g.nodes.some(hasSymbol));
  },

  open(root) {
    if (!report.graphs.length) return root.append(empty("The program is past fusion already."));
    const holder = report.graphs.findIndex((graph) => this.indexOfChosen(graph) >= 0);
    this.show(root, holder < 0 ? this.current : holder);
  },

  show(root, current) {
    const graph = report.graphs[current];
    Object.assign(this, {current, graph, list: new List(), ...layOut(graph.nodes)});
    this.pitch = Math.min(14, WIDEST_RAIL / this.width);
    this.groups = new Map(graph.groups.flatMap((g) => g.members.map((member) => [member, g])));
    const calls = graph.nodes.filter((node) => node.kernel).length;
    const bar = html(
      "div.bar",
      html("h2", `${plural(calls, "call")} become ${plural(graph.groups.length, "kernel call")}`),
      html(".note", "Choose a value to mark the way to its post-dominator."),
      html(".gap"),
      menu(
        "Function",
        report.graphs.map((g) => `@${g.function}`),
        current,
        (i) => this.show(root, i),
      ),
    );
    const columns = ["index", "", "value", "op", "type", "post-dom", "fusion group", "source"];
    const head = html(
      "div.row.node.head",
      columns.map((text) => html("", text)),
    );
    const style = `--rail: ${this.x(this.width)}px`;
    root.replaceChildren(html("section", {style}, bar, head, this.list.node));
    this.focus = this.indexOfChosen(graph);
    this.list.show(graph.nodes.length, (i) => this.drawRow(i), this.focus);
  },

  refresh() {
    if (!this.graph) return;
    this.focus = this.indexOfChosen(this.graph);
    this.list.draw();
  },

  x(lane) {
    return 8 + lane * this.pitch;
  },

  drawRail(index) {
    const {places, graph} = this;
    const {lane, passing, operands, last, isCut} = places[index];
    const [x, middle] = [this.x(lane), ROW / 2];
    const edge = (from, d) => svg("path", {d, class: from === this.focus ? "edge lit" : "edge"});
    const at = (node) => this.x(places[node].lane);
    const stub = `M${x} ${middle}l9 -9`;
    const curve = (from) => `M${at(from)} 0Q${at(from)} ${middle} ${x} ${middle}`;
    const [node, group] = [graph.nodes[index], this.groups.get(index)];
    const kind = group ? "call" : node.op === "argument" ? "argument" : "other";
    return svg(
      "svg",
      {width: this.x(this.width)},
      passing.map((from) => edge(from, `M${at(from)} 0V${BELOW}`)),
      operands.map((from) => edge(from, places[from].isCut ? stub : curve(from))),
      last > index && edge(index, `M${x} ${middle}${isCut ? "l7 7" : `V${BELOW}`}`),
      svg("circle", {cx: x, cy: middle, r: kind === "other" ? 2.5 : 4.5, class: kind}),
    );
  },

  drawRow(index) {
    const {nodes, function: scope} = this.graph;
    const {op, kernel, names, types, sources, post_dominator: parent} = nodes[index];
    const group = this.groups.get(index);
    const end = nodes[this.focus]?.post_dominator ?? -1;
    const onclick = () => this.list.reveal(parent);
    const row = html(
      "div.row.node",
      {style: group && tint(group.kernel)},
      html(".gutter", String(index)),
      html(".rail", this.drawRail(index)),
      html("", spaced(names.map((name) => valueName(name, scope)))),
      html("", code(kernel ? `@${kernel}` : op)),
      html("", code(shortTypes(types.join(", ")))),
      html("", parent < 0 ? html(".note", "none") : html("button.link", {onclick}, `→ ${parent}`)),
      html(".group", index === group?.members.at(-1) && kernelChip(group.kernel)),
      html(".sources", sources.map(sourceName)),
    );
    row.classList.toggle("fused", group?.members.length > 1);
    row.classList.toggle("dominated", this.focus <= index && index <= end);
    row.classList.toggle("dominator", index === end);
    return row;
  },
};
