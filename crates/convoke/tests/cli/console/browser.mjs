// What the console's browser tests share. `console.rs` starts a server, and runs each as `node FILE URL TOKEN`.

import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { createRequire } from "node:module";
import { after, test } from "node:test";

/** @import { Browser, Locator, Page } from "playwright-core" */

export const [url, token] = process.argv.slice(2);

/** @type {Promise<Browser> | undefined} */
let sharedBrowser;

/** @returns {Promise<Browser>} */
export function launch() {
  const { chromium } = createRequire(`${process.env.PEER_NODE_MODULES}/`)("playwright-core");
  return chromium.launch({ executablePath: execFileSync("sh", ["-c", "command -v chromium"]).toString().trim() });
}

/**
 * Calls the API as another person would. It posts if there is a body.
 * @param {string} path
 * @param {object} [body]
 * @returns {Promise<any>}
 */
export async function api(path, body) {
  const headers = { authorization: `Bearer ${token}` };
  const response = await fetch(`${url}/v1${path}`, { method: body ? "POST" : "GET", headers, body: JSON.stringify(body) });
  assert.ok(response.ok, `${path}: ${await response.clone().text()}`);
  return response.json();
}

/**
 * Starts a run, and returns it once it waits or has ended.
 * @param {string} to
 * @param {object | string} input
 */
export async function startRun(to, input) {
  const { run } = await api("/runs", { to, input });
  return api(`/runs/${run}?wait=60`);
}

/**
 * Starts a run, and returns its id once its step waits for an event. `?wait` would sit out its whole time on such a run.
 * @param {string} to
 * @returns {Promise<string>}
 */
export async function startRunToEvent(to) {
  const { run } = await api("/runs", { to, input: {} });
  const deadline = Date.now() + 20_000;
  while ((await api(`/runs/${run}`)).state !== "waiting_subagent") assert.ok(Date.now() < deadline, "its step never waits");
  return run;
}

/**
 * @param {Page} page
 * @param {string} secret
 */
export function signIn(page, secret) {
  return page.request.post("/signin", { form: { token: secret, next: "/healthz" }, headers: { origin: url } });
}

/**
 * Opens a page, and waits until its scripts have run.
 * @param {Page} page
 * @param {string} path
 */
export async function open(page, path) {
  await page.goto(path);
  await isReady(page);
}

/** @param {Page} page */
export function isReady(page) {
  return page.locator("html[data-ready]").waitFor();
}

/**
 * Declares a test that gets a signed-in page and an empty inbox.
 * @param {string} name
 * @param {(page: Page) => Promise<void>} check
 * @param {import("playwright-core").BrowserContextOptions} [options]
 */
export function browserTest(name, check, options = {}) {
  if (!sharedBrowser) {
    sharedBrowser = launch();
    after(async () => (await sharedBrowser)?.close());
  }
  const browser = sharedBrowser;
  test(name, async () => {
    for (const { run } of await api("/runs?state=input_required,waiting_event")) {
      await api(`/runs/${run}/cancel`, {});
      await api(`/runs/${run}?wait=60`);
    }
    const page = await (await browser).newPage({ baseURL: url, viewport: { width: 1100, height: 900 }, ...options });
    page.setDefaultTimeout(20_000);
    /** @type {string[]} */
    const faults = [];
    page.on("pageerror", (error) => faults.push(error.message));
    page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
    page.on("dialog", (dialog) => dialog.accept());
    try {
      await signIn(page, token);
      await check(page);
      assert.deepEqual(faults, []);
    } finally {
      await page.close();
    }
  });
}

/**
 * @param {Page | Locator} within
 * @param {string} name
 */
export function button(within, name) {
  return within.getByRole("button", { name, exact: true });
}

/**
 * Moves the pointer onto an element, and returns the element's box.
 * @param {Locator} element
 */
export async function pointAt(element) {
  await element.hover();
  return element.boundingBox();
}

/**
 * Clicks whatever is under the pointer now. A `clickCount` of 2 is the second half of a double click.
 * @param {Page} page
 * @param {number} [clickCount]
 */
export async function clickInPlace(page, clickCount = 1) {
  await page.mouse.down({ clickCount });
  await page.mouse.up({ clickCount });
}

/**
 * Records the paths that the page posts to from now on. The function returned reads them without a race.
 * @param {Page} page
 * @returns {Promise<() => Promise<string[]>>}
 */
export async function recordPosts(page) {
  const posts = await page.evaluateHandle(() => {
    /** @type {string[]} */
    const paths = [];
    const { fetch } = globalThis;
    globalThis.fetch = (path, options) => {
      if (options?.method === "POST") paths.push(String(path));
      return fetch(path, options);
    };
    return paths;
  });
  return () => posts.jsonValue();
}
