// Keeps unsent messages in this browser: their text in `localStorage`, and their files in IndexedDB.

const PREFIX = "convoke-draft ";
const FILES = "files";

/**
 * @typedef {object} Draft
 * @property {string} thread The thread that it is for. A new thread has its name before its first message.
 * @property {string} key Its idempotency key, so that sending it again after a lost reply does nothing new.
 * @property {Record<string, string | boolean>} values What has been typed or chosen, by field.
 */

/**
 * @param {string} name
 * @returns {Draft | undefined}
 */
export function loadDraft(name) {
  return JSON.parse(localStorage.getItem(PREFIX + name) ?? "null") ?? undefined;
}

/**
 * @param {string} name
 * @param {Draft} [draft] Without one, the draft is removed.
 */
export function saveDraft(name, draft) {
  try {
    if (draft) localStorage.setItem(PREFIX + name, JSON.stringify(draft));
    else localStorage.removeItem(PREFIX + name);
  } catch (error) {
    console.warn("The draft is too large to keep.", error);
  }
}

/** @param {(name: string) => void} act It is called when another tab removes a draft. */
export function onDraftRemoved(act) {
  addEventListener("storage", ({ key, newValue }) => key?.startsWith(PREFIX) && newValue === null && act(key.slice(PREFIX.length)));
}

/**
 * @param {(files: IDBObjectStore) => IDBRequest} act
 * @returns {Promise<any>} The request's result, or `undefined` if the browser has no room.
 */
function withFiles(act) {
  return new Promise((resolve) => {
    const opening = indexedDB.open("convoke-drafts");
    opening.onupgradeneeded = () => opening.result.createObjectStore(FILES);
    opening.onerror = () => resolve(undefined);
    opening.onsuccess = () => {
      const transaction = opening.result.transaction(FILES, "readwrite");
      const request = act(transaction.objectStore(FILES));
      transaction.oncomplete = () => resolve(request.result);
      transaction.onabort = () => resolve(undefined);
      opening.result.close();
    };
  });
}

/** @type {(name: string) => Promise<File[]>} */
export const loadFiles = async (name) => (await withFiles((store) => store.get(name))) ?? [];

/** @type {(name: string, files: File[]) => Promise<void>} */
export const saveFiles = (name, files) => withFiles((store) => (files.length ? store.put(files, name) : store.delete(name)));

// The next person at this browser must not find them.
document.addEventListener("submit", async (event) => {
  const form = event.target;
  if (!(form instanceof HTMLFormElement && form.getAttribute("action") === "/signout")) return;
  event.preventDefault();
  for (const key of Object.keys(localStorage)) {
    if (key.startsWith(PREFIX)) localStorage.removeItem(key);
  }
  sessionStorage.clear();
  await withFiles((store) => store.clear());
  form.submit();
});
