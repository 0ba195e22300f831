// Opens a trace's page in headless Chromium. Any request or logged message fails the test.
import assert from "node:assert/strict";
import { join } from "node:path";
import { after } from "node:test";
import { pathToFileURL } from "node:url";
import { launchChromium } from "../support/chromium.js";
import { run, createTemporaryDirectory } from "../support/cudarr.js";

const browser = await launchChromium();
after(() => browser.close());

export async function openPage(t, trace, options = {}) {
  const file = join(createTemporaryDirectory(t), "report.html");
  run("report", "--html", trace, "-o", file);
  const page = await browser.newPage(options);
  page.setDefaultTimeout(120_000); // For a machine that is busy.
  const events = [];
  page.on("request", (request) => request.isNavigationRequest() || events.push(request.url()));
  page.on("console", (message) => events.push(message.text()));
  page.on("pageerror", (error) => events.push(error.stack));
  page.on("dialog", (dialog) => events.push(dialog.message()) && dialog.dismiss());
  t.after(async () => {
    await page.close();
    assert.deepEqual(events, []);
  });
  await page.goto(pathToFileURL(file).href);
  return page;
}

// What the page shows of the current step.
export const readPageState = (page) =>
  page.evaluate(() => {
    const text = (selector) => document.querySelector(selector)?.textContent;
    const pairs = (id) =>
      [...document.querySelectorAll(`#${id} button`)].map((row) => [...row.children].map((cell) => cell.textContent));
    return {
      number: Number(/step (\d+)/.exec(text("#status"))?.[1]),
      status: text("#status"),
      line: Number(text("#source .current .gutter")),
      instruction: text("#code .current")?.slice(text("#code .current .gutter").length),
      registers: Object.fromEntries(pairs("registers")),
      variables: pairs("variables"),
      lanes: pairs("lanes").map(([, value]) => value),
    };
  });
