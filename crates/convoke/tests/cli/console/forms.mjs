// One form builder serves a run's input and a call's arguments, and takes what people type.

import assert from "node:assert/strict";
import { api, browserTest, button, open, startRun } from "./browser.mjs";

browserTest("references, nullable fields, choices and loosely written numbers", async (page) => {
  await open(page, "/new?to=order");
  const refuses = async (/** @type {string} */ message) => {
    await button(page, "Start").click();
    await page.locator(".error").getByText(message, { exact: true }).waitFor();
  };
  await refuses("size: this is needed.");
  await page.getByLabel("size").selectOption("M");
  for (const [typed, message] of [["three", "write a number, such as 12 or 0.5."], ["1,5", "write a number, such as 12 or 0.5."], ["1.5", "write a whole number."], ["0", "the least is 1."]]) {
    await page.getByLabel("count").fill(typed);
    await refuses(`count: ${message}`);
  }
  await page.getByLabel("count").fill("03");
  await page.getByLabel("weight").fill(".5");
  await page.getByLabel("tags").fill("红\n\n blue ");
  await page.getByLabel("extra").fill("{a: 1}");
  await refuses("extra: this is not valid JSON. Check its quotes, commas and brackets.");
  await page.getByLabel("extra").fill("");
  await button(page, "Start").click();
  await page.waitForURL("**/runs/*");
  assert.deepEqual((await api("/runs"))[0].input, { size: "M", weight: 0.5, count: 3, gift: false, tags: ["红", "blue"] });
});

browserTest("an edit changes one argument, and the note is kept", async (page) => {
  const why = { text: "a\r\nb", empty: "", nothing: null, list: [1, "2"] };
  const { run } = await startRun("refund", { amount: 500, why });
  await open(page, "/inbox");
  await page.getByLabel("amount").fill("１,200");
  await page.keyboard.press("Enter");
  await page.getByLabel("Note").fill("含运费");
  await button(page, "Approve").click();
  await page.getByText("You chose").waitFor();
  await api(`/runs/${run}?wait=60`);
  await open(page, `/audit?run=${run}`);
  const said = await page.locator(".calls .pairs > *").allInnerTexts();
  assert.deepEqual(said, [
    "Proposed", JSON.stringify({ amount: 500, why }), "Arguments", JSON.stringify({ amount: 1200, why }), "Edited and approved by", "admin", "Note", "含运费",
  ]);
});

browserTest("a dry run's writes are unticked and edited on one card", async (page) => {
  await open(page, "/new?to=refunds");
  await page.getByLabel("Dry run").check();
  await button(page, "Start").click();
  await page.getByText("Send 3 writes?").first().waitFor();
  const writes = page.locator(".held");
  await writes.nth(0).getByRole("checkbox").uncheck();
  await writes.nth(2).getByText("Edit", { exact: true }).click();
  await writes.nth(2).getByLabel("amount").fill("30");
  if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/changes.png` });
  await button(page, "Send the ticked writes").click();
  await page.getByText("admin dropped it").waitFor();
  assert.deepEqual((await api("/runs"))[0].output, [null, { done: 2 }, { done: 30 }]);
});
