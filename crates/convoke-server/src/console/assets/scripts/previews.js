// Loads the previews of files when they are opened, and copies answers and code.

import { patchChildren } from "./patch.js";
import { parse } from "./refresh.js";
import { t } from "./words.js";

const CONFIRMATION_MS = 1500;

/** @type {WeakSet<Element>} */
const loading = new WeakSet();

/** @param {Element} preview */
async function load(preview) {
  loading.add(preview);
  const response = await fetch(preview.getAttribute("data-preview") ?? "").catch(() => undefined);
  const html = response?.ok && (await response.text().catch(() => undefined));
  if (html) patchChildren(preview, parse(html).body);
  loading.delete(preview);
}

function loadOpenPreviews() {
  for (const preview of document.querySelectorAll("details[open] > [data-preview]:empty")) {
    if (!loading.has(preview)) load(preview);
  }
}

function addCopyButtons() {
  for (const block of document.querySelectorAll(".answer .code-block:not(:has(button))")) {
    const button = Object.assign(document.createElement("button"), { type: "button", className: "link", textContent: t("Copy") });
    button.dataset.copy = block.textContent ?? "";
    block.append(button);
  }
}

/** @param {HTMLElement} button */
function copy(button) {
  // `navigator.clipboard` is missing on plain HTTP, where many teams serve the console.
  const fill = (/** @type {ClipboardEvent} */ event) => {
    event.clipboardData?.setData("text/plain", button.dataset.copy ?? "");
    event.preventDefault();
  };
  document.addEventListener("copy", fill);
  if (document.execCommand("copy")) button.textContent = t("Copied");
  document.removeEventListener("copy", fill);
  setTimeout(() => (button.textContent = t("Copy")), CONFIRMATION_MS);
}

document.addEventListener("toggle", loadOpenPreviews, true);
document.addEventListener("updated", loadOpenPreviews);
document.addEventListener("updated", addCopyButtons);
document.addEventListener("click", ({ target }) => target instanceof HTMLElement && "copy" in target.dataset && copy(target));
