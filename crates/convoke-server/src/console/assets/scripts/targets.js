// The choice of an agent or workflow, and its input: free text, or the form of its schema.

import { controlsIn, fieldError, isChanged, readFields, setText } from "./fields.js";
import { t } from "./words.js";

/** @type {(form: Element) => HTMLSelectElement} */
export const choiceOf = (form) => /** @type {HTMLSelectElement} */ (form.querySelector("select[name=to]"));
/** @type {(form: Element) => HTMLTextAreaElement} */
export const textOf = (form) => /** @type {HTMLTextAreaElement} */ (form.querySelector("textarea[name=input]"));
/** @type {(form: Element) => HTMLInputElement} */
export const dryRunOf = (form) => /** @type {HTMLInputElement} */ (form.querySelector("input[name=dry_run]"));
/** @type {(form: Element) => Element | null} */
const shownFields = (form) => form.querySelector(".target-form:not([hidden]) .fields");
/** @type {(control: Element) => string} */
const nameOf = (control) => `${control.closest(".field")?.getAttribute("data-kind")} ${control.closest(".field")?.getAttribute("data-key")}`;

/** @param {Element} form */
export function showTarget(form) {
  for (const part of document.querySelectorAll("[data-target]")) {
    part.toggleAttribute("hidden", part.getAttribute("data-target") !== choiceOf(form).value);
  }
  form.querySelector(".request-text")?.toggleAttribute("hidden", Boolean(shownFields(form)));
}

/**
 * Shows the newly chosen target, and copies what has been typed to its fields. The earlier fields keep it too.
 * @param {Element} form
 */
function changeTarget(form) {
  const shownControls = () => {
    const fields = shownFields(form);
    return fields ? controlsIn(fields).filter((control) => control.matches("textarea, input:not([type])") && !control.closest("[hidden]")) : [textOf(form)];
  };
  const isText = (/** @type {Element} */ control) => control === textOf(form) || nameOf(control).startsWith("text ");
  const typed = shownControls().filter(isChanged);
  showTarget(form);
  const controls = shownControls();
  const unplaced = typed.filter((from) => {
    const same = controls.find((to) => nameOf(to) === nameOf(from));
    if (same) setText(same, from.value);
    return !same;
  });
  const request = unplaced.find(isText);
  const place = controls.find((control) => isText(control) && !control.value);
  if (request && place) setText(place, request.value);
}

/**
 * The input as JSON, or `undefined` if there is none. Throws an error that a person can read.
 * @param {Element} form
 * @param {boolean} hasFiles
 * @returns {string | undefined}
 */
export function readInput(form, hasFiles) {
  const fields = shownFields(form);
  if (fields) return readFields(fields);
  const text = textOf(form);
  if (text.value.trim()) return JSON.stringify(text.value);
  if (hasFiles || !choiceOf(form).selectedOptions[0].hasAttribute("data-needs-text")) return undefined;
  throw fieldError(text.closest("label") ?? form, t("this is needed."));
}

for (const choice of document.querySelectorAll(/** @type {"select"} */ ("select[name=to]"))) {
  const { form } = choice;
  if (!form) continue;
  choice.addEventListener("input", () => changeTarget(form));
  addEventListener("pageshow", () => showTarget(form));
  showTarget(form);
}
