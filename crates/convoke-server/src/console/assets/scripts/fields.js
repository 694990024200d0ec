// Reads the fields that `forms.rs` builds, as JSON text. A field that was not changed gives exactly its original value.

import { changeInPlace } from "./pointer.js";
import { t } from "./words.js";

/** @typedef {HTMLInputElement | HTMLTextAreaElement | HTMLSelectElement} Control */

const NUMBER = /^([+-]?)(\d{1,3}(?:,\d{3})+|\d*)(?:\.(\d*))?(e[+-]?\d+)?$/i;

/**
 * @param {ParentNode} within
 * @returns {Control[]}
 */
export function controlsIn(within) {
  return [...within.querySelectorAll(/** @type {"input"} */ ("input:not([type=file]), textarea, select"))];
}

/**
 * @param {Control} control
 * @returns {boolean}
 */
export function isChanged(control) {
  if (control instanceof HTMLSelectElement) return !control.selectedOptions[0]?.defaultSelected;
  if (control instanceof HTMLInputElement && control.type === "checkbox") return control.checked !== control.defaultChecked;
  return control.value !== control.defaultValue;
}

/**
 * Sets a control's text, and makes its box fit.
 * @param {Control} control
 * @param {string} text
 */
export function setText(control, text) {
  control.value = text;
  control.closest(".grows")?.setAttribute("data-text", text);
}

/**
 * Moves the focus to a field, and returns an error that names it.
 * @param {Element} field
 * @param {string} problem
 * @returns {Error}
 */
export function fieldError(field, problem) {
  const [control] = controlsIn(field);
  control.setAttribute("aria-invalid", "true");
  control.focus();
  return new Error(t("{field}: {problem}", { field: field.querySelector(".caption, .unseen")?.firstChild?.textContent?.trim() ?? "", problem }));
}

/**
 * Reads a number as people type it, such as `.5`, `03`, `1,200` or `１２`.
 * @param {HTMLElement} field
 * @param {string} text
 * @returns {string}
 */
function readNumber(field, text) {
  const [, sign, whole, fraction = "", exponent = ""] = NUMBER.exec(text.normalize("NFKC").replace("。", ".").replace("−", "-").trim()) ?? [];
  if (!whole && !fraction || /^0\d*,/.test(whole)) throw fieldError(field, t("write a number, such as 12 or 0.5."));
  const decimals = fraction.replace(/0+$/, "");
  const json = `${sign === "-" ? "-" : ""}${whole.replaceAll(",", "").replace(/^0+/, "") || "0"}${decimals && `.${decimals}`}${exponent}`;
  const { kind, minimum, maximum } = field.dataset;
  if (!Number.isFinite(Number(json))) throw fieldError(field, t("this number is too large."));
  if (kind === "integer" && !Number.isInteger(Number(json))) throw fieldError(field, t("write a whole number."));
  if (Number(json) < Number(minimum)) throw fieldError(field, t("the least is {limit}.", { limit: String(Number(minimum)) }));
  if (Number(json) > Number(maximum)) throw fieldError(field, t("the most is {limit}.", { limit: String(Number(maximum)) }));
  return kind === "integer" && exponent ? BigInt(Number(json)).toString() : json;
}

/**
 * The server decides on a pattern that this browser cannot read.
 * @param {string} text
 * @param {string} pattern
 * @returns {boolean}
 */
function mayMatch(text, pattern) {
  try {
    return new RegExp(pattern, "u").test(text);
  } catch {
    return true;
  }
}

/**
 * What an empty field stands for. `undefined` leaves it out.
 * @param {HTMLElement} field
 * @returns {string | undefined}
 */
function readEmpty(field) {
  const { kind, original, required, nullable } = field.dataset;
  if (required === undefined && original === undefined) return undefined;
  if (kind === "choices" || kind === "lines") return "[]";
  if (nullable !== undefined) return "null";
  if (required === undefined) return undefined;
  if (kind === "text" && original !== undefined) return '""';
  throw fieldError(field, t("this is needed."));
}

/**
 * @param {HTMLElement} field
 * @returns {string | undefined}
 */
