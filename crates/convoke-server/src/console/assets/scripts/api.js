// Calls the REST API, and words its failures for people.

import { t, translateMessage } from "./words.js";

/**
 * @param {Response} response
 * @returns {number}
 */
export function secondsToWait(response) {
  return Number(response.headers.get("retry-after")) || 1;
}

/**
 * `crypto.randomUUID` is missing on plain HTTP.
 * @returns {string}
 */
export function randomId() {
  return [...crypto.getRandomValues(new Uint8Array(10))].map((byte) => byte.toString(16).padStart(2, "0")).join("");
}

/**
 * Returns the reply, or throws an error whose message can be shown. With a `key`, a repeat does nothing new.
 * @param {string} path
 * @param {{ body?: string, key?: string, method?: string }} [options]
 * @returns {Promise<any>}
 */
export async function callApi(path, { body, key, method = "POST" } = {}) {
  const response = await fetch(path, { method, body, headers: key ? { "Idempotency-Key": key } : {} }).catch(() => undefined);
  const reply = await response?.json().catch(() => undefined);
  if (response?.ok && reply) return reply;
  if (response?.status === 429) throw new Error(t("Too many requests. Try again in {seconds} s.", { seconds: String(secondsToWait(response)) }));
  if (response?.status === 401) throw new Error(t("You are signed out. Reload the page to sign in."));
  if (response?.status === 413) throw new Error(t("This is too large to send."));
  throw new Error(reply?.error ? translateMessage(reply.error.message) : t("The server does not answer. Try again."));
}

/**
 * A JSON object's text. The members are JSON already, so that long numbers keep their digits.
 * @param {Record<string, string | undefined>} members
 * @returns {string}
 */
export function jsonObject(members) {
  const given = Object.entries(members).filter(([, json]) => json !== undefined);
  return `{${given.map(([name, json]) => `${JSON.stringify(name)}:${json}`).join(",")}}`;
}
