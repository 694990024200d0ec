// The New form starts one run, of the agent that it shows.

import assert from "node:assert/strict";
import { api, browserTest, button, clickInPlace, isReady, open, recordPosts } from "./browser.mjs";

/** @import { Page } from "playwright-core" */

/** @type {(thread: string) => Promise<{ to: string, input: unknown }[]>} */
const runsOf = (thread) => api(`/runs?thread=${thread}`);

/**
 * @param {Page} page
 * @param {string} thread
 */
async function openForm(page, thread) {
  await open(page, "/new?to=hello");
  await page.getByLabel("Thread").fill(thread);
}

/** @param {Page} page */
async function start(page) {
  await button(page, "Start").click();
  await page.waitForURL("**/runs/*");
}

browserTest("Start makes one run while its page loads, and another once the form is restored", async (page) => {
  await openForm(page, "double");
  const posts = await recordPosts(page);
  // A browser stays on the old page after a 204, as it does while a slow page loads.
  await page.route(/(?<!v1)\/runs\//, (route) => route.fulfill({ status: 204 }));
  const navigation = page.waitForResponse((response) => response.status() === 204);
  await button(page, "Start").click();
  await navigation;
  await clickInPlace(page, 2);
  await clickInPlace(page);
  assert.deepEqual(await posts(), ["/v1/runs"]);

  // Chromium keeps these pages out of its back/forward cache, so this sends the event that other browsers would.
  await page.evaluate(() => globalThis.dispatchEvent(new globalThis.PageTransitionEvent("pageshow", { persisted: true })));
  await page.unrouteAll();
  await start(page);
  assert.equal((await runsOf("double")).length, 2);
});

browserTest("Start after a lost reply finds the first run, and after Back makes another", async (page) => {
  await openForm(page, "lost");
  await page.route("**/v1/runs", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await button(page, "Start").click();
  await page.locator(".error", { hasText: /./ }).waitFor();
  await start(page);
  assert.equal((await runsOf("lost")).length, 1);
  await page.goBack();
  await isReady(page);
  await page.getByLabel("Thread").fill("lost");
  await start(page);
  assert.equal((await runsOf("lost")).length, 2);
});

browserTest("the form starts the agent that it shows, and keeps what was typed when that changes", async (page) => {
  await openForm(page, "changed");
  await page.getByLabel("Request", { exact: true }).fill("请尽快");
  await page.getByLabel("Agent or workflow").selectOption("order");
  assert.equal(await page.getByLabel("note").inputValue(), "请尽快");
  await page.getByLabel("Agent or workflow").selectOption("twice");
  await start(page);
  const [{ to, input }] = await runsOf("changed");
  assert.deepEqual([to, input], ["twice", "请尽快"]);
});
