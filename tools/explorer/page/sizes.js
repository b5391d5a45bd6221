// The symbols' values, which the reader may change, and every formula's value at them.

// As they were typed, so some may be no sizes.
const sizes = new Map(report.symbols.map((symbol) => [symbol.name, String(symbol.size)]));
const isSize = (text) => /^\s*\d{1,18}\s*$/.test(text);

const FUNCTIONS = {
  min: Math.min,
  max: Math.max,
  floordiv: (a, b) => Math.floor(a / b),
  mod: (a, b) => a - b * Math.floor(a / b),
  broadcast: (...sizes) => sizes.find((size) => size !== 1) ?? 1,
};

const RELATIONS = {
  "==": (a, b) => a === b,
  "<=": (a, b) => a <= b,
  broadcasts: (a, b) => a === b || a === 1 || b === 1,
};

// Works out something for each formula, from what `ofSymbol` gives for its symbols.
function foldFormulas(ofSymbol, ofFunction, ofTerms) {
  const values = [];
  const factor = (atom) => {
    if (!Array.isArray(atom)) return ofSymbol(atom);
    const [kind, ...args] = atom;
    return ofFunction(
      kind,
      args.map((i) => values[i]),
    );
  };
  for (const {terms} of report.formulas)
    values.push(ofTerms(terms.map(([coefficient, ...atoms]) => [coefficient, atoms.map(factor)])));
  return values;
}

const evaluate = () =>
  foldFormulas(
    (name) => (isSize(sizes.get(name)) ? Number(sizes.get(name)) : NaN),
    (kind, args) => (args.some(Number.isNaN) ? NaN : FUNCTIONS[kind](...args)),
    (terms) => sum(terms.map(([first, factors]) => factors.reduce((a, b) => a * b, first))),
  );

const inputSymbols = new Set(report.symbols.filter((s) => s.is_input).map((s) => s.name));
const symbolsOf = foldFormulas(
  (name) => [name],
  (_, args) => args.flat(),
  (terms) => [...new Set(terms.flatMap(([, factors]) => factors.flat()))],
);
const followsFromInputs = (formula) => symbolsOf[formula]?.every((name) => inputSymbols.has(name));

// A size that only a run can tell starts at a guess, and no check fails by that alone.
function isGuessed(...formulas) {
  const names = new Set(formulas.flatMap((formula) => symbolsOf[formula]));
  const open = report.symbols.filter(({name, is_input}) => names.has(name) && !is_input);
  const isUntouched = ({name, size, is_guess}) => is_guess && sizes.get(name) === String(size);
  return open.length > 0 && open.every(isUntouched);
}

function badSize() {
  const [name, text] = [...sizes].find(([, text]) => !isSize(text)) ?? [];
  if (name === undefined) return null;
  if (/^\s*\d+\s*$/.test(text)) return `${name} is too large.`;
  return `${name} takes a whole number of 0 or more${text.trim() && `, not ${text}`}.`;
}

const checkFails = ({sides}, values) =>
  Boolean(sides) && !RELATIONS[sides[1]](values[sides[0]], values[sides[2]]);

const isOutOfRange = (value) => !(value >= 0 && value < 2 ** 63);

// Says why a call would be refused at these sizes, whichever way its branches went.
function refusal(values) {
  if (badSize()) return badSize();
  const heap = report.heaps.find((heap) => heap.function === report.entry);
  const isSure = ({is_conditional}, ...formulas) =>
    !is_conditional && formulas.every(followsFromInputs);
  const check = heap?.checks.find(
    (check) => checkFails(check, values) && isSure(check, check.sides[0], check.sides[2]),
  );
  if (check)
    return `The model refuses these sizes. It needs ${conditionOf(check)}: ${check.reason}`;
  const slot = heap?.slots.find((s) => isSure(s, s.formula) && isOutOfRange(values[s.formula]));
  const size = slot && report.formulas[slot.formula].text;
  return slot
    ? `The model refuses these sizes: ${size} is negative, undefined or too large.`
    : null;
}

const conditionOf = ({sides, written}) =>
  sides
    ? `${report.formulas[sides[0]].text} ${sides[1]} ${report.formulas[sides[2]].text}`
    : written;

// For the inputs' symbols, and for any other that one of the `formulas` has.
function sizeControls(formulas, changed) {
  const wanted = new Set([...inputSymbols, ...formulas.flatMap((formula) => symbolsOf[formula])]);
  const symbols = report.symbols.filter(({name}) => wanted.has(name) || !isSize(sizes.get(name)));
  return symbols.map(({name, is_input}) => {
    const mark = () => input.setAttribute("aria-invalid", `${!isSize(input.value)}`);
    const oninput = () => {
      sizes.set(name, input.value);
      mark();
      remember();
      changed();
    };
    // A field for numbers would not tell what else has been typed.
    const attributes = {inputmode: "numeric", "aria-label": name, value: sizes.get(name), oninput};
    const input = html("input", attributes);
    mark();
    const title = !is_input && "Not a size of the inputs: it is known only as the model runs.";
    return html("label.size", {title}, html("code.symbol", name), is_input ? "=" : "if", input);
  });
}
