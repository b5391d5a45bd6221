// The search box.

const MOST_SUGGESTIONS = 30;

// From what one may type to the keys that have that name. It is built at the first search.
let directory = null;
function searchable() {
  if (directory) return directory;
  directory = new Map();
  const add = (text, key) => directory.set(text, (directory.get(text) ?? new Set()).add(key));
  report.sources.forEach(({name}, number) => add(name, sourceKey(number)));
  report.sources.forEach(({results}, number) =>
    results.forEach(({tensor}, position) => add(tensor, sourceKey(number, position))),
  );
  for (const name of symbolNames) add(name, keyOf(name));
  const ofSource = new Set(directory.keys());
  const entryFirst = ([a], [b]) => (b === report.entry) - (a === report.entry);
  const functions = report.stages.flatMap((stage) => stage.functions ?? []);
  for (const [scope, rows] of functions.sort(entryFirst)) {
    add(`@${scope}`, kernelKey(scope));
    for (const row of rows) {
      const [made] = report.lines[Math.floor(row / 3)].split(/ = |\{$/);
      for (const name of made.match(/%[\w$.]+|H\[\d+\]/g) ?? [])
        if (!ofSource.has(name)) add(name, tokenKey(name, scope));
    }
  }
  return directory;
}

// The shortest first, which is the closest.
function matches(text) {
  const wanted = text.toLowerCase();
  const found = [...searchable().keys()].filter((name) => name.toLowerCase().includes(wanted));
  return found.sort((a, b) => a.length - b.length);
}

// The same search again goes on to the next match.
let lastSearch = null;
function search(typed) {
  const text = searchable().has(typed) ? typed : typed.trim();
  if (!text) return;
  const names = searchable().has(text) ? [text] : matches(text);
  const keys = [...new Set(names.flatMap((name) => [...searchable().get(name)]))];
  if (!keys.length) return tell(`Nothing is called “${text}”.`, true);
  const index = text === lastSearch ? (keys.indexOf(choice.key) + 1) % keys.length : 0;
  go(viewFor(keys[index]), keys[index]);
  lastSearch = text;
  if (keys.length > 1) tell(`${index + 1} of ${keys.length}. Enter finds the next.`);
}

function tell(message, isProblem = false) {
  part("found").textContent = message;
  part("found").className = isProblem ? "missing" : "note";
}

part("search").addEventListener("input", ({target: {value}, inputType}) => {
  const suggested = value ? matches(value).slice(0, MOST_SUGGESTIONS) : [];
  part("names").replaceChildren(...suggested.map((value) => html("option", {value})));
  lastSearch = null;
  tell("");
  // That is how browsers report that a suggestion has been picked.
  if (inputType === undefined || inputType === "insertReplacementText") search(value);
});
part("search").addEventListener("keydown", ({key, target, isComposing}) => {
  if (key === "Enter" && !isComposing) search(target.value);
});
