// On a run's page, a press does only what the person saw, however the run changes meanwhile.

import assert from "node:assert/strict";
import { api, browserTest, button, clickInPlace, open, pointAt, recordPosts, startRun, startRunToEvent } from "./browser.mjs";

/** @import { Page } from "playwright-core" */

/** @type {(page: Page, state: string) => Promise<void>} */
const reaches = (page, state) => page.locator(`h1 .state.${state}`).waitFor();
/** @type {(page: Page) => import("playwright-core").Locator} */
const retryLink = (page) => page.getByRole("link", { name: "Retry what failed" });

browserTest("two clicks on Approve do not approve the next step", async (page) => {
  const { run, inbox } = await startRun("twice", {});
  await open(page, `/runs/${run}`);
  const posts = await recordPosts(page);
  await button(page, "Approve").click();
  await page.locator(".item input[value='50000']").waitFor();
  await clickInPlace(page, 2);
  await clickInPlace(page);
  assert.deepEqual(await posts(), [`/v1/inbox/${inbox[0].id}/approve`]);
  await button(page, "Approve").click();
  await reaches(page, "completed");
  assert.equal(await page.getByText("You chose “Approve”.").count(), 2);
});

browserTest("a new card does not push away the link under the pointer", async (page) => {
  const run = await startRunToEvent("later");
  await open(page, `/runs/${run}`);
  const row = page.locator("a.row").first();
  const place = await pointAt(row);
  await api("/events/go", {});
  await button(page, "Approve").waitFor();
  const drift = Number((await row.boundingBox())?.y) - Number(place?.y);
  assert.ok(Math.abs(drift) <= 1, `the link moved by ${drift}`);
});

browserTest("a click that was aimed at Cancel does not retry a run that has just ended", async (page) => {
  const { run } = await startRun("twice", {});
  await page.clock.install();
  await open(page, `/runs/${run}`);
  const posts = await recordPosts(page);
  await pointAt(button(page, "Cancel the run"));
  // The page's clock moves only in these steps, so the click comes at once however busy the machine is.
  await page.clock.pauseAt(Date.now() + 60_000);
  await api(`/runs/${run}/cancel`, {});
  while (!(await retryLink(page).count())) await page.clock.runFor(50);
  await clickInPlace(page);
  assert.deepEqual(await posts(), []);
  await page.clock.resume();
  await retryLink(page).click();
  await button(page, "Retry").click();
  await reaches(page, "input_required");
});

browserTest("a slow double click on Retry does not cancel the run", async (page) => {
  const { run } = await startRun("twice", {});
  await api(`/runs/${run}/cancel`, {});
  await api(`/runs/${run}?wait=60`);
  await open(page, `/runs/${run}`);
  const posts = await recordPosts(page);
  await retryLink(page).click();
  await button(page, "Retry").click();
  await pointAt(button(page, "Cancel the run").and(page.locator(":not([aria-disabled])")));
  await clickInPlace(page, 2);
  assert.deepEqual(await posts(), [`/v1/runs/${run}/retry`]);
});

browserTest("Enter counts once while it is held down", async (page) => {
  const { run } = await startRun("twice", {});
  await open(page, `/runs/${run}`);
  const posts = await recordPosts(page);
  await page.keyboard.down("Enter");
  await button(page, "Approve").focus();
  await page.keyboard.down("Enter");
  assert.deepEqual(await posts(), []);
  await page.keyboard.up("Enter");
  await page.keyboard.press("Enter");
  assert.equal((await posts()).length, 1);
});
