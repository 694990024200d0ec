// Keeps a page up to date, and sends its forms to the API. The server renders all markup: text that arrives
// here is only ever appended as text.

const POLL_MS = 3000;
const REFRESH_GAP_MS = 250;
/** How long a person needs to notice that a button has appeared or moved. */
const PAUSE_MS = 1000;
const ACTION_BUTTONS = "form[data-post] button";

/** @type {EventSource | undefined} */
let events;
let isFetching = false;
let isStale = false;
/** @type {WeakMap<Element, number>} */
const pauseTimers = new WeakMap();
/** @type {{ body: string, key: string } | undefined} */
let lastStart;

/**
 * Makes a button ignore presses for a moment. Unlike `disabled`, this leaves it the keyboard's focus.
 * @param {Element} button
 */
function pause(button) {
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
function changeInPlace(change) {
  const buttons = () => [...document.querySelectorAll(ACTION_BUTTONS)];
  const positions = new Map(buttons().map((button) => [button, button.getBoundingClientRect()]));
  // On a touch screen, `:hover` stays on whatever was last tapped.
  const hovered = matchMedia("(hover: hover)").matches ? document.querySelectorAll("main :is(a, button, summary, .item):hover") : [];
  const anchor = [...hovered].at(-1);
  const anchorTop = anchor?.getBoundingClientRect().top ?? 0;
  change();
  const distance = anchor?.isConnected ? anchor.getBoundingClientRect().top - anchorTop : 0;
  if (Math.abs(distance) >= 1) scrollExactly(distance);
  const moved = buttons().filter((button) => {
    const before = positions.get(button);
    const after = button.getBoundingClientRect();
    return !before || Math.hypot(after.x - before.x, after.y - before.y) > 2;
  });
  moved.forEach(pause);
}

/**
 * @param {HTMLFormElement} form
 * @param {boolean} isDisabled
 */
function setDisabled(form, isDisabled) {
  for (const control of form.querySelectorAll("button, input, select, textarea")) control.toggleAttribute("disabled", isDisabled);
}

/**
 * Marks an inbox card as no longer open. It keeps its place and its size until the page is loaded again.
 * @param {HTMLFormElement} card
 * @param {string} outcome
 */
function closeCard(card, outcome) {
  card.classList.add("closed");
  setDisabled(card, true);
  card.querySelector(".outcome")?.replaceChildren(outcome);
}

/**
 * Closes a card that the server no longer lists, with the server's reason. The list has a limit, so the item may
 * still be open.
 * @param {HTMLFormElement} card
 */
async function closeIfDecided(card) {
  const response = await fetch(`/v1/inbox/${card.id.slice("item-".length)}`).catch(() => undefined);
  if (response?.status !== 404 && response?.status !== 409) return;
  const reply = await response.json().catch(() => undefined);
  if (reply && !card.matches(".closed")) closeCard(card, reply.error.message);
}

/**
 * Adds new cards at the end, whatever the server's order, and removes none.
 * @param {Element} list
 * @param {Element} updated
 */
function patchCards(list, updated) {
  const listed = new Set([...updated.children].map((card) => card.id));
  for (const card of list.querySelectorAll("form")) {
    if (!listed.has(card.id) && !card.matches(".closed")) closeIfDecided(card);
  }
  list.append(...[...updated.children].filter((card) => !document.getElementById(card.id)));
}

/**
 * Makes `old` look like `updated`, and keeps what a person has typed, opened, focused or scrolled to.
 * @param {Node} old
 * @param {Node} updated
 */
function patch(old, updated) {
  if (!(old instanceof Element && updated instanceof Element)) {
    if (old.nodeValue !== updated.nodeValue) old.nodeValue = updated.nodeValue;
    return;
  }
  if (old.id === "items") return patchCards(old, updated);
  if (old.matches("form[data-post], output, textarea, input, select")) return;
  for (const { name } of [...old.attributes]) {
    if (name !== "open" && !updated.hasAttribute(name)) old.removeAttribute(name);
  }
  for (const { name, value } of updated.attributes) {
    if (name !== "open" && old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  // One row or form must never turn into another, so those with an id or an address are matched by that alone.
  const idOf = (/** @type {Node} */ node) => (node instanceof Element && (node.getAttribute("id") ?? node.getAttribute("data-post"))) || "";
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

/** @param {ParentNode} page */
function showLocalTimes(page) {
  const format = new Intl.DateTimeFormat(undefined, { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23" });
  for (const time of page.querySelectorAll("time")) time.textContent = format.format(new Date(time.dateTime));
}

async function refresh() {
  isStale = true;
  if (isFetching) return;
  isFetching = true;
  while (isStale) {
    isStale = false;
    const response = await fetch(location.href).catch(() => undefined);
    const html = await response?.text().catch(() => undefined);
    if (response?.status === 401) return location.reload();
    if (response?.ok && html) {
      const page = new DOMParser().parseFromString(html, "text/html");
      showLocalTimes(page);
      changeInPlace(() => {
        for (const part of ["main", ".top"]) {
          const [old, updated] = [document.querySelector(part), page.querySelector(part)];
          if (old && updated) patch(old, updated);
        }
      });
      follow();
    }
    document.getElementById("offline")?.toggleAttribute("hidden", Boolean(response?.ok));
    await new Promise((done) => setTimeout(done, REFRESH_GAP_MS));
  }
  isFetching = false;
}

/** Listens for as long as the page shows an unfinished run. A browser has few connections, so a hidden tab holds none. */
function follow() {
  const run = !document.hidden && document.querySelector("main")?.dataset.run;
  if (!run) {
    events?.close();
    events = undefined;
  } else if (!events) {
    events = new EventSource(`/v1/runs/${run}/events?text=true&after=${document.querySelector("main")?.dataset.seq}`);
    events.addEventListener("message", refresh);
    events.addEventListener("text", (event) => {
      const { task, text } = JSON.parse(event.data);
      document.querySelector(`.stream[data-task="${CSS.escape(task)}"]`)?.append(text);
    });
    for (const name of ["reply_started", "reply_withdrawn"]) {
      events.addEventListener(name, (event) => {
        const { task } = JSON.parse(event.data);
        document.querySelector(`.stream[data-task="${CSS.escape(task)}"]`)?.replaceChildren();
      });
    }
  }
}

/**
 * The fields as a JSON object. JSON that a person typed is passed on as typed, so that long numbers keep their digits.
 * @param {HTMLFormElement | HTMLFieldSetElement} group
 * @param {string} verb The button's value. A field with `data-for` goes only with that button.
 * @returns {string}
 */
function bodyOf(group, verb) {
  const members = [];
  for (const field of group.querySelectorAll("[name]")) {
    if (field.parentElement?.closest("fieldset, form") !== group) continue;
    const name = JSON.stringify(field.getAttribute("name"));
    if (field instanceof HTMLFieldSetElement) members.push(`${name}:${bodyOf(field, verb)}`);
    if (!(field instanceof HTMLInputElement || field instanceof HTMLTextAreaElement || field instanceof HTMLSelectElement)) continue;
    const { value, dataset } = field;
    const isLeftOut = "ifChanged" in dataset ? value === field.textContent : value === "";
    if (isLeftOut || (dataset.for ?? verb) !== verb) continue;
    try {
      if ("json" in dataset) JSON.parse(value);
    } catch (error) {
      throw new Error(`${name} is not JSON. ${error}`, { cause: error });
    }
    members.push(`${name}:${"json" in dataset ? value : JSON.stringify(value)}`);
  }
  return `{${members.join(",")}}`;
}

/**
 * The same request gets the same key, so pressing Start again after a lost reply finds the first run.
 * @param {string} body
 * @returns {string}
 */
function idempotencyKey(body) {
  // `crypto.randomUUID` is missing on plain HTTP.
  if (lastStart?.body !== body) lastStart = { body, key: crypto.getRandomValues(new Uint32Array(4)).join("-") };
  return lastStart.key;
}

/**
 * Sends a form to the API. It is usable again afterwards, unless it has closed a card or is opening a run's page.
 * @param {HTMLFormElement} form
 * @param {HTMLElement | null} button
 */
async function send(form, button) {
  const verb = button?.getAttribute("value") ?? "";
  const opensRun = "opensRun" in form.dataset;
  const showError = (/** @type {string} */ text) => changeInPlace(() => form.querySelector("output.error")?.replaceChildren(text));
  try {
    const body = bodyOf(form, verb);
    setDisabled(form, true);
    const headers = opensRun ? { "Idempotency-Key": idempotencyKey(body) } : undefined;
    const response = await fetch(form.dataset.post + verb, { method: "POST", headers, body });
    const reply = await response.json();
    if (!response.ok) throw new Error(reply.error.message);
    showError("");
    if (opensRun) return location.assign(`/runs/${reply.run}`);
    if (form.matches(".item")) closeCard(form, `You chose “${button?.textContent}”.`);
    else if (button) pause(button);
    refresh();
  } catch (error) {
    showError(error instanceof Error ? error.message : String(error));
  }
  setDisabled(form, form.matches(".closed"));
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement && form.dataset.post)) return;
  event.preventDefault();
  if (!form.dataset.confirm || confirm(form.dataset.confirm)) send(form, event.submitter);
});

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

document.addEventListener("input", ({ target }) => {
  if (target instanceof HTMLTextAreaElement) changeInPlace(() => target.closest(".grows")?.setAttribute("data-text", target.value));
});

document.addEventListener("change", ({ target }) => {
  if (!(target instanceof HTMLSelectElement && "submit" in target.dataset)) return;
  target.form?.requestSubmit();
  // The choice belongs to the next page. This one must show its own, both while that loads and after Back.
  target.form?.reset();
});

// Back can restore the New form as it was left: disabled, and with the key of the run that it started.
addEventListener("pageshow", ({ persisted }) => {
  if (persisted) lastStart = undefined;
  const form = document.querySelector("form[data-opens-run]");
  if (form instanceof HTMLFormElement) setDisabled(form, false);
});

document.addEventListener("click", async (event) => {
  const href = event.target instanceof Element && event.target.closest("[data-stay]")?.getAttribute("href");
  if (!href || !href.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  history.pushState(null, "", href);
  await refresh();
  if (!href.includes("prompt=")) document.querySelector(".task header")?.scrollIntoView({ block: "nearest" });
});

const refreshIfLive = () => !document.hidden && document.querySelector("main[data-poll], main[data-run]") && refresh();
setInterval(refreshIfLive, POLL_MS);
addEventListener("popstate", refresh);
document.addEventListener("visibilitychange", () => refreshIfLive() || follow());
showLocalTimes(document);
follow();
