// A colleague chats with the team. `office.rs` scripts what the model does for each first word.

import assert from "node:assert/strict";
import { readFileSync, writeFileSync } from "node:fs";
import { api, browserTest, button, isReady, open } from "./browser.mjs";

/** @import { Page } from "playwright-core" */

process.on("exit", () => writeFileSync("watching", ""));

/** @type {(page: Page) => import("playwright-core").Locator} */
const composer = (page) => page.getByRole("textbox", { name: "Message" });
/** @type {(page: Page, text: string) => Promise<void>} */
const answers = (page, text) => page.locator(".answer", { hasText: text }).waitFor();

/**
 * @param {Page} page
 * @param {string} text
 */
async function say(page, text) {
  await composer(page).fill(text);
  await composer(page).press("Enter");
  await page.locator(".bubble", { hasText: text }).waitFor();
}

/** @type {(page: Page, text: string) => Promise<void>} */
const begin = (page, text) => open(page, "/").then(() => say(page, text));

/** @param {Page} page */
async function reload(page) {
  await page.reload();
  await isReady(page);
}

browserTest("a reply streams as Markdown, and outlasts a reload and a lost connection, as the draft does", async (page) => {
  await begin(page, "stream please");
  await page.locator(".reply strong", { hasText: "first" }).waitFor();
  await composer(page).fill("还没写完");
  await reload(page);
  await page.locator(".reply strong", { hasText: "first" }).waitFor();
  assert.equal(await composer(page).inputValue(), "还没写完");
  await page.context().setOffline(true);
  await page.getByText("The server does not answer.").waitFor();
  writeFileSync("watching", "");
  await api(`/runs/${page.url().split("/").at(-1)}?wait=60`);
  await page.context().setOffline(false);
  await answers(page, "The first half, and the second.");
  await composer(page).press("Enter");
  await answers(page, "Heard: 还没写完");
});

browserTest("a message whose reply was lost is kept, and sending it again starts one run", async (page) => {
  await open(page, "/");
  await page.route("**/messages", (route) => route.fetch().then(() => route.abort()), { times: 1 });
  await composer(page).fill("only once");
  await composer(page).press("Enter");
  await page.locator(".composer .error", { hasText: "Try again" }).waitFor();
  await reload(page);
  await composer(page).press("Enter");
  await answers(page, "Heard: only once");
  assert.equal((await api("/runs?q=only+once")).length, 1);
  await open(page, "/");
  assert.equal(await composer(page).inputValue(), "");
});

browserTest("Enter does not send while an input method is composing, and Shift+Enter starts a line", async (page) => {
  await open(page, "/");
  await composer(page).focus();
  const keyboard = await page.context().newCDPSession(page);
  await keyboard.send("Input.imeSetComposition", { text: "nihao", selectionStart: 5, selectionEnd: 5 });
  await keyboard.send("Input.dispatchKeyEvent", { type: "rawKeyDown", key: "Enter", windowsVirtualKeyCode: 13 });
  await keyboard.send("Input.insertText", { text: "你好" });
  await page.keyboard.press("Shift+Enter");
  await page.keyboard.type("ok");
  await page.keyboard.press("Enter");
  assert.equal(await page.locator(".bubble").innerText(), "你好\nok");
});

browserTest("files are attached by button, drop and paste, and outlast a reload", async (page) => {
  await open(page, "/");
  const chooser = page.waitForEvent("filechooser");
  await button(page, "Attach files").click();
  await (await chooser).setFiles({ name: "名单.txt", mimeType: "text/plain", buffer: Buffer.from("picked") });
  await composer(page).evaluate((field) => {
    const { DataTransfer, DragEvent, ClipboardEvent } = globalThis;
    const holding = (/** @type {string} */ text) => {
      const data = new DataTransfer();
      data.items.add(new File([text], "<b>a.txt"));
      return data;
    };
    field.dispatchEvent(new DragEvent("drop", { dataTransfer: holding("dropped"), bubbles: true }));
    field.dispatchEvent(new ClipboardEvent("paste", { clipboardData: holding("pasted"), bubbles: true }));
  });
  await composer(page).fill("read these");
  await page.evaluate(() => import(new URL("drafts.js", globalThis.document.scripts[0].src).href).then((drafts) => drafts.loadFiles("")));
  await reload(page);
  await page.locator(".composer .chip").nth(2).waitFor();
  await say(page, "read these");
  assert.deepEqual(await page.locator(".sent .chip").allInnerTexts(), ["名单.txt", "<b>a.txt", "<b>a (2).txt"]);
  for (const content of ["picked", "dropped", "pasted"]) await answers(page, content);
  const download = page.waitForEvent("download");
  await page.getByRole("link", { name: "名单.txt" }).last().click();
  assert.equal(readFileSync(await (await download).path(), "utf8"), "picked");
});

