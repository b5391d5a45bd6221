// Where a call's time goes.

const kernelsView = {
  title: "Kernels",
  merged: true,

  isChosen: ({kernel, result}) =>
    choice.calls.some((call) => call.kernel === kernel && call.results.includes(result)),

  // A time names its result, but not the function that has it.
  scopeOf: (kernel, result) =>
    report.calls.find((call) => call.kernel === kernel && call.results.includes(result))
      ?.function ?? report.entry,

  hasChosen() {
    return report.timing.kernels.some(this.isChosen);
  },

  open(root) {
    const {kernels, reason, threads} = report.timing;
    if (!kernels.length) return root.append(empty(reason ?? "No kernel runs at these sizes."));
    this.whole = sum(kernels.map((call) => call.seconds));
    const at = report.symbols.filter((s) => s.is_input).map((s) => `${s.name} = ${s.size}`);
    const merge = (on) => {
      this.merged = on;
      this.refresh();
    };
    const bar = html(
      "div.bar",
      html("h2", `${duration(this.whole)} in kernels`),
      html(".note", ["medians of warm calls", plural(threads, "thread"), ...at].join(", ")),
      html(".gap"),
      html(".note", "Choose a kernel to see its code."),
      checkbox("Total by kernel", this.merged, merge),
    );
    this.body = html("div.scroll");
    root.append(html("section", bar, this.body));
    this.refresh();
    this.body.querySelector(".related")?.scrollIntoView({block: "center"});
  },

  refresh() {
    const {kernels} = report.timing;
    if (!kernels.length) return;
    const byKernel = new Map(kernels.map((call) => [call.kernel, []]));
    for (const call of kernels) byKernel.get(call.kernel).push(call);
    const total = (calls, field) => sum(calls.map((call) => call[field]));
    const rows = this.merged
      ? [...byKernel.values()].sort((a, b) => total(b, "seconds") - total(a, "seconds"))
      : kernels.map((call) => [call]);
    const slowest = largest(rows.map((calls) => total(calls, "seconds")));

    const drawRow = (calls) => {
      const seconds = total(calls, "seconds");
      const {kernel, result, shape, sources} = calls.find(this.isChosen) ?? calls[0];
      const rate = (field) => (seconds ? (total(calls, field) / seconds / 1e9).toFixed(1) : "");
      const style = `${tint(kernel)}; width: ${(100 * seconds) / slowest}%`;
      const name = (source) => (this.merged ? source.type : `${source.type} ${source.name}`);
      const value = valueName(result, this.scopeOf(kernel, result));
      return html(
        `tr.${calls.some(this.isChosen) ? "related" : ""}`,
        html("td", kernelChip(kernel)),
        html("td.meter", html("div", {style})),
        html("td.number", duration(seconds)),
        html("td.number", `${((100 * seconds) / (this.whole || 1)).toFixed(1)}%`),
        html("td.number", String(total(calls, "calls"))),
        html("td.number", rate("operations")),
        html("td.number", rate("bytes")),
        html("td.result", value, " ", code(`[${shape.join(", ")}]`)),
        html("td.wide.note", sources.map(name).join(", ")),
      );
    };
    const numbers = ["time", "share", "calls", "GFLOP/s", "GB/s"].map((text) => [text, "number"]);
    const headings = [["kernel"], [""], ...numbers, ["result"], ["source ops"]];
    const timeline = kernels.map(({kernel, result, seconds}) => {
      const title = `%${result} = @${kernel}: ${duration(seconds)}`;
      const style = `${tint(kernel)}; flex: ${(1000 * seconds) / this.whole}`;
      return choosable(html("div", {title, style}), valueKey(result, this.scopeOf(kernel, result)));
    });
    this.body.replaceChildren(
      html("div.timeline", timeline),
      html("div.card", table(headings, rows.map(drawRow))),
    );
  },
};
