// What the reader has chosen, and the source node, the value and the calls that go with it.
//
// A choice is the key of a name, or of one result of one of the source's nodes.

const SOURCE = "#source";
const sourceKey = (number, result = 0) => keyOf(`${number}.${result}`, SOURCE);

const FATES = {
  computed: "",
  once: "Computed once, when the model is compiled.",
  view: "A view of another tensor, which needs no kernel.",
  host: "Done by the host function, with no kernel.",
  input: "",
  weight: "",
  constant: "Folded away into a constant.",
  sizes: "Folded away into arithmetic on sizes.",
  same: "Folded away: it changes nothing.",
  folded: "Folded away: its neighbours do its work, or nothing needs it.",
  skipped: "Folded away with a branch that never runs.",
};

const keyOfValue = ([scope, name]) => valueKey(name, scope);

const callsByResult = Map.groupBy(
  report.calls.flatMap((call) => call.results.map((name) => [valueKey(name, call.function), call])),
  ([key]) => key,
);

// A value's own node comes first, ahead of any that only passes it on.
const sourceOfValue = new Map(
  report.sources
    .flatMap((source) => source.results.map((result) => ({source, result})))
    .filter(({result}) => result.value)
    .map((found) => [keyOfValue(found.result.value), found])
    .reverse(),
);

let choice = {key: null, calls: []};

function setChoice(key) {
  const [name, scope] = key?.split("\n") ?? [];
  if (scope === SOURCE) {
    const [number, position] = name.split(".");
    const source = report.sources[number];
    if (!source) return setChoice(null);
    const result = source.results[position];
    chosen = result?.value ? keyOfValue(result.value) : key;
    choice = {key, source, result, calls: callsOfSource(source, result)};
  } else {
    const found = sourceOfValue.get(key);
    const calls = found ? callsOfSource(found.source, found.result) : key ? callsOfName(key) : [];
    [chosen, choice] = [key, {key, ...found, calls}];
  }
}

// For an input or a weight, these are the calls that read it.
function callsOfSource(source, result) {
  const isPassedOn = source.fate === "same" && result?.value;
  const maker = isPassedOn && sourceOfValue.get(keyOfValue(result.value))?.source;
  const sources = [maker || source, ...source.readers.map((number) => report.sources[number])];
  const numbers = new Set(sources.flatMap(({calls}) => calls));
  return [...numbers].sort((a, b) => a - b).map((number) => report.calls[number]);
}

// Fusion may have left a value with no tensor, or a kernel with no call. Then its group has one.
function callsOfName(key) {
  const giving = (key) => (callsByResult.get(key) ?? []).map(([, call]) => call);
  const own = [...giving(key), ...report.calls.filter((call) => kernelKey(call.kernel) === key)];
  if (own.length) return own;
  return report.graphs.flatMap((graph) =>
    graph.groups
      .filter(({members}) => members.some((i) => isNamed(graph.nodes[i], graph.function, key)))
      .flatMap(({members}) => graph.nodes[members.at(-1)].names.slice(0, 1))
      .flatMap((name) => giving(valueKey(name, graph.function))),
  );
}

const isNamed = (node, scope, key) =>
  (node.kernel && kernelKey(node.kernel) === key) ||
  node.names.some((name) => valueKey(name, scope) === key);

const isChosenResult = (name, scope) =>
  choice.calls.some((call) => call.function === scope && call.results.includes(name));

const sourceText = (number) => `${report.sources[number].type} ${report.sources[number].name}`;
const sourceName = (number) =>
  reachable(choosable(html(".source", report.sources[number].name), sourceKey(number)));
