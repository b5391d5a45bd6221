// Views are drawn anew at each change. The keyboard's focus then passes to the same control there.

const FOCUSABLE = "button, input, select, summary, [tabindex]";
let focused = null;

const identity = (node) =>
  node.id ||
  node.dataset.key ||
  node.getAttribute("aria-label") ||
  (node.matches("button, summary") ? node.firstChild : node.closest("label"))?.textContent ||
  node.className;

const twins = (area, name) =>
  [...area.querySelectorAll(FOCUSABLE)].filter((node) => identity(node) === name);

document.addEventListener("focusin", ({target: node}) => {
  const [area, name] = [node.closest("header, nav, main, footer"), identity(node)];
  focused = {node, area, name, index: twins(area, name).indexOf(node)};
});
document.addEventListener("pointerdown", () => (focused = null));

new MutationObserver(() => {
  if (!focused || focused.node.isConnected || document.activeElement !== document.body) return;
  const found = twins(focused.area, focused.name);
  (found[focused.index] ?? found[0] ?? part("view")).focus({preventScroll: true});
}).observe(document.body, {childList: true, subtree: true});
