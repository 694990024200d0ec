// Makes sure that a press acts on what the person saw, however the page changes under it.

/** How long a person needs to notice that a button has appeared or moved. */
const PAUSE_MS = 1000;
const ACTION_BUTTONS = "form[data-post] button:not([type=button])";

/** @type {WeakMap<Element, number>} */
const pauseTimers = new WeakMap();

/**
 * Makes a button ignore presses for a moment. Unlike `disabled`, this leaves it the keyboard's focus.
 * @param {Element} button
 */
export function pause(button) {
  button.setAttribute("aria-disabled", "true");
  clearTimeout(pauseTimers.get(button));
  pauseTimers.set(button, setTimeout(() => button.removeAttribute("aria-disabled"), PAUSE_MS));
}

/**
 * Scrolls down by `distance`, which may be negative. Where the page is too short for that, it adds blank space.
 * @param {number} distance
 */
function scrollExactly(distance) {
  const { style } = document.documentElement;
  const top = scrollY + distance - (parseFloat(style.getPropertyValue("--gap-above")) || 0);
  style.setProperty("--gap-above", `${Math.max(-top, 0)}px`);
  style.minHeight = `${Math.max(top, 0) + innerHeight}px`;
  scrollTo(scrollX, Math.max(top, 0));
}

/**
 * Changes the page, and keeps the control or card under the pointer where it is. A finger, or a pointer that is
 * still on its way, may be aimed anywhere, so every button that appears or moves is also paused.
 * @param {() => void} change
 */
export function changeInPlace(change) {
  const buttons = () => [...document.querySelectorAll(ACTION_BUTTONS)];
  const positions = new Map(buttons().map((button) => [button, button.getBoundingClientRect()]));
  // On a touch screen, `:hover` stays on whatever was last tapped.
  const hovered = matchMedia("(hover: hover)").matches ? document.querySelectorAll("main :is(a, button, summary, .item):hover") : [];
  const anchor = [...hovered].at(-1);
  const anchorTop = anchor?.getBoundingClientRect().top ?? 0;
  change();
  const distance = anchor?.isConnected ? anchor.getBoundingClientRect().top - anchorTop : 0;
  // A conversation scrolls in its own box.
  if (Math.abs(distance) >= 1 && !anchor?.closest("#conversation, #threads")) scrollExactly(distance);
  const moved = buttons().filter((button) => {
    const before = positions.get(button);
    const after = button.getBoundingClientRect();
    return !before || Math.hypot(after.x - before.x, after.y - before.y) > 2;
  });
  moved.forEach(pause);
}

// The second click of a double click is never a decision, even if the first one loaded this page.
document.addEventListener("click", (event) => {
  const button = event.target instanceof Element && event.target.closest(ACTION_BUTTONS);
  if (button && (event.detail > 1 || button.hasAttribute("aria-disabled"))) event.preventDefault();
});

// Holding Enter down counts as one press.
document.addEventListener("keydown", (event) => {
  const submits = event.target instanceof Element && event.target.matches("form[data-post] :is(button, input, select)");
  if (submits && event.repeat && event.key === "Enter") event.preventDefault();
});
