// Takes one run through the whole console: `node walkthrough.mjs URL TOKEN MARKUP`.

import assert from "node:assert/strict";
import { writeFileSync } from "node:fs";
import { launch, token, url } from "./browser.mjs";

const markup = process.argv[4];
process.on("exit", () => writeFileSync("watching", ""));

const browser = await launch();
const page = await browser.newPage();
const faults = [];
page.on("pageerror", (error) => faults.push(error.message));
page.on("console", (message) => message.text().includes("Content Security Policy") && faults.push(message.text()));
page.on("dialog", (dialog) => dialog.accept());
const button = (name) => page.getByRole("button", { name, exact: true });
const reaches = (state) => page.locator(`h1 .state.${state}`).waitFor();

await page.goto(`${url}/new`);
await page.getByLabel("Token").fill(token);
await page.keyboard.press("Enter");
await page.locator("html[data-ready] form[data-starts-run]").waitFor();
await page.getByLabel("note").fill(markup);
await page.getByLabel("count").fill("9007199254740993");
await button("Start").click();
await page.locator(".node.completed", { hasText: "look" }).waitFor();
await page.locator("html[data-ready]").waitFor();
await page.evaluate(() => (globalThis.isSamePage = true));
await page.locator(".node.running", { hasText: "pay" }).click();
await page.getByRole("link", { name: "Prompt" }).click();
await page.locator(".prompt", { hasText: "Clerk." }).waitFor();
writeFileSync("watching", "");

await reaches("input_required");
await button("Edit as JSON").click();
const args = page.getByRole("textbox", { name: "Arguments" });
assert.deepEqual(JSON.parse(await args.inputValue()), { amount: 100, why: markup });
await args.fill('{"amount": "ten"}');
await button("Approve").click();
await page.locator(".item .error", { hasText: "integer" }).waitFor();
await args.fill('{"amount": 10}');
await page.waitForResponse((response) => response.url().includes("/runs/"));
await button("Approve").click();
await reaches("completed");
assert.ok(await page.evaluate(() => globalThis.isSamePage));

const download = page.waitForEvent("download");
await page.getByRole("link", { name: "Download receipt.md" }).click();
await (await download).saveAs("downloaded.md");

await page.getByRole("link", { name: "Retry from here" }).click();
await button("Retry").click();
await reaches("input_required");
await button("Cancel the run").click();
await reaches("canceled");

for (const path of [page.url().slice(url.length), "/", "/runs", "/inbox", "/cluster", "/usage", "/audit"]) {
  await page.setViewportSize({ width: 375, height: 700 });
  await page.goto(url + path);
  assert.notEqual(await page.title(), "ran");
  assert.equal(await page.locator('main script, img[src="x"], a[href^="javascript"]').count(), 0, path);
  assert.ok(await page.evaluate(() => globalThis.document.documentElement.scrollWidth <= 375), `${path} is wider than a phone`);
}
assert.deepEqual(faults, []);
await browser.close();
