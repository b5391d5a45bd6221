// The shape heap: each slot's expression, its value at the chosen sizes, and what writes it.

const heapView = {
  title: "Shape heap",

  expression: (slot) => report.formulas[slot.formula]?.text ?? "?",

  hasChosen() {
    const text = (slot) => `H[${slot.index}] ${this.expression(slot)} ${slot.written}`;
    return report.heaps.some((heap) => heap.slots.some((s) => mentions(text(s), heap.function)));
  },

  open(root) {
    const body = html("div.scroll");
    const draw = () => {
      const [values, isEntry] = [evaluate(), (heap) => heap.function === report.entry];
      const heaps = report.heaps.toSorted((a, b) => isEntry(b) - isEntry(a));
      body.replaceChildren(...heaps.map((heap) => this.drawHeap(heap, values)));
    };
    const title = html("h2", "One slot for each distinct size");
    root.append(html("section", html("div.bar", title, html(".gap"), sizeControls(draw)), body));
    draw();
    body.querySelector(".chosen")?.scrollIntoView({block: "center"});
  },

  drawHeap({function: scope, slots, checks}, values) {
    const value = ({formula}) =>
      Number.isFinite(values[formula]) ? values[formula].toLocaleString("en") : "";
    const slotRow = (slot) =>
      html(
        "tr",
        html("td", code(`H[${slot.index}]`, scope)),
        html("td.number", value(slot)),
        html("td.wide", code(this.expression(slot), scope)),
        html("td.wide", code(slot.written, scope)),
      );
    const checkRow = ([condition, reason]) =>
      html("tr", html("td.wide", code(condition, scope)), html("td.wide.note", reason));
    const headings = [["slot"], ["value", "number"], ["expression"], ["written as"]];
    return html(
      "div.card",
      html("h3", code(`@${scope}`), html(".note", plural(slots.length, "slot"))),
      slots.length > 0 && table(headings, slots.map(slotRow)),
      checks.length > 0 && table([["check"], ["or else"]], checks.map(checkRow)),
    );
  },
};
