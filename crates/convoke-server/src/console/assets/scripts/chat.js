// The conversation: it follows the turn that is under way, stays at the newest message, and opens the list on a phone.

import { patch, patchChildren } from "./patch.js";
import { changeInPlace } from "./pointer.js";
import { announceUpdate, parse, refresh } from "./refresh.js";

/** A reader who scrolls down to within this many pixels of the end is kept there. */
const NEAR_END = 60;

/** @type {{ run: string, events: EventSource } | undefined} */
let followed;
let isAtEnd = true;

/** @returns {HTMLElement | undefined} The newest turn that has not ended. */
export function liveTurn() {
  return [...document.querySelectorAll(/** @type {"article"} */ (".turn[data-live]"))].at(-1);
}

export function scrollToEnd() {
  isAtEnd = true;
  const scroller = document.getElementById("scroller");
  scroller?.scrollTo(0, scroller.scrollHeight);
}

/**
 * @param {string} id
 * @param {string} html
 * @param {typeof patchChildren} apply
 */
function show(id, html, apply) {
  const old = document.getElementById(id);
  const updated = parse(html).body.firstElementChild;
  if (old && updated) changeInPlace(() => apply(old, updated));
}

// A browser has few connections, so a hidden tab holds none.
function follow() {
  const run = document.hidden ? undefined : liveTurn()?.dataset.live;
  if (followed && (followed.run !== run || followed.events.readyState === EventSource.CLOSED)) {
    followed.events.close();
    followed = undefined;
  }
  if (!run || followed) return;
  const events = new EventSource(`/chat/${run}/live`);
  followed = { run, events };
  events.addEventListener("turn", ({ data }) => {
    show(`turn-${run}`, data, patch);
    // The list of threads changes too, and an unread message may have begun another turn.
    if (liveTurn()?.dataset.live !== run) refresh();
    announceUpdate();
  });
  events.addEventListener("reply", ({ data }) => show(`reply-${run}`, data, patchChildren));
  events.addEventListener("end", () => events.close());
}

/** @param {HTMLElement} scroller */
function keepAtEnd(scroller) {
  let lastTop = 0;
  scroller.addEventListener("scroll", () => {
    const distance = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight;
    isAtEnd = scroller.scrollTop >= lastTop ? isAtEnd || distance < NEAR_END : distance < 2;
    lastTop = scroller.scrollTop;
  });
  // What a person opens must stay where they opened it.
  scroller.addEventListener("click", ({ target }) => {
    if (target instanceof Element && target.closest("summary, #more-turns")) isAtEnd = false;
  });
  const observer = new ResizeObserver(() => isAtEnd && changeInPlace(scrollToEnd));
  for (const element of [scroller, ...scroller.children]) observer.observe(element);
}

const scroller = document.getElementById("scroller");
if (scroller) {
  keepAtEnd(scroller);
  document.addEventListener("updated", follow);
  document.addEventListener("click", ({ target }) => {
    if (!(target instanceof Element) || target.closest("#threads")) return;
    document.body.classList.toggle("shows-threads", Boolean(target.closest("[data-drawer]")));
  });
  document.addEventListener("keydown", ({ key }) => key === "Escape" && document.body.classList.remove("shows-threads"));
}
