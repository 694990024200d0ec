// A run's page, the list of runs and the audit say what really happened, and their filters can be relied on.

import assert from "node:assert/strict";
import { existsSync, readFileSync, writeFileSync } from "node:fs";
import { api, browserTest, button, open, startRun } from "./browser.mjs";

/** @import { Page } from "playwright-core" */

/** @type {(page: Page, state: string) => Promise<void>} */
const reaches = (page, state) => page.locator(`h1 .state.${state}`).waitFor();
const paid = () => (existsSync("paid") ? readFileSync("paid", "utf8").trim().split("\n") : []);

browserTest("an undone step is marked, and a retry makes the writes that it named", async (page) => {
  const { run } = await startRun("undone", {});
  await open(page, `/runs/${run}`);
  assert.match(await page.locator(".node.undone").textContent() ?? "", /book/);
  const retry = async (/** @type {string} */ link, /** @type {number[]} */ amounts) => {
    await page.getByRole("link", { name: link }).click();
    await button(page, "Retry").waitFor();
    assert.deepEqual(await page.locator(".retry li code").allInnerTexts(), amounts.map((amount) => `shop.pay {"amount":${amount}}`));
    const before = paid().length;
    await button(page, "Retry").click();
    await page.locator(".retry").waitFor({ state: "detached" });
    await reaches(page, "completed");
    assert.deepEqual(paid().slice(before), amounts.map(String));
  };
  writeFileSync("mended", "");
  await retry("Retry what failed", [2]);
  await page.locator(".node", { hasText: "keep" }).click();
  await retry("Retry from here", [1, 2]);
  await page.locator(".task code", { hasText: "main/keep~2" }).waitFor();
  await page.locator('[id="row-main/keep"]').getByText("earlier attempt").waitFor();
});

browserTest("an ended run's page notices a retry that was made elsewhere", async (page) => {
  const { run } = await startRun("twice", {});
  await api(`/runs/${run}/cancel`, {});
  await open(page, `/runs/${run}`);
  await reaches(page, "canceled");
  await api(`/runs/${run}/retry`, {});
  await reaches(page, "input_required");
});

browserTest("a cancel that waits for a write says so", async (page) => {
  const { run } = await api("/runs", { to: "slow" });
  await open(page, `/runs/${run}?task=main`);
  while (!paid().includes("7")) await page.waitForTimeout(20);
  await button(page, "Cancel the run").click();
  await page.getByText("It waits for the reply from shop.pay, which was already sent.").waitFor();
  writeFileSync("release", "");
  await reaches(page, "canceled");
});

browserTest("a run's page leads with its whole answer", async (page) => {
  const note = `${"长".repeat(30_000)} the end`;
  const { run } = await startRun("order", { size: "S", note });
  await open(page, `/runs/${run}`);
  assert.ok((await page.locator("#result").innerText()).includes(note));
  assert.ok(Number((await page.locator("#result").boundingBox())?.y) < Number((await page.locator("#facts").boundingBox())?.y));
});

browserTest("on a phone, the audit shows who rejected and who settled, and why", async (page) => {
  const refund = await startRun("refund", { amount: 31, why: "Late" });
  await api(`/inbox/${refund.inbox[0].id}/reject`, { reason: "超出额度" });
  await api(`/runs/${refund.run}?wait=60`);
  const { run, inbox } = await startRun("lost", {});
  await api(`/inbox/${inbox[0].id}/reject`, { reason: "The bank has no record" });
  await api(`/runs/${run}?wait=60`);
  await open(page, "/audit?approver=+ADMIN+");
  const [settled, rejected] = await page.locator(".calls > li").allInnerTexts();
  assert.match(settled, /Settled by\s+admin\s+Reason\s+The bank has no record/);
  assert.match(rejected, /Rejected by\s+admin\s+Reason\s+超出额度/);
}, { viewport: { width: 375, height: 700 } });

browserTest("the audit pages back to its first call, and searches arguments", async (page) => {
  const { run } = await startRun("many", {});
  await open(page, `/audit?tool=ECHO&run=${run.toUpperCase()}`);
  const shown = () => page.locator(".calls dd > code").allInnerTexts();
  const newest = await shown();
  await page.getByRole("link", { name: "Older" }).click();
  await page.getByRole("link", { name: "Newest" }).waitFor();
  const all = [...newest, ...(await shown())];
  assert.deepEqual([all.length, new Set(all).size], [130, 130]);
  await open(page, "/audit");
  await page.getByLabel("Search arguments").fill(" 订单 a-129");
  await page.locator(".calls > li").nth(1).waitFor({ state: "detached" });
  assert.deepEqual(await shown(), ['{"value":"订单 A-129"}']);
});

browserTest("filters forgive case and spaces, keep the focus, and match the list after Back", async (page) => {
  await api("/runs", { to: "hello", input: "北京的 Invoice", thread: "Desk" });
  await open(page, "/runs");
  const rows = page.locator("tbody tr");
  const search = page.getByLabel("Search requests and answers");
  await search.fill("  invoice 北京 ");
  await rows.nth(1).waitFor({ state: "detached" });
  await page.getByLabel("Thread").fill(" desk");
  await page.waitForURL(/thread=desk/);
  assert.equal(await rows.count(), 1);
  assert.equal(await page.locator(":focus").getAttribute("name"), "thread");
  await page.getByLabel("State").selectOption("failed");
  await page.getByText("No run matches").waitFor();
  for (let step = 0; step < 3; step++) await page.goBack();
  await rows.nth(1).waitFor();
  assert.deepEqual([await search.inputValue(), await page.getByLabel("State").inputValue(), await page.getByLabel("Thread").inputValue()], ["", "", ""]);
});

browserTest("a rate limit is not reported as an outage", async (page) => {
  await open(page, "/runs");
  await page.route("**/runs", (route) => route.fulfill({ status: 429, headers: { "retry-after": "1" } }), { times: 1 });
  await page.getByText("Too many requests. This page will catch up").waitFor();
  await page.locator("#connection").waitFor({ state: "hidden" });
});
