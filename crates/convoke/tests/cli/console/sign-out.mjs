// Signing out ends that session on the server, and no other.

import assert from "node:assert/strict";
import { browserTest, button, token, url } from "./browser.mjs";

/** @import { Page } from "playwright-core" */

/** @param {Page} page */
async function copyCookie(page) {
  const [{ name, value }] = (await page.context().cookies()).filter(({ httpOnly }) => httpOnly);
  return `${name}=${value}`;
}

/**
 * The statuses that a page and the API answer this cookie with.
 * @param {string} cookie
 */
function statusesWith(cookie) {
  return Promise.all(["/inbox", "/v1/runs"].map(async (path) => (await fetch(url + path, { headers: { cookie } })).status));
}

browserTest("a cookie that was copied before signing out no longer works", async (page) => {
  const otherSession = await copyCookie(page);
  await page.context().clearCookies();
  await page.goto("/");
  await page.getByLabel("Token").fill(token);
  await button(page, "Sign in").click();
  await page.locator("html[data-ready] .who").waitFor();
  const copy = await copyCookie(page);
  assert.deepEqual(await statusesWith(copy), [200, 200]);

  await button(page, "Sign out").click();
  await button(page, "Sign in").waitFor();
  assert.deepEqual(await statusesWith(copy), [401, 401]);
  assert.deepEqual(await statusesWith(otherSession), [200, 200]);
});
