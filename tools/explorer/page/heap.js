// The shape heap: each slot's expression, its value at the chosen sizes, and what writes it.

const heapView = {
  title: "Shape heap",

  expression: (slot) => report.formulas[slot.formula]?.text ?? "?",

  hasChosen() {
    const text = (slot) => `H[${slot.index}] ${this.expression(slot)} ${slot.written}`;
    return report.heaps.some((heap) => heap.slots.some((s) => mentions(text(s), heap.function)));
  },

  open(root) {
    const [notice, body] = [html("div"), html("div.scroll")];
    const draw = () => {
      const [values, isEntry] = [evaluate(), (heap) => heap.function === report.entry];
      const heaps = report.heaps.toSorted((a, b) => isEntry(b) - isEntry(a));
      const refused = refusal(values);
      notice.replaceChildren(refused ? problem(refused) : "");
      body.replaceChildren(...heaps.map((heap) => this.drawHeap(heap, badSize() ? null : values)));
    };
    const title = html("h2", "One slot for each distinct size");
    const bar = html(
      "div.bar",
      title,
      html(".gap"),
      sizeControls([...report.formulas.keys()], draw),
    );
    root.append(html("section", bar, notice, body));
    draw();
    body.querySelector(".chosen")?.scrollIntoView({block: "center"});
  },

  // There are no `values` while some symbol has no size.
  drawHeap({function: scope, slots, checks}, values) {
    const slotRow = (slot) => {
      const value = values?.[slot.formula];
      const fails = value !== undefined && isOutOfRange(value);
      return html(
        `tr.${fails ? "failed" : ""}`,
        html("td", code(`H[${slot.index}]`, scope)),
        html("td.number", fails ? "fails" : (value?.toLocaleString("en") ?? "")),
        html("td.wide", code(this.expression(slot), scope)),
        html("td.wide", code(slot.written, scope)),
      );
    };
    const checkRow = (check) => {
      const isKnown = check.sides && !isGuessed(check.sides[0], check.sides[2]);
      const fails = values && isKnown && checkFails(check, values);
      const outcome = `${fails ? "fails" : "holds"}${check.is_conditional ? ", if it runs" : ""}`;
      return html(
        `tr.${fails ? "failed" : ""}`,
        html("td", values && (isKnown ? outcome : "depends on the run")),
        html("td.wide", code(conditionOf(check), scope)),
        html("td.wide", code(check.written, scope)),
        html("td.wide.note", check.reason),
      );
    };
    const headings = [["slot"], ["value", "number"], ["expression"], ["written as"]];
    const checkHeadings = [["check"], ["condition"], ["written as"], ["or else"]];
    return html(
      "div.card",
      html("h3", code(`@${scope}`), html(".note", plural(slots.length, "slot"))),
      checks.length > 0 && table(checkHeadings, checks.map(checkRow)),
      slots.length > 0 && table(headings, slots.map(slotRow)),
    );
  },
};
