// The chosen name, and IR text in which names can be chosen.
//
// A key is a name with its scope. A value or a slot belongs to one function, and has the same name
// there at every stage. A function or a symbol belongs to the module.

// The key of the name that is marked. choice.js sets it.
let chosen = null;

const keyOf = (text, scope = "") => `${text}\n${scope}`;
const valueKey = (name, scope) => keyOf(`%${name}`, scope);
const kernelKey = (name) => keyOf(`@${name}`);

const symbolNames = new Set(report.symbols.map((symbol) => symbol.name));
const heapOwners = new Map(
  report.heaps.flatMap((heap) => heap.shape_functions.map((name) => [name, heap.function])),
);

const TOKEN = /("(?:\\.|[^"\\])*"|[%@!#?]?[\w$][\w$.]*(?:(?<=\bH)\[\d+\])?)/;

function tokenKey(token, scope) {
  if (token[0] === "%") return keyOf(token, scope);
  if (token.startsWith("H[")) return keyOf(token, heapOwners.get(scope) ?? scope);
  return token[0] === "@" || symbolNames.has(token) ? keyOf(token) : null;
}

function tokenKind(token) {
  if (symbolNames.has(token) || token.startsWith("H[")) return "symbol";
  if (/^\d/.test(token)) return "literal";
  if (/^[!#]|^(b?f|u?i)\d+$/.test(token)) return "type";
  return {"%": "value", "@": "callee", '"': "string"}[token[0]] ?? (token.includes(".") && "op");
}

function choosable(node, key) {
  node.dataset.key = key;
  node.classList.toggle("chosen", key === chosen || key === choice.key);
  return node;
}

// The names in a line of IR are too many for the Tab key, which stops only at these.
const reachable = (node) => fill(node, {tabindex: 0, role: "button"}, []);

function code(text, scope) {
  const parts = text.split(TOKEN).map((token, i) => {
    if (i % 2 === 0 || !tokenKind(token)) return token;
    const [node, key] = [html(`.${tokenKind(token)}`, token), tokenKey(token, scope)];
    return key ? choosable(node, key) : node;
  });
  return html("code", parts);
}

function mentions(text, scope) {
  const [name] = chosen.split("\n");
  return text.includes(name) && text.split(TOKEN).some((t) => t && tokenKey(t, scope) === chosen);
}

// A string is matched too, so that nothing inside one is taken for a type.
const STRING_OR_TENSOR =
  /"(?:\\.|[^"\\])*"|!relax\.tensor<(\[(?:"(?:\\.|[^"\\])*"|[^<>"])*\]|\*), (\w+)>/g;

const shortTypes = (text) =>
  text.replace(STRING_OR_TENSOR, (all, dims, dtype) =>
    dims ? dtype + (dims === "*" ? "[*]" : dims) : all,
  );

const valueName = (name, scope) =>
  reachable(choosable(html("code.value", `%${name}`), valueKey(name, scope)));
const kernelChip = (name) =>
  reachable(choosable(html("code.chip", {style: tint(name)}, `@${name}`), kernelKey(name)));
