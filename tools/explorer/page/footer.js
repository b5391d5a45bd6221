// The footer, which says what the choice is and what has become of it.

function drawFooter() {
  const hint = "Click a node, value, kernel, slot or symbol to follow it through every stage.";
  if (!choice.key) return part("chosen").replaceChildren(html(".note", hint));
  const clear = html("button", {onclick: () => choose(null)}, "Clear");
  part("chosen").replaceChildren(html("div.facts", describeName(), describeCalls()), clear);
}

const fact = (kind, label, ...value) =>
  html(".fact", label && html(".note", label, " "), html(`.about-${kind}`, value));

function describeName() {
  const {source, result} = choice;
  const [name, scope] = chosen.split("\n");
  const graph = report.graphs.find((graph) => graph.function === scope);
  const node = graph?.nodes.find((node) => node.names.includes(name.slice(1)));
  const type = result?.type ?? node?.types[node.names.indexOf(name.slice(1))];
  const hasOwnName = result && ![source.name, name].includes(result.tensor);
  const fate = source?.fate === "same" && !result?.value ? "folded" : source?.fate;
  const others = source ? [] : (node?.sources ?? []);
  return [
    source && fact("node", source.type, html("strong", source.name)),
    hasOwnName && fact("tensor", "gives", result.tensor),
    scope !== SOURCE && fact("value", "", code(name, scope)),
    type && fact("type", "", code(shortTypes(type))),
    result?.elements && fact("elements", "holds", code(result.elements)),
    others.length > 0 && fact("sources", "from", spaced(others.map(sourceName))),
    FATES[fate] && fact("fate", "", FATES[fate]),
  ];
}

function describeCalls() {
  const {source, calls} = choice;
  const readers = source?.readers ?? [];
  const isGiven = ["input", "weight"].includes(source?.fate);
  const isKernel = calls.some((call) => kernelKey(call.kernel) === chosen);
  const chips = (isOnce) => {
    const names = new Set(calls.filter((call) => call.runs_once === isOnce).map((c) => c.kernel));
    return isKernel ? [] : spaced([...names].map(kernelChip));
  };
  const [always, once] = [chips(false), chips(true)];
  const label = readers.length ? "in" : source?.fate === "same" ? "It comes from" : "computed in";
  const times = report.timing.kernels.filter(kernelsView.isChosen).map((call) => call.seconds);
  return [
    isGiven && !readers.length && fact("fate", "", "No node reads it."),
    readers.length > 0 && fact("readers", "read by", spaced(readers.map(sourceName))),
    always.length > 0 && fact("kernels", label, always),
    once.length > 0 && fact("prepared", "prepared once in", once),
    times.length > 0 && fact("time", `${plural(times.length, "call")}:`, duration(sum(times))),
  ];
}
