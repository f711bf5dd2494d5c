// Bringing the page up to date under the operator's hands.
//
// Whatever has not changed stays the very same node, so a selection, an open menu, a half-typed word and the
// keyboard's place all survive. An element with a `data-id` is built once and then left alone.

const HANDLERS = ["onclick", "onchange", "oninput", "onsubmit"];
/** The element that last had the keyboard outside a dialog, and then those around it. */
let trail = [];

addEventListener("focusin", (event) => {
  if (!event.target.closest("dialog")) trail = event.composedPath().filter((node) => node instanceof HTMLElement);
});
addEventListener("pointerdown", ({ target }) => target.closest("dialog") || (trail = []));

/** If the keyboard's element has gone, gives it to the one that stands for it, or to what was around it. */
export function restoreFocus() {
  const [last] = trail;
  if (!last || document.activeElement !== document.body || document.querySelector("dialog[open]")) return;
  const twin = [...document.querySelectorAll("[data-key]")].find(({ dataset }) => dataset.key === last.dataset.key);
  const around = trail.find((element) => element.isConnected);
  const next = last.isConnected ? last : twin ?? around.querySelector("article") ?? around;
  if (!next.hasAttribute("tabindex") && next.tabIndex < 0) next.tabIndex = -1;
  next.focus({ preventScroll: true });
}

/** Makes the children of `element` look like `children`. */
export function redraw(element, children) {
  merge(element, [children].flat(Infinity).filter(Boolean));
  restoreFocus();
}

const whole = (node) => node.dataset?.id ?? node.outerHTML ?? `"${node.data}`;
const outside = (node) => (node.tagName && !node.dataset.id ? shell(node) : node);
const shell = (element) => [element.tagName, ...[...element.attributes]
  .filter(({ name }) => !(name === "tabindex" && element.tabIndex < 0)).map(({ name, value }) => `${name}=${value}`)].join(" ");

function merge(parent, fresh) {
  const spare = new Set(parent.childNodes);
  const kept = new Map();
  for (const likeness of [whole, outside]) {
    const pool = Map.groupBy(spare, likeness);
    for (const node of fresh.filter((node) => !kept.has(node))) {
      const old = pool.get(likeness(node))?.shift();
      if (old) kept.set(node, old), spare.delete(old);
    }
  }
  spare.forEach((node) => node.remove());
  let next = parent.firstChild;
  for (const node of fresh) {
    const wanted = kept.has(node) ? update(kept.get(node), node) : node;
    if (wanted === next) next = next.nextSibling;
    else parent.insertBefore(wanted, next);
  }
}

function update(old, fresh) {
  if (!old.tagName || old.dataset.id) return old;
  const { value } = fresh;
  for (const handler of HANDLERS) if (old[handler] || fresh[handler]) old[handler] = fresh[handler];
  merge(old, [...fresh.childNodes]);
  // What is being typed is ahead of the address.
  if (old.matches("select, input") && !old.isAhead && old.value !== value) old.value = value;
  return old;
}
