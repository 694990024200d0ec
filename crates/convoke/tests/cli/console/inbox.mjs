// A click decides the item that it was aimed at, and the card shows all that it decides.

import assert from "node:assert/strict";
import { api, browserTest, button, clickInPlace, open, pointAt, recordPosts, startRun, startRunToEvent } from "./browser.mjs";

/** @import { Page } from "playwright-core" */

/**
 * Starts a run that asks to refund `amount`, and returns its inbox item.
 * @param {number} amount
 * @param {unknown} [why]
 * @returns {Promise<{ id: string, run: string }>}
 */
const askToRefund = async (amount, why = "") => (await startRun("refund", { amount, why })).inbox[0];
/** @type {(page: Page, item: { id: string }) => import("playwright-core").Locator} */
const card = (page, item) => page.locator(`[id="item-${item.id}"]`);
/** @type {(page: Page, count: number) => Promise<void>} */
const countReaches = (page, count) => page.locator(".count", { hasText: new RegExp(`^${count}$`) }).waitFor();

for (const [name, verb] of [["Approve", "approve"], ["Reject", "reject"]]) {
  browserTest(`two clicks on ${name} decide one item, whose card stays in place`, async (page) => {
    const small = await askToRefund(5);
    const large = await askToRefund(50_000);
    await open(page, "/inbox");
    const posts = await recordPosts(page);
    const place = await card(page, large).boundingBox();
    await button(card(page, small), name).click();
    await countReaches(page, 1);
    await clickInPlace(page, 2);
    await clickInPlace(page);
    assert.deepEqual(await posts(), [`/v1/inbox/${small.id}/${verb}`]);
    assert.deepEqual(await card(page, large).boundingBox(), place);
    await card(page, small).getByText(`You chose “${name}”.`).waitFor();
  });
}

browserTest("two clicks on an answer's button answer one item", async (page) => {
  const [first] = (await startRun("broken", {})).inbox;
  const [second] = (await startRun("broken", {})).inbox;
  await open(page, "/inbox");
  const posts = await recordPosts(page);
  for (const item of [first, second]) await card(page, item).getByLabel("The result").fill("42");
  await button(card(page, first), "Use this result").click();
  await countReaches(page, 1);
  await clickInPlace(page);
  assert.deepEqual(await posts(), [`/v1/inbox/${first.id}/answer`]);
});

browserTest("cards that were decided elsewhere or withdrawn stay in place, and say so", async (page) => {
  const decided = await askToRefund(1);
  const withdrawn = await askToRefund(2);
  const waiting = await askToRefund(50_000);
  await open(page, "/inbox");
  const place = await card(page, waiting).boundingBox();
  await api(`/inbox/${decided.id}/approve`, {});
  await api(`/runs/${withdrawn.run}/cancel`, {});
  await countReaches(page, 1);
  assert.deepEqual(await card(page, waiting).boundingBox(), place);
  await card(page, decided).getByText("has already been decided by").waitFor();
  await card(page, withdrawn).getByText("needs no decision any more").waitFor();
  assert.equal(await button(page, "Approve").count(), 1);
  assert.deepEqual(await card(page, waiting).boundingBox(), place);
});

browserTest("a new card goes last even if its run is older, and keeps what was typed in the others", async (page) => {
  await startRunToEvent("later");
  const small = await askToRefund(5);
  await open(page, "/inbox");
  await page.getByLabel("amount").fill("4");
  const place = await card(page, small).boundingBox();
  await api("/events/go", {});
  await countReaches(page, 2);
  assert.deepEqual(await card(page, small).boundingBox(), place);
  assert.equal(await page.getByLabel("amount").first().inputValue(), "4");
});

browserTest("the offline notice and the count move nothing", async (page) => {
  await open(page, "/inbox");
  const link = page.getByRole("link", { name: "Cluster", exact: true }).last();
  const linkPlace = await link.boundingBox();
  const item = await askToRefund(5);
  await countReaches(page, 1);
  const cardPlace = await card(page, item).boundingBox();
  await page.route("**/inbox", (route) => route.abort());
  await page.getByText("The server does not answer.").waitFor();
  assert.deepEqual([await link.boundingBox(), await card(page, item).boundingBox()], [linkPlace, cardPlace]);
});

browserTest("an error that comes late does not move the button under the pointer", async (page) => {
  const first = await askToRefund(50_000);
  const second = await askToRefund(5);
  await open(page, "/inbox");
  /** @type {Promise<import("playwright-core").Route>} */
  const held = new Promise((resolve) => page.route("**/approve", resolve));
  await button(card(page, first), "Edit as JSON").click();
  await card(page, first).getByRole("textbox", { name: "Arguments" }).fill('{"amount": "ten"}');
  await button(card(page, first), "Approve").click();
  const place = await pointAt(button(card(page, second), "Approve"));
  await (await held).continue();
  await card(page, first).locator(".error", { hasText: "integer" }).waitFor();
  const now = await button(card(page, second), "Approve").boundingBox();
  // The page keeps the button in place by scrolling, which goes by whole pixels.
  assert.ok(now.x === place.x && Math.abs(now.y - place.y) < 1, JSON.stringify([place, now]));
});

browserTest("after Back, an edit does not turn up in another item", async (page) => {
  const first = await askToRefund(50_000);
  const second = await askToRefund(5);
  await open(page, "/inbox");
  await card(page, first).getByLabel("amount").fill("40000");
  await open(page, "/usage");
  await api(`/inbox/${first.id}/reject`, {});
  await page.goBack();
  assert.equal(await card(page, second).getByLabel("amount").inputValue(), "5");
});

browserTest("arguments are shown whole at any width, and while they are edited", async (page) => {
  await open(page, "/inbox");
  await askToRefund(1, `${"长 word ".repeat(300)}${"x".repeat(2000)}`);
  await askToRefund(2, Array.from({ length: 200 }, (_, line) => line));
  await countReaches(page, 2);
  const fields = page.getByRole("textbox", { name: "why" });
  const hiddenPixels = () => fields.evaluateAll((all) => all.map((it) => it.scrollHeight - it.clientHeight + it.scrollWidth - it.clientWidth));
  for (const width of [1100, 320, 777]) {
    await page.setViewportSize({ width, height: 700 });
    assert.deepEqual(await hiddenPixels(), [0, 0], `at a width of ${width}`);
    assert.ok(await page.locator("html").evaluate((root) => root.scrollWidth <= root.clientWidth));
  }
  await fields.first().fill("line\n".repeat(300));
  assert.deepEqual(await hiddenPixels(), [0, 0]);
});
