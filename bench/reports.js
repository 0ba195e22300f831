// How long each report takes and how soon its page can be used: the best of five runs, for the slowest recording.
import { existsSync, mkdtempSync, rmSync, statSync } from "node:fs";
import { tmpdir } from "node:os";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { launchChromium } from "../tests/support/chromium.js";
import { fixture, fixtureNames, run } from "../tests/support/cudarr.js";

const directory = mkdtempSync(join(tmpdir(), "cudarr"));
const outputFile = (flags) => join(directory, `report.${flags[0]?.slice(2) ?? "txt"}`);
const pageFile = outputFile(["--html"]);
const browser = await launchChromium();

async function measureMinMilliseconds(work) {
  const times = [];
  while (times.length < 5) {
    const start = performance.now();
    await work();
    times.push(performance.now() - start);
  }
  return Math.min(...times);
}

async function measure(name) {
  const row = {};
  for (const flags of [[], ["--json"], ["--markdown"], ["--html"]])
    row[`${["report", ...flags].join(" ")} (ms)`] = await measureMinMilliseconds(() =>
      run("report", ...flags, fixture(name), "-o", outputFile(flags)),
    );
  row["page (kB)"] = statSync(pageFile).size / 1000;
  const page = await browser.newPage();
  row["page loaded, stepped and drawn (ms)"] = await measureMinMilliseconds(async () => {
    await page.goto(pathToFileURL(pageFile).href);
    await page.keyboard.press("ArrowLeft");
    await page.evaluate("new Promise((done) => requestAnimationFrame(() => setTimeout(done)))");
  });
  await page.close();
  return row;
}

const worst = {};
for (const name of fixtureNames) {
  const group = existsSync(`tests/corpus/${name}.cu`) ? "corpus" : "others";
  for (const [what, value] of Object.entries(await measure(name))) {
    const row = (worst[what] ??= {});
    if (value > parseInt(row[group] ?? "0")) row[group] = `${Math.round(value)} ${name}`;
  }
}
console.table(worst);
await browser.close();
rmSync(directory, { recursive: true });
