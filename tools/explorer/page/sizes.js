// The symbols' values, which the reader may change, and every formula's value at them.

const sizes = new Map(report.symbols.map((symbol) => [symbol.name, symbol.size]));

const FUNCTIONS = {
  min: Math.min,
  max: Math.max,
  floordiv: (a, b) => Math.floor(a / b),
  mod: (a, b) => a - b * Math.floor(a / b),
  broadcast: (...sizes) => sizes.find((size) => size !== 1) ?? 1,
};

function evaluate() {
  const values = [];
  const factor = (atom) =>
    Array.isArray(atom)
      ? FUNCTIONS[atom[0]](...atom.slice(1).map((i) => values[i]))
      : sizes.get(atom);
  const term = ([coefficient, ...atoms]) => atoms.reduce((a, b) => a * factor(b), coefficient);
  for (const formula of report.formulas) values.push(sum(formula.terms.map(term)));
  return values;
}

function sizeControls(changed) {
  return report.symbols.map(({name, is_input}) => {
    const oninput = ({target}) => {
      if (!/^\d+$/.test(target.value)) return;
      sizes.set(name, Number(target.value));
      changed();
    };
    const title = !is_input && "Not a size of the inputs: it is known only as the model runs.";
    const input = html("input", {type: "number", min: 0, value: sizes.get(name), oninput});
    return html("label.size", {title}, html("code.symbol", name), is_input ? "=" : "if", input);
  });
}
