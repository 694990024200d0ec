// The reader's language and time zone. `zh.json` has the Chinese for each English text.

const YEAR_SECONDS = 365 * 86400;
const language = document.documentElement.lang;

/** @type {Record<string, string>} */
const translations = language === "en" ? {} : await fetch(new URL("zh.json", import.meta.url)).then((reply) => reply.json(), () => ({}));

/** The keys that start with `~` are the engine's messages. Each `{name}` in them stands for any text. */
const messagePatterns = Object.keys(translations).filter((key) => key.startsWith("~")).map((key) => {
  const source = key.slice(1).replace(/[.*+?^$()|[\]\\]/g, "\\$&").replace(/\{(\w+)\}/g, "(?<$1>.+?)");
  return { key, pattern: new RegExp(`^${source}$`, "s") };
});

/**
 * Translates a text, and fills in its `{names}`.
 * @param {string} text
 * @param {Record<string, string>} [values]
 * @returns {string}
 */
export function t(text, values = {}) {
  return (translations[text] ?? text).replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

/**
 * Translates a message from the server, if it is a known one.
 * @param {string} message
 * @returns {string}
 */
export function translateMessage(message) {
  const known = message.length < 2000 && messagePatterns.find(({ pattern }) => pattern.test(message));
  return known ? t(known.key, known.pattern.exec(message)?.groups) : message;
}

/**
 * Puts a page's times in the reader's zone, and its messages in their language.
 * @param {ParentNode} page
 */
export function localize(page) {
  /** @type {Intl.DateTimeFormatOptions} */
  const options = { month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", hourCycle: "h23" };
  if (!document.body.matches(".page-chat")) options.second = "2-digit";
  const thisYear = new Intl.DateTimeFormat(language, options);
  const otherYear = new Intl.DateTimeFormat(language, { ...options, year: "numeric" });
  for (const time of page.querySelectorAll("time")) {
    const date = new Date(time.dateTime);
    time.textContent = (date.getFullYear() === new Date().getFullYear() ? thisYear : otherYear).format(date);
  }
  for (const message of page.querySelectorAll("[data-message]")) message.textContent = translateMessage(message.textContent ?? "");
}

/**
 * Tells the server a preference, and returns whether that is news to it.
 * @param {string} name
 * @param {string} value
 * @returns {boolean}
 */
function remember(name, value) {
  const isNew = !document.cookie.split("; ").includes(`${name}=${value}`);
  document.cookie = `${name}=${value}; Path=/; Max-Age=${YEAR_SECONDS}; SameSite=Lax`;
  return isNew;
}

/** Whether the server rendered this page without knowing the reader's zone. */
export const isZoneNew = remember("convoke_zone", Intl.DateTimeFormat().resolvedOptions().timeZone);

document.addEventListener("click", ({ target }) => {
  if (!(target instanceof HTMLElement && target.dataset.language)) return;
  remember("convoke_language", target.dataset.language);
  location.reload();
});
