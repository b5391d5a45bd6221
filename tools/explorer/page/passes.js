// The IR after each pass, with what the pass changed.

const [KEPT, ADDED, REMOVED] = [0, 1, 2];
const CONTEXT_ROWS = 2;

const passesView = {
  title: "Passes",
  current: 0,
  onlyChanges: true,
  short: true,

  // A stage that changes nothing holds no rows. It has those that the last change left.
  rowsOf(index) {
    const own = report.stages[index].functions;
    const {functions} = report.stages.findLast((stage, i) => i <= index && stage.functions);
    const rows = functions.flatMap(([scope, rows]) =>
      rows.map((row) => ({scope, text: report.lines[Math.floor(row / 3)], change: row % 3})),
    );
    const present = () => rows.filter((row) => row.change !== REMOVED);
    return own ? rows : present().map((row) => ({...row, change: KEPT}));
  },

  // For each stage, how many of its lines have the chosen name.
  hits() {
    if (this.counted?.key !== chosen) {
      const [name] = chosen?.split("\n") ?? [];
      const mayHave = report.lines.map((line) => line.includes(name));
      const has = (row, scope) => {
        const line = Math.floor(row / 3);
        return mayHave[line] && row % 3 !== REMOVED && mentions(report.lines[line], scope);
      };
      const inFunction = ([scope, rows]) => rows.filter((row) => has(row, scope)).length;
      let count = 0;
      const counts = report.stages.map(({functions}) =>
        chosen && functions ? (count = sum(functions.map(inFunction))) : count,
      );
      this.counted = {key: chosen, counts};
    }
    return this.counted.counts;
  },

  hasChosen() {
    return this.hits().some(Boolean);
  },

  open(root) {
    this.list = new List();
    [this.side, this.bar] = [html("aside"), html("div.bar")];
    root.append(this.side, html("section", this.bar, this.list.node));
    this.show(this.current);
    this.side.querySelector("[aria-current]").scrollIntoView({block: "nearest"});
  },

  refresh() {
    this.drawSide();
    this.drawBar();
  },

  step(by) {
    if (report.stages[this.current + by]) this.goTo(this.current + by);
  },

  goTo(index) {
    this.show(index);
    remember();
  },

  show(index) {
    this.current = index;
    const rows = this.rowsOf(index);
    let number = 0;
    for (const row of rows) row.number = row.change === REMOVED ? "" : ++number;
    this.rows =
      this.onlyChanges && index && report.stages[index].functions ? this.fold(rows) : rows;
    this.hit = this.rows.findIndex((row) => this.isHit(row));
    this.refresh();
    this.list.show(this.rows.length, (i) => this.drawRow(i), this.hit);
  },

  isHit: (row) => Boolean(chosen && !row.folded && mentions(row.text, row.scope)),

  fold(rows) {
    const isWanted = rows.map((row) => row.change !== KEPT || this.isHit(row));
    const result = [];
    rows.forEach((row, i) => {
      const near = isWanted.slice(Math.max(0, i - CONTEXT_ROWS), i + CONTEXT_ROWS + 1);
      if (near.includes(true)) result.push(row);
      else if (result.at(-1)?.folded) result.at(-1).folded.push(row);
      else result.push({folded: [row]});
    });
    return result;
  },

  unfold(index) {
    this.rows = this.rows.flatMap((row, i) => (i === index ? row.folded : [row]));
    this.list.show(this.rows.length, this.list.build, index);
  },

  drawRow(index) {
    const {folded, change, number, text, scope} = this.rows[index];
    if (folded) {
      const label = `⋯ ${plural(folded.length, "unchanged line")}`;
      return html("button.row.fold", {onclick: () => this.unfold(index)}, label);
    }
    return html(
      `div.row.${["kept", "added", "removed"][change]}`,
      html(".gutter", String(number)),
      html(".sign", " +−"[change]),
      code(this.short ? shortTypes(text) : text, scope),
    );
  },

  drawSide() {
    const hits = this.hits();
    const items = report.stages.map(({name, level, functions}, i) => {
      const count = (change) =>
        sum((functions ?? []).map(([, rows]) => rows.filter((row) => row % 3 === change).length));
      const [added, removed] = [count(ADDED), count(REMOVED)];
      const button = html(
        `button.stage.${functions ? "" : "idle"}`,
        {"aria-current": i === this.current, onclick: () => this.goTo(i)},
        html(".label", name),
        added > 0 && html(".plus", `+${added}`),
        removed > 0 && html(".minus", `−${removed}`),
        hits[i] > 0 && html(".hits", {title: "Lines with the chosen name"}, String(hits[i])),
      );
      return [level !== report.stages[i - 1]?.level && html("h2", level), button];
    });
    this.side.replaceChildren(...items.flat().filter(Boolean));
  },

  drawBar() {
    const {name, seconds, functions} = report.stages[this.current];
    const toggle = (label, field) =>
      checkbox(label, this[field], (on) => {
        this[field] = on;
        this.show(this.current);
      });
    const starts = this.rows.flatMap((row, i) => (/^\w/.test(row.text ?? "") ? [i] : []));
    const labels = starts.map((i) => `${" +−"[this.rows[i].change]} @${this.rows[i].scope}`);
    const goTo = (i) => i && this.list.reveal(starts[i - 1]);
    this.bar.replaceChildren();
    fill(this.bar, {}, [
      html("h2", this.current ? `After ${name}` : "The program as it was read"),
      seconds !== null && html(".note", duration(seconds), functions ? "" : ", and no change"),
      html(".gap"),
      chosen && html("button", {onclick: () => this.nextHit()}, "Next use"),
      menu("Function", ["Go to function", ...labels], 0, goTo),
      toggle("Only changes", "onlyChanges"),
      toggle("Short types", "short"),
    ]);
  },

  nextHit() {
    const after = (start) => this.rows.findIndex((row, i) => i > start && this.isHit(row));
    this.hit = after(this.hit) < 0 ? after(-1) : after(this.hit);
    if (this.hit >= 0) this.list.reveal(this.hit);
  },
};