function readValue(field) {
  const controls = controlsIn(field);
  const { kind, original, pattern } = field.dataset;
  if (original !== undefined && !controls.some(isChanged)) return original;
  if (kind === "choices") {
    const chosen = controls.filter((box) => box.matches(":checked")).map((box) => box.value);
    return chosen.length ? `[${chosen.join(", ")}]` : readEmpty(field);
  }
  const text = controls[0].value;
  if (!(kind === "text" ? text : text.trim())) return readEmpty(field);
  if (kind === "text" && pattern && !mayMatch(text, pattern)) throw fieldError(field, t("this must have the form {pattern}.", { pattern }));
  if (kind === "text") return JSON.stringify(text);
  if (kind === "lines") return JSON.stringify(text.split("\n").map((line) => line.trim()).filter(Boolean));
  if (kind === "number" || kind === "integer") return readNumber(field, text);
  try {
    JSON.parse(text);
  } catch {
    throw fieldError(field, t("this is not valid JSON. Check its quotes, commas and brackets."));
  }
  return text;
}

/**
 * @param {HTMLElement} field
 * @param {boolean} isDraft Whether a field that cannot be read is given as its text, and is no error.
 * @param {string} [indent]
 * @returns {string | undefined}
 */
function readField(field, isDraft, indent = "") {
  if (field.dataset.kind !== "group") {
    try {
      return readValue(field);
    } catch (error) {
      if (isDraft) return JSON.stringify(controlsIn(field)[0].value);
      throw error;
    }
  }
  const { original, required, nullable } = field.dataset;
  if (!controlsIn(field).some(isChanged)) {
    if (original === "null" || original !== undefined && !isDraft) return original;
    if (original === undefined && (required === undefined || nullable !== undefined)) return readEmpty(field);
  }
  const members = [];
  for (const inner of field.querySelectorAll(/** @type {"label"} */ (":scope > .field"))) {
    const json = readField(inner, isDraft, `${indent}  `);
    if (json !== undefined) members.push(`\n${indent}  ${inner.dataset.key}: ${json}`);
  }
  return `{${members.join(",")}\n${indent}}`;
}

/**
 * @param {Element} form An element of the class `fields`.
 * @returns {HTMLElement}
 */
function shownField(form) {
  return /** @type {HTMLElement} */ (form.querySelector(":scope > .field:not([hidden])"));
}

/**
 * Throws an error for the first field that cannot be read.
 * @param {Element} form An element of the class `fields`.
 * @returns {string | undefined}
 */
export function readFields(form) {
  return readField(shownField(form), false);
}

/**
 * Puts one JSON text in the place of a form's fields.
 * @param {Element} form An element of the class `fields`.
 * @returns {Control}
 */
export function switchToJson(form) {
  const [fields, asJson] = form.querySelectorAll(/** @type {"label"} */ (":scope > .field"));
  const [text] = controlsIn(asJson);
  setText(text, readField(fields, true) ?? "");
  fields.hidden = true;
  asJson.hidden = false;
  form.querySelector("[data-to-json]")?.setAttribute("hidden", "");
  return text;
}

/** @param {Element} form An element of the class `fields`, which shows its fields again. */
export function switchToFields(form) {
  const [fields, asJson] = form.querySelectorAll(/** @type {"label"} */ (":scope > .field"));
  if (!asJson) return;
  fields.hidden = false;
  asJson.hidden = true;
  form.querySelector("[data-to-json]")?.removeAttribute("hidden");
}

document.addEventListener("click", ({ target }) => {
  const form = target instanceof Element && target.matches("[data-to-json]") && target.closest(".fields");
  if (form) changeInPlace(() => switchToJson(form).focus());
});

document.addEventListener("input", ({ target }) => {
  if (target instanceof Element) target.removeAttribute("aria-invalid");
  if (target instanceof HTMLTextAreaElement) changeInPlace(() => target.closest(".grows")?.setAttribute("data-text", target.value));
});

// Enter in a one-line field would press the card's first button, which approves.
document.addEventListener("keydown", (event) => {
  if (event.key === "Enter" && event.target instanceof Element && event.target.matches(".item :is(input, select)")) event.preventDefault();
});