browserTest("the plan opens from one line, and the answer has its table, code, links, chart and file", async (page) => {
  await begin(page, "report on the quarter");
  await answers(page, "第三季度");
  assert.equal(await page.getByText("汇总北区的销售额").isVisible(), false);
  await page.getByText("2 of 2 steps").click();
  await page.getByText("汇总北区的销售额").waitFor();
  assert.deepEqual(await page.locator(".answer :is(strong, td.number, pre)").allTextContents(), ["结论：", "1,280", "960", "SELECT region FROM sales;\n"]);
  assert.equal(await page.locator(".answer a").first().getAttribute("href"), "https://example.com/q3");
  assert.match(await (await page.request.get(await page.getByRole("link", { name: "表格" }).getAttribute("href") ?? "")).text(), /北区,1280/);
  const chart = page.getByRole("img", { name: "sales.png" });
  await chart.scrollIntoViewIfNeeded();
  await chart.evaluate((picture) => picture.decode());
  await page.locator(".preview td", { hasText: "南区" }).waitFor();
});

browserTest("a citation opens its passage", async (page) => {
  await begin(page, "policy on hotels");
  await page.locator("p .citation").click();
  assert.match(await page.locator(".passage:popover-open").innerText(), /差旅\.md[^]*上海的住宿标准是每晚 600 元/);
});

browserTest("approvals and questions are cards in the conversation", async (page) => {
  await begin(page, "refund order 7");
  await page.getByLabel("Note").fill("下次先问我");
  await button(page, "Approve").click();
  await answers(page, "admin approved this, and wrote: 下次先问我");
  await page.locator(".decided", { hasText: "Approved by admin" }).waitFor();
  await begin(page, "ask me");
  await page.getByLabel("Your answer").fill("杭州");
  await button(page, "Answer").click();
  await answers(page, "杭州");
});

browserTest("typing during a run steers it, and Stop ends it", async (page) => {
  await begin(page, "wait one");
  await page.getByText("Using shop.echo").waitFor();
  await say(page, "make it shorter");
  writeFileSync("wait-one", "");
  await answers(page, "make it shorter");
  assert.equal(await page.locator(".turn").count(), 1);
  await begin(page, "wait two");
  await page.locator(".reply", { hasText: "Let me look." }).waitFor();
  await button(page, "Stop").click();
  await page.locator(".activity", { hasText: "Stopped" }).waitFor();
  writeFileSync("wait-two", "");
});

browserTest("hostile Markdown and file names stay inert", async (page) => {
  /** @type {string[]} */
  const requested = [];
  page.on("request", (request) => requested.push(request.url()));
  await begin(page, "hostile text");
  await page.locator(".preview", { hasText: "<script>" }).waitFor();
  await page.locator(".file-name", { hasText: "<img src=x" }).waitFor();
  assert.equal(await page.locator('.turn :is(script, img, a[href^="javascript"], a[href="/signout"])').count(), 0);
  assert.notEqual(await page.title(), "ran");
  assert.deepEqual(requested.filter((address) => new URL(address).origin !== new URL(page.url()).origin), []);
});

browserTest("on a phone, another agent is chosen, and a thread is found by its answer and deleted", async (page) => {
  await open(page, "/");
  await composer(page).fill("write a line");
  await page.getByLabel("Agent or workflow").selectOption("writer");
  await button(page, "Send").click();
  await page.locator(".activity", { hasText: "writer" }).waitFor();
  await button(page, "Conversations").click();
  await page.getByLabel("Search conversations").fill("增长最快");
  await page.locator("#thread-list li").nth(1).waitFor({ state: "detached" });
  await page.getByRole("link", { name: "report on the quarter" }).click();
  await answers(page, "第三季度");
  await isReady(page);
  await button(page, "Delete").click();
  await page.getByText("What can the team do for you?").waitFor();
  assert.deepEqual(await api("/threads?q=增长最快"), []);
}, { viewport: { width: 375, height: 700 }, hasTouch: true, isMobile: true });
