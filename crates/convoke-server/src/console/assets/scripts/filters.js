// Applies a list's filters as they are typed, in place, and keeps them in step with the address.

import { refresh } from "./refresh.js";

const TYPING_PAUSE_MS = 250;

/** @type {number | undefined} */
let timer;
/** The field that made the newest history entry. More typing in it changes that entry. @type {EventTarget | undefined} */
let lastTyped;

/**
 * @param {HTMLFormElement} form
 * @param {EventTarget} [typedIn]
 */
function apply(form, typedIn) {
  clearTimeout(timer);
  const query = new URLSearchParams();
  for (const [name, value] of new FormData(form)) {
    if (String(value).trim()) query.set(name, String(value).trim());
  }
  const address = location.pathname + (query.size ? `?${query}` : "");
  if (address === location.pathname + location.search) return;
  history[typedIn && typedIn === lastTyped ? "replaceState" : "pushState"](null, "", address);
  lastTyped = typedIn;
  refresh();
}

/** @param {Event} event */
function changed(event) {
  const { target } = event;
  const form = target instanceof Element && target.closest("form.filter");
  if (!(form instanceof HTMLFormElement && target)) return;
  clearTimeout(timer);
  if (target instanceof HTMLSelectElement) apply(form);
  else if (!(event instanceof InputEvent && event.isComposing)) timer = setTimeout(apply, TYPING_PAUSE_MS, form, target);
}

function showAddress() {
  clearTimeout(timer);
  lastTyped = undefined;
  const query = new URLSearchParams(location.search);
  for (const field of document.querySelectorAll("form.filter [name]")) {
    if (field instanceof HTMLInputElement) field.value = query.get(field.name) ?? "";
    if (!(field instanceof HTMLSelectElement)) continue;
    const wanted = (query.get(field.name) ?? "").trim().toLowerCase();
    if ([...field.options].some(({ value }) => value === wanted)) field.value = wanted;
  }
}

document.addEventListener("input", changed);
document.addEventListener("compositionend", changed);
document.addEventListener("submit", (event) => {
  if (!(event.target instanceof HTMLFormElement && event.target.matches(".filter"))) return;
  event.preventDefault();
  apply(event.target);
});
// A form with several fields and no button is not submitted by Enter.
document.addEventListener("keydown", ({ key, target, isComposing }) => {
  if (key === "Enter" && !isComposing && target instanceof HTMLInputElement && target.form?.matches(".filter")) apply(target.form);
});
addEventListener("popstate", showAddress);
addEventListener("pageshow", ({ persisted }) => persisted && showAddress());
