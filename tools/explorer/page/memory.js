// All the memory that a call needs, and the plan of an arena: each temporary as a box, with its
// offset upwards and its lifetime across.

const MARGIN = {left: 76, right: 12, top: 14, bottom: 44};
const LOWEST_CHART = 200;

const KINDS = {
  stored: "weights, as stored",
  prepared: "weights, packed",
  inputs: "inputs",
  outputs: "outputs",
  state: "state",
  arena: "arena",
  other: "other tensors, at most",
};

const memoryView = {
  title: "Memory",
  current: Math.max(
    0,
    report.plans.findIndex((plan) => plan.function === report.entry),
  ),
  isListed: false,
  formulas: [
    ...report.footprint.map((item) => item.size).filter((size) => size !== null),
    ...report.plans.map((plan) => plan.arena),
  ],

  isRelated: (item, plan) => isChosenResult(item.name, plan.function),
  isHeld: ({value}) => keyOfValue(value) === chosen,

  planOfChosen() {
    const holds = (plan) => plan?.temporaries.some((item) => this.isRelated(item, plan));
    return holds(report.plans[this.current]) ? this.current : report.plans.findIndex(holds);
  },

  hasChosen() {
    return this.planOfChosen() >= 0 || report.footprint.some(this.isHeld);
  },

  open(root) {
    if (this.planOfChosen() >= 0) this.current = this.planOfChosen();
    const controls = sizeControls(this.formulas, () => this.refresh());
    const bar = html("div.bar", html("h2", "What one call needs"), html(".gap"), controls);
    this.body = html("div.scroll");
    root.append(html("section", bar, this.body));
    this.refresh();
  },

  refresh() {
    const values = evaluate();
    const bad = this.formulas.find((size) => isOutOfRange(values[size]));
    const text = bad === undefined ? null : report.formulas[bad].text;
    const refused = refusal(values) ?? (text && `${text} is negative, undefined or too large.`);
    if (refused) return this.body.replaceChildren(problem(refused));
    if (!report.footprint.length && !report.plans.length)
      return this.body.replaceChildren(empty("The program has no tensor, or is past planning."));
    const top = this.body.scrollTop;
    this.body.replaceChildren(this.drawWhole(values));
    if (report.plans.length) this.drawPlan(report.plans[this.current], values);
    this.body.scrollTop = top;
  },

  drawWhole(values) {
    const known = report.footprint.filter((item) => item.size !== null);
    const bytesOf = (kind) =>
      kind === "arena"
        ? largest(report.plans.map((plan) => values[plan.arena]))
        : sum(known.filter((item) => item.kind === kind).map((item) => values[item.size]));
    const weights = bytesOf("stored") + bytesOf("prepared");
    const others = ["inputs", "outputs", "state", "arena", "other"];
    const parts = [["weights", weights], ...others.map((kind) => [kind, bytesOf(kind)])];
    const whole = sum(parts.map(([, count]) => count));
    const colour = (i) => `--hue: ${(215 + 62 * i) % 360}`;
    const share = ([kind, count], i) =>
      fill(figure(bytes(count), KINDS[kind] ?? kind), {style: colour(i)}, []);
    const stripe = ([, count], i) =>
      html("div", {style: `${colour(i)}; flex: ${(1000 * count) / whole}`});
    const unknown = report.footprint.filter((item) => item.size === null).map((item) => item.name);
    const remarks = [
      unknown.length > 0 && `Not counted, since no type gives the size: ${unknown.join(", ")}.`,
      report.plans.length > 1 && `${report.plans.length} plans take turns in the one arena.`,
    ];
    return html(
      "div.card.whole",
      html("div.summary", figure(bytes(whole), "in all"), html("div.shares", parts.map(share))),
      html("div.timeline", parts.map(stripe)),
      remarks.map((text) => text && html("p.note", text)),
      this.drawTensors(values),
    );
  },

  drawTensors(values) {
    const row = (item) =>
      html(
        `tr.${this.isHeld(item) ? "related" : ""}`,
        html("td", KINDS[item.kind]),
        html("td.wide", sourceOfValue.get(keyOfValue(item.value))?.result.tensor ?? item.name),
        html("td", valueName(item.value[1], item.value[0])),
        html("td.wide", code(shortTypes(item.type))),
        html("td.number", item.size === null ? "" : bytes(values[item.size])),
      );
    const headings = [["kind"], ["tensor"], ["value"], ["type"], ["size", "number"]];
    const rows = report.footprint.toSorted((a, b) => (values[b.size] ?? 0) - (values[a.size] ?? 0));
    const label = `${plural(rows.length, "tensor")} outside the arena`;
    const ontoggle = ({target}) => (this.isListed = target.open);
    const summary = html("summary", label);
    return html(
      "details",
      {open: this.isListed, ontoggle},
      summary,
      table(headings, rows.map(row)),
    );
  },

  drawPlan(plan, values) {
    const boxes = this.boxesOf(plan, values);
    const liveAt = (time) => boxes.filter((box) => box.start < time && time < box.end);
    const peak = largest(plan.calls.map((_, i) => sum(liveAt(i + 0.4).map((box) => box.bytes))));
    const arena = values[plan.arena];
    const labels = report.plans.map(
      (p, i) => `${i + 1}: @${p.function}, ${plural(p.calls.length, "call")}`,
    );
    const pick = (index) => {
      this.current = index;
      this.refresh();
    };
    const summary = html(
      "div.summary",
      menu("Plan", labels, this.current, pick),
      figure(bytes(arena), "arena"),
      figure(bytes(peak), "live at most"),
      figure(
        bytes(sum(boxes.map((box) => box.bytes))),
        `in ${plural(boxes.length, "temporary tensor")}`,
      ),
      html("div.formula", code(`arena = ${report.formulas[plan.arena].text}`)),
    );
    this.chart = html("div.chart");
    this.body.append(html("div.card.plan", summary, this.chart));
    const isValid = arena > 0 && boxes.every((box) => box.bytes >= 0 && box.bottom >= 0);
    this.chart.append(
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
    // Some room is left for a scroll bar, which the chart itself may bring about.
    const across = this.chart.clientWidth - MARGIN.left - MARGIN.right - 16;
    const below = this.body.getBoundingClientRect().bottom - this.chart.getBoundingClientRect().top;
    const up = Math.max(
      LOWEST_CHART,
      below - this.body.scrollTop - MARGIN.top - MARGIN.bottom - 36,
    );
    const x = (call) => MARGIN.left + (call / count) * across;
    const y = (offset) => MARGIN.top + up * (1 - offset / arena);
    const ticks = (end, step) =>
      Array.from({length: Math.floor(end / step) + 1}, (_, i) => i * step);
    const label = (x, y, anchor, text) => svg("text", {x, y, "text-anchor": anchor}, text);

    const offsets = ticks(arena, 2 ** Math.max(0, Math.ceil(Math.log2(arena / 8)))).map((at) => [
      svg("path", {class: "grid", d: `M${x(0)} ${y(at)}H${x(count)}`}),
      label(x(0) - 8, y(at) + 4, "end", bytes(at)),
    ]);
    const steps = [1, 10, 100, 1000].flatMap((power) => [power, 2 * power, 5 * power]);
    const step = steps.find((step) => (step * across) / count > 44) ?? count;
    const calls = ticks(count - 1, step).map((i) =>
      label(x(i + 0.5), y(0) + 18, "middle", String(i)),
    );
    const drawBox = (box) => {
      const kernel = plan.calls[box.first];
      const [left, top] = [x(box.start) + 0.5, y(box.bottom + box.bytes) + 0.5];
      const width = Math.max(1, x(box.end) - left - 0.5);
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
