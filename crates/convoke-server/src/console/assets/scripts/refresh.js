// Keeps the page up to date by fetching it again. After each change, the document gets the event `updated`.

import { secondsToWait } from "./api.js";
import { patch } from "./patch.js";
import { changeInPlace } from "./pointer.js";
import { isZoneNew, localize, t } from "./words.js";

const POLL_MS = 3000;
const REFRESH_GAP_MS = 250;

/** @type {Promise<void> | undefined} */
let fetching;
let isStale = false;

export function announceUpdate() {
  document.dispatchEvent(new Event("updated"));
}

/**
 * Parses markup from the server, and puts it in the reader's language and zone.
 * @param {string} html
 * @returns {Document}
 */
export function parse(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  localize(page);
  return page;
}

/** @param {string} text */
function showConnection(text) {
  const notice = document.getElementById("connection");
  notice?.replaceChildren(text);
  notice?.toggleAttribute("hidden", !text);
}

/** @returns {Promise<number>} How long to wait before the next request. */
async function fetchPage() {
  const address = location.href;
  const version = document.querySelector("main")?.dataset.version;
  const response = await fetch(address, { headers: version ? { "If-None-Match": version } : {} }).catch(() => undefined);
  const html = await response?.text().catch(() => undefined);
  if (!response || html === undefined || response.status >= 500) {
    showConnection(t("The server does not answer. This page will catch up when it does."));
  } else if (response.status === 429) {
    showConnection(t("Too many requests. This page will catch up in a moment."));
    return 1000 * secondsToWait(response);
  } else if (address !== location.href) {
    isStale = true;
  } else if (response.status >= 400) {
    location.reload();
  } else {
    showConnection("");
    if (response.ok) show(parse(html));
    announceUpdate();
  }
  return REFRESH_GAP_MS;
}

/** @param {Document} page */
function show(page) {
  document.title = page.title;
  changeInPlace(() => {
    for (const part of ["main", ".top"]) {
      const old = document.querySelector(part);
      const updated = page.querySelector(part);
      if (old && updated) patch(old, updated);
    }
  });
}

async function fetchWhileStale() {
  while (isStale) {
    isStale = false;
    const gap = await fetchPage();
    if (gap > REFRESH_GAP_MS) isStale = true;
    await new Promise((done) => setTimeout(done, gap));
  }
  fetching = undefined;
}

/** @returns {Promise<void>} */
export function refresh() {
  isStale = true;
  return (fetching ??= fetchWhileStale());
}

/**
 * Shows another address of the same page, without loading it anew.
 * @param {string} address
 * @returns {Promise<void>}
 */
export function visit(address) {
  history.pushState(null, "", address);
  return refresh();
}

document.addEventListener("click", (event) => {
  const href = event.target instanceof Element && event.target.closest("[data-stay]")?.getAttribute("href");
  if (!href || !href.startsWith("?") || event.ctrlKey || event.metaKey || event.shiftKey) return;
  event.preventDefault();
  const shown = href.includes("retry=") ? ".retry" : !href.includes("prompt=") && ".task header";
  const reveal = () => shown && document.querySelector(shown)?.scrollIntoView({ block: "nearest" });
  document.addEventListener("updated", reveal, { once: true });
  visit(href);
});

const refreshIfLive = () => !document.hidden && document.querySelector("main[data-poll]") && refresh();
setInterval(refreshIfLive, POLL_MS);
addEventListener("popstate", refresh);
addEventListener("online", refreshIfLive);
addEventListener("pageshow", ({ persisted }) => persisted && refresh());
document.addEventListener("visibilitychange", () => refreshIfLive() || announceUpdate());
if (isZoneNew && document.body.matches(".page-usage")) refresh();
