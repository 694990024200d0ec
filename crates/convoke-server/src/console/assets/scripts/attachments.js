// The files of a message: taken by button, drop or paste, listed above it, and encoded for the API.

import { t } from "./words.js";

/** The server's limit for one message. */
export const MAX_MEBIBYTES = 256;

/**
 * Calls `add` with the files that a person picks, drops anywhere on the page, or pastes.
 * @param {HTMLFormElement} form
 * @param {(files: File[]) => void} add
 */
export function takeFiles(form, add) {
  const picker = /** @type {HTMLInputElement} */ (form.querySelector("input[type=file]"));
  form.querySelector("[data-attach]")?.addEventListener("click", () => picker.click());
  picker.addEventListener("change", () => {
    add([...(picker.files ?? [])]);
    picker.value = "";
  });
  form.addEventListener("paste", (event) => {
    // Office programs copy text together with a picture of it.
    const data = event.clipboardData;
    if (!data?.files.length || (data.types.includes("text/html") && data.types.includes("text/plain"))) return;
    event.preventDefault();
    add([...data.files]);
  });
  for (const name of /** @type {const} */ (["dragover", "dragleave", "drop"])) {
    document.addEventListener(name, (event) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      form.classList.toggle("takes-drop", name === "dragover");
      if (name === "drop") add([...event.dataTransfer.files]);
    });
  }
}

/**
 * A browser names every pasted picture `image.png`, so a name that is taken gets a number.
 * @param {File} file
 * @param {File[]} others
 * @returns {File}
 */
export function withFreeName(file, others) {
  let { name } = file;
  for (let number = 2; others.some((other) => other.name === name); number++) name = file.name.replace(/(\.[^.]*)?$/, ` (${number})$1`);
  return name === file.name ? file : new File([file], name, { type: file.type });
}

/**
 * @param {Element} list
 * @param {File[]} files
 * @param {(file: File) => void} remove
 */
export function showFiles(list, files, remove) {
  list.toggleAttribute("hidden", !files.length);
  list.replaceChildren(...files.map((file) => {
    const chip = Object.assign(document.createElement("li"), { className: "chip" });
    if (file.type.startsWith("image/")) {
      const picture = Object.assign(new Image(), { src: URL.createObjectURL(file), alt: "" });
      picture.onload = () => URL.revokeObjectURL(picture.src);
      chip.append(picture);
    }
    const button = Object.assign(document.createElement("button"), { type: "button", textContent: "×", onclick: () => remove(file) });
    button.setAttribute("aria-label", t("Remove {name}", { name: file.name }));
    chip.append(Object.assign(document.createElement("bdi"), { textContent: file.name }), button);
    return chip;
  }));
}

/**
 * @param {File} file
 * @returns {Promise<{ name: string, base64: string }>}
 */
export function encode(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ name: file.name, base64: String(reader.result).split(",")[1] ?? "" });
    reader.onerror = () => reject(new Error(t("{name} cannot be read. Attach it again, if it is a file.", { name: file.name })));
    reader.readAsDataURL(file);
  });
}
