// Makes a part of the page look like a newer copy, and keeps what a person has typed, opened, focused or scrolled to.

/** These are left as they are. */
const KEPT = "form[data-post], output, textarea, input, select, [data-keep]";

/**
 * Adds new cards at the end, whatever the server's order, and removes none. A card that is no longer listed is sent the
 * event `unlisted`.
 * @param {Element} list
 * @param {Element} updated
 */
function patchCards(list, updated) {
  const listed = new Set([...updated.children].map((card) => card.id));
  for (const card of list.querySelectorAll("form")) {
    if (!listed.has(card.id)) card.dispatchEvent(new Event("unlisted", { bubbles: true }));
  }
  list.append(...[...updated.children].filter((card) => !document.getElementById(card.id)));
}

/**
 * @param {Node} old
 * @param {Node} updated
 */
export function patch(old, updated) {
  if (!(old instanceof Element && updated instanceof Element)) {
    if (old.nodeValue !== updated.nodeValue) old.nodeValue = updated.nodeValue;
    return;
  }
  if (old.id === "items") return patchCards(old, updated);
  // A preview that is kept must still be of the same file.
  if (old.getAttribute("data-preview") !== updated.getAttribute("data-preview")) old.replaceChildren();
  else if (old.matches(KEPT) && updated.matches(KEPT)) return;
  // A turn arrives both with the page and in a stream, so this copy may be the older one.
  if (Number(updated.getAttribute("data-seq")) < Number(old.getAttribute("data-seq")) && old.id === updated.id) return;
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !updated.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of updated.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  patchChildren(old, updated);
}

/**
 * @param {Element} old
 * @param {Element} updated
 */
export function patchChildren(old, updated) {
  // One row or form must never turn into another, so those with an id or an address are matched by that alone.
  const idOf = (/** @type {Node} */ node) => (node instanceof Element && (node.getAttribute("id") ?? node.getAttribute("data-post"))) || "";
  const wanted = new Set([...updated.childNodes].map(idOf));
  for (const child of [...old.childNodes]) {
    if (idOf(child) && !wanted.has(idOf(child))) child.remove();
  }
  const known = new Map([...old.childNodes].map((child) => [idOf(child), child]));
  let next = old.firstChild;
  for (const child of [...updated.childNodes]) {
    const same = idOf(child) && known.get(idOf(child));
    while (same && same.parentNode === old && next && next !== same) {
      const passed = next;
      next = next.nextSibling;
      passed.remove();
    }
    known.delete(idOf(child));
    if (next?.nodeName === child.nodeName && idOf(next) === idOf(child)) {
      patch(next, child);
      next = next.nextSibling;
    } else {
      old.insertBefore(child, next);
    }
  }
  while (next?.nextSibling) next.nextSibling.remove();
  next?.remove();
}
