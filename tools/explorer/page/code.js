// One kernel at each level, side by side, with the source's nodes that it computes.

const kernelCode = new Map(report.code.map((kernel) => [kernel.name, kernel]));

// The lines of a function as the last pass left it that gave it this form.
function linesOf(name, opening) {
  for (const {functions} of report.stages.toReversed()) {
    const [, rows] = functions?.find(([scope]) => scope === name) ?? [];
    const present = (rows ?? []).filter((row) => row % 3 !== REMOVED);
    const lines = present.map((row) => report.lines[Math.floor(row / 3)]);
    if (lines[0]?.startsWith(opening)) return lines;
  }
  return [];
}

const codeView = {
  title: "Code",
  hidden: new Set(),
  names: [
    ...new Set([
      ...report.calls.toSorted((a, b) => a.runs_once - b.runs_once).map((call) => call.kernel),
      ...kernelCode.keys(),
    ]),
  ].filter((name) => kernelCode.has(name)),

  // Of several calls, the last gives the chosen node's result.
  chosenKernel() {
    const calls = choice.calls.filter((call) => kernelCode.has(call.kernel));
    const named = this.names.find((name) => kernelKey(name) === chosen);
    return named ?? (calls.findLast((call) => !call.runs_once) ?? calls.at(-1))?.kernel;
  },

  hasChosen() {
    return this.chosenKernel() !== undefined;
  },

  open(root) {
    if (!this.names.length) return root.append(empty("The program has no kernel."));
    this.current = this.chosenKernel() ?? this.current ?? this.names[0];
    root.append((this.section = html("section")));
    this.draw();
  },

  // A value that is chosen inside the kernel leaves it in view.
  refresh() {
    if (!this.hasChosen() || this.chosenKernel() === this.current) return;
    this.current = this.chosenKernel();
    this.draw();
  },

  step(by) {
    const name = this.names[this.names.indexOf(this.current) + by];
    if (name !== undefined) choose(kernelKey(name));
  },

  draw() {
    const parts = new Set([this.current]);
    for (const name of parts) kernelCode.get(name)?.callees.forEach((each) => parts.add(each));
    const ir = (opening) => () =>
      [...parts].flatMap((name) => linesOf(name, opening).map((line) => irLine(line, name)));
    const text = (field) => () =>
      [...parts].flatMap((name) => kernelCode.get(name)?.[field].match(/.+/g) ?? []).map(textLine);
    const panes = [
      ["te", ir("te.func")],
      ["Loops", ir("kernel.func")],
      ["LLVM IR", text("llvm")],
      [report.target === "cuda" ? "PTX" : "Assembly", text("assembly")],
    ];
    const toggle = ([title]) =>
      checkbox(title, !this.hidden.has(title), (isShown) => {
        this.hidden[isShown ? "delete" : "add"](title);
        this.draw();
      });
    const drawPane = ([title, lines]) =>
      html("div.pane", html("h3", title), html("div.text", {tabindex: 0}, lines()));
    const calls = report.calls.filter((call) => call.kernel === this.current);
    const isOnce = calls.length > 0 && calls.every((call) => call.runs_once);
    const places = `called in ${plural(calls.length, "place")}`;
    const labels = this.names.map((name) => `@${name}`);
    const pick = (index) => choose(kernelKey(this.names[index]));
    const bar = html(
      "div.bar",
      menu("Kernel", labels, this.names.indexOf(this.current), pick) || html("h2", labels),
      calls.length > 0 && html(".note", places, isOnce && ", when the model is compiled"),
      html(".gap"),
      panes.map(toggle),
    );
    const shown = panes.filter(([title]) => !this.hidden.has(title)).map(drawPane);
    const sources = calls.length ? this.drawSources(calls) : "";
    this.section.replaceChildren(bar, sources, html("div.panes", shown));
    this.section.querySelector(".origins .related")?.scrollIntoView({block: "nearest"});
  },

  drawSources(calls) {
    const line = (call) => `%${call.results[0]}: ${call.sources.map(sourceText).join(", ")}`;
    const isOne = calls.some((call) => !choice.calls.includes(call));
    const isChosen = (call) => isOne && choice.calls.includes(call);
    const rows = calls.map((call) => html(`div.${isChosen(call) ? "related" : ""}`, line(call)));
    const text = html("div.text", {tabindex: 0}, rows);
    // Where the clipboard is refused, the selection still serves.
    const onclick = () => {
      getSelection().selectAllChildren(text);
      navigator.clipboard?.writeText(calls.map(line).join("\n")).catch(() => {});
    };
    return html("div.origins", html("h3", "Source nodes"), text, html("button", {onclick}, "Copy"));
  },
};

// A narrow pane has no room for deep indents, so each level takes half as much.
function indented(line, content) {
  const depth = Math.min(line.match(/^ */)[0].length / 2, 10);
  return html("div", {style: `--depth: ${depth}`}, content);
}

const irLine = (line, scope) => indented(line, code(shortTypes(line.trim()), scope));
const textLine = (line) => indented(line.replace(/^\t/, "  "), line.trim().replaceAll("\t", " "));
