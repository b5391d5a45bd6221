// The memory plan: each temporary as a box, with its offset upwards and its lifetime across.

const MARGIN = {left: 76, right: 12, top: 14, bottom: 44};
const NARROWEST_CALL = 6;

const memoryView = {
  title: "Memory",
  current: Math.max(
    0,
    report.plans.findIndex((plan) => plan.function === report.entry),
  ),

  isRelated: (item, plan) =>
    valueKey(item.name, plan.function) === carrier || kernelKey(plan.calls[item.first]) === chosen,

  planOfChosen() {
    const holds = (plan) => plan.temporaries.some((item) => this.isRelated(item, plan));
    return holds(report.plans[this.current]) ? this.current : report.plans.findIndex(holds);
  },

  hasChosen() {
    return report.plans.length > 0 && this.planOfChosen() >= 0;
  },

  open(root) {
    const {plans} = report;
    if (!plans.length) return root.append(empty("No tensor is a temporary, so there is no arena."));
    if (this.hasChosen()) this.current = this.planOfChosen();
    const labels = plans.map(
      (p, i) => `${i + 1}: @${p.function}, ${plural(p.calls.length, "call")}`,
    );
    const pick = (index) => {
      this.current = index;
      this.refresh();
    };
    const bar = html(
      "div.bar",
      html("h2", "One plan for every size"),
      menu("Arena", labels, this.current, pick),
      html(".gap"),
      sizeControls(() => this.refresh()),
    );
    [this.summary, this.chart] = [html("div.summary"), html("div.chart")];
    root.append(html("section", bar, this.summary, this.chart));
    this.refresh();
    this.chart.querySelector(".related")?.scrollIntoView({block: "nearest", inline: "center"});
  },

  refresh() {
    if (!report.plans.length) return;
    const [plan, values] = [report.plans[this.current], evaluate()];
    const boxes = this.boxesOf(plan, values);
    const liveAt = (time) => boxes.filter((box) => box.start < time && time < box.end);
    const peak = largest(plan.calls.map((_, i) => sum(liveAt(i + 0.4).map((box) => box.bytes))));
    const arena = values[plan.arena];
    this.summary.replaceChildren(
      figure(bytes(arena), "arena"),
      figure(bytes(peak), "live at most"),
      figure(bytes(sum(boxes.map((box) => box.bytes))), `in ${plural(boxes.length, "tensor")}`),
      html("div.formula", code(`arena = ${report.formulas[plan.arena].text}`)),
    );
    const isValid = arena > 0 && boxes.every((box) => box.bytes >= 0 && box.bottom >= 0);
    this.chart.replaceChildren(
      isValid ? this.drawChart(plan, boxes, arena) : empty("Nothing to draw at these sizes."),
    );
  },

  // A tensor that overwrites another in place takes over from it in the middle of their call.
  boxesOf({temporaries}, values) {
    const moments = (field) => new Set(temporaries.map((item) => `${item.offset} ${item[field]}`));
    const [starts, ends] = [moments("first"), moments("last")];
    return temporaries.map((item) => {
      const isShared = (others, call) =>
        item.first < item.last && others.has(`${item.offset} ${call}`);
      const start = item.first + (isShared(ends, item.first) ? 0.5 : 0);
      const end = item.last + (isShared(starts, item.last) ? 0.5 : 1);
      return {...item, start, end, bottom: values[item.offset], bytes: values[item.size]};
    });
  },

  drawChart(plan, boxes, arena) {
    const count = plan.calls.length;
    const room = this.chart.clientWidth - MARGIN.left - MARGIN.right - 1;
    const [across, up] = [
      Math.max(room, count * NARROWEST_CALL),
      Math.max(160, this.chart.clientHeight - MARGIN.top - MARGIN.bottom - 20),
    ];
    const x = (call) => MARGIN.left + (call / count) * across;
    const y = (offset) => MARGIN.top + up * (1 - offset / arena);
    const ticks = (end, step) =>
      Array.from({length: Math.floor(end / step) + 1}, (_, i) => i * step);
    const label = (x, y, anchor, text) => svg("text", {x, y, "text-anchor": anchor}, text);

    const offsets = ticks(arena, 2 ** Math.max(0, Math.ceil(Math.log2(arena / 8)))).map((at) => [
      svg("path", {class: "grid", d: `M${x(0)} ${y(at)}H${x(count)}`}),
      label(x(0) - 8, y(at) + 4, "end", bytes(at)),
    ]);
    const step = [1, 2, 5, 10, 20].find((step) => (step * across) / count > 44);
    const calls = ticks(count - 1, step).map((i) =>
      label(x(i + 0.5), y(0) + 18, "middle", String(i)),
    );
    const drawBox = (box) => {
      const kernel = plan.calls[box.first];
      const [left, top] = [x(box.start) + 0.5, y(box.bottom + box.bytes) + 0.5];
      const width = x(box.end) - left - 0.5;
      const height = Math.max(2, y(box.bottom) - top - 0.5);
      const about = [
        `%${box.name}: ${shortTypes(box.type)}`,
        `${bytes(box.bytes)} at ${report.formulas[box.offset].text}`,
        `written by call ${box.first}, @${kernel}, and last read by call ${box.last}`,
      ];
      const length = 6.7 * (box.name.length + 1) + 4;
      const isUpright = width < length;
      const fits = isUpright ? height > length && width > 12 : height > 14;
      const transform = `translate(${left + width / 2} ${top + height / 2}) rotate(${isUpright ? -90 : 0})`;
      const node = svg(
        "g",
        {class: this.isRelated(box, plan) ? "box related" : "box", style: tint(kernel)},
        svg("title", {}, about.join("\n")),
        svg("rect", {x: left, y: top, width, height, rx: 3}),
        fits && svg("text", {transform, y: 4, "text-anchor": "middle"}, `%${box.name}`),
      );
      return choosable(node, valueKey(box.name, plan.function));
    };
    return svg(
      "svg",
      {width: x(count) + MARGIN.right, height: y(0) + MARGIN.bottom},
      offsets,
      calls,
      label(x(count / 2), y(0) + 38, "middle", "kernel calls, in order"),
      boxes.toSorted((a, b) => b.bytes - a.bytes).map(drawBox),
    );
  },
};
