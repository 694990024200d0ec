// Every page, for each kind of reader: `node pages.mjs URL TOKEN READER APPROVER`.
// If the variable SCREENSHOTS names a folder, a picture of each page is saved there.

import assert from "node:assert/strict";
import { readFileSync } from "node:fs";
import { api, browserTest, button, open, signIn, startRun } from "./browser.mjs";

const [reader, approver] = process.argv.slice(4);
const axe = readFileSync(`${process.env.PEER_NODE_MODULES}/axe-core/axe.min.js`, "utf8");
const report = await startRun("lead", "report 第三季度各区的销售情况");

browserTest("usage charges each agent and model for its own calls", async (page) => {
  await open(page, "/usage");
  const rows = async (/** @type {string} */ group) => (await page.locator(`#by-${group} tbody tr`).allInnerTexts()).map((row) => row.split(/\s+/).join(" "));
  assert.deepEqual(await rows("agent"), ["lead 1 4,000 0.0040", "regional_sales_analyst_north 1 1,000 0.000010", "writer 1 1,000 0.000010"]);
  assert.deepEqual(await rows("model"), ["default 1 4,000 0.0040", "cheap 1 2,000 0.000020"]);
  assert.deepEqual(await rows("person"), ["local 1 6,000 0.0040"]);
});

browserTest("the graph leads each arrow around the boxes, and shows whole names", async (page) => {
  await open(page, "/cluster");
  const faults = await page.locator(".graph").evaluate((graph) => {
    const boxes = [...graph.querySelectorAll(".node > svg")].map((box) => ({ box, x: box.x.baseVal.value, y: box.y.baseVal.value, width: box.width.baseVal.value }));
    const hidden = [...graph.querySelectorAll(".edge")].filter((edge) => Array.from({ length: 99 }, (_, step) => edge.getPointAtLength(edge.getTotalLength() * step / 99))
      .some((point) => point.y < graph.firstElementChild.viewBox.baseVal.y || boxes.some(({ x, y, width }) => point.x > x + 2 && point.x < x + width - 2 && point.y > y + 2 && point.y < y + 46)));
    const cut = boxes.filter(({ box, width }) => box.querySelector("text").getComputedTextLength() + 26 > width);
    return [...hidden, ...cut.map(({ box }) => box)].map((element) => element.textContent);
  });
  assert.deepEqual(faults, []);
  assert.equal(await page.locator(".graph .edge.work[marker-end]").count(), 4);
  assert.deepEqual(await page.locator(".graph .edge.review").allTextContents(), ["publisher → editor"]);
  await page.locator(".node", { hasText: "regional_sales_analyst_south" }).waitFor();
  await page.locator("#health li", { hasText: "shop" }).locator("time").waitFor();
});

browserTest("the language is the browser's until it is switched, and times are in its zone", async (page) => {
  await open(page, `/runs/${report.run}`);
  const clock = new Date(Date.parse(report.started) + 5.75 * 3_600_000).toISOString().slice(11, 19);
  assert.match(await page.locator("#facts time").innerText(), new RegExp(`月.*${clock}$`));
  await page.getByRole("link", { name: "用量" }).click();
  await page.getByText(/Asia\/Kat.?mandu/).waitFor();
  await button(page, "English").click();
  await page.getByRole("heading", { name: "Usage" }).waitFor();
}, { locale: "zh-CN", timezoneId: "Asia/Kathmandu" });

browserTest("a token is offered only what it can use, and the header says whose runs it sees", async (page) => {
  const { run } = await startRun("lead", "refund it");
  const offered = async () => [await page.locator(".top nav").innerText(), await page.locator(".who span").innerText()].map((text) => text.replace(/\s+/g, " "));
  await signIn(page, reader);
  await open(page, `/runs/${run}`);
  assert.deepEqual(await offered(), ["Chat Inbox 1 Runs Cluster Usage Audit", "Everyone’s runs"]);
  assert.equal(await page.locator("main :is(button, .button):visible").count(), 0);
  await open(page, `/chat/${run}`);
  assert.equal(await page.locator("main :is(button, .button):visible").count(), 0);
  await signIn(page, approver);
  await open(page, "/");
  assert.deepEqual(await offered(), ["Inbox 1", "Runs of local"]);
  assert.equal(await page.locator("main a").count(), 0);
  await button(page, "Approve").click();
  await page.getByText("You chose").waitFor();
});

for (const [device, viewport] of Object.entries({ desktop: { width: 1280, height: 860 }, phone: { width: 375, height: 740 } })) {
  // Each language is checked in both colours and at both sizes, but not in every combination.
  for (const [locale, colorScheme] of device === "desktop" ? [["en", "light"], ["zh-CN", "dark"]] : [["zh-CN", "light"], ["en", "dark"]]) {
    browserTest(`no page is too wide or has a serious finding from axe: ${device}, ${locale}, ${colorScheme}`, async (page) => {
      const waiting = await startRun("lead", "refund 订单 A1001，包裹破损");
      const cited = await startRun("lead", "policy 上海出差的住宿标准是多少？");
      await api("/runs", { input: "ask 帮我寄一份合同" });
      const paths = {
        front: "/", report: `/chat/${report.run}`, approval: `/chat/${waiting.run}`, cited: `/chat/${cited.run}`, inbox: "/inbox", runs: "/runs",
        new: "/new", run: `/runs/${report.run}`, retry: `/runs/${report.run}?task=main/north&retry=main/north`, cluster: "/cluster", usage: "/usage",
        audit: "/audit", missing: "/runs/none", signin: "/signin?code=old",
      };
      const findings = [];
      for (const [name, path] of Object.entries(paths)) {
        if (name === "signin") await page.context().clearCookies();
        await open(page, path);
        if (name === "cited") await page.locator("p .citation").click();
        await page.evaluate(axe);
        const { violations } = await page.evaluate(() => globalThis.axe.run({ resultTypes: ["violations"], preload: false }));
        const serious = violations.filter(({ impact }) => ["serious", "critical"].includes(impact));
        findings.push(...serious.map(({ id, nodes }) => `${name}: ${id} at ${nodes[0].target}: ${nodes[0].failureSummary}`));
        if (await page.locator("html").evaluate((root) => root.scrollWidth > root.clientWidth)) findings.push(`${name} is too wide`);
        if (process.env.SCREENSHOTS) await page.screenshot({ path: `${process.env.SCREENSHOTS}/${device}-${locale}-${colorScheme}-${name}.png` });
      }
      assert.deepEqual(findings, []);
    }, { viewport, locale, colorScheme });
  }
}
