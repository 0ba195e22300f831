import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { dirname, join } from "node:path";
import { test } from "node:test";
import { runAtPrompt, cudarr, fixture, fixtureNames, run, createTemporaryDirectory } from "../support/cudarr.js";
import { openPage, readPageState } from "./browser.js";

const crash = "bad_index_earlier_kernel";

// The commands that take the prompt to the page's current step.
const seek = (state) => [`seek ${state.number}`, `cuda lane ${/lane (\d+)/.exec(state.status)[1]}`];

function assertSameRegisters(name, state) {
  const listed = runAtPrompt(name, ...seek(state), `info registers ${Object.keys(state.registers).join(" ")}`);
  const expected = listed.split("\n").map((line) => {
    const [register, value] = line.split(/ +/);
    return [register, !value.startsWith("0x") ? "?" : /^U?P/.test(register) ? value.slice(2) : value];
  });
  assert.deepEqual(state.registers, Object.fromEntries(expected));
}

test("each recording's page shows its report, fits a phone, and steps to both ends", async (t) => {
  for (const name of fixtureNames) {
    await t.test(name, async (t) => {
      const page = await openPage(t, fixture(name), { viewport: { width: 360, height: 700 }, colorScheme: "dark" });
      assert.equal(`cudarr: ${await page.textContent("h1")}`, run("report", fixture(name)).split("\n")[0]);
      for (const key of ["Home", "Shift+ArrowRight", "]", "End"]) await page.keyboard.press(key);
      assert.equal(await page.evaluate(() => document.documentElement.scrollWidth), 360);
    });
  }
});

test("it opens at the fault and steps both ways, with the registers that replay shows", async (t) => {
  const page = await openPage(t, fixture(crash));
  const [fault] = JSON.parse(run("report", "--json", fixture(crash))).faults;
  const first = await readPageState(page);
  assert.equal(first.line, fault.line);
  assert.equal(first.lanes[0], fault.address);
  assert.equal(first.lanes.length, 32);
  for (let back = 1; back <= 6; back++) {
    await page.keyboard.press("ArrowLeft");
    const state = await readPageState(page);
    assert.equal(state.number, first.number - back);
    assert.ok(runAtPrompt(crash, ...seek(state), "x/i $pc").includes(state.instruction));
    assertSameRegisters(crash, state);
  }
  for (let step = 0; step < 8; step++) await page.keyboard.press("ArrowRight");
  assert.deepEqual(await readPageState(page), first);

  await page.fill("#slider", "3");
  await page.click("#lanes [data-lane='17']");
  assertSameRegisters(crash, await readPageState(page));
  await page.click("[data-move=last]");
  // The first press may only reach the start of the fault's own line.
  const lines = new Set([fault.line]);
  for (let press = 0; press < 2; press++) {
    await page.keyboard.press("Shift+ArrowLeft");
    lines.add((await readPageState(page)).line);
  }
  assert.ok(lines.size > 1);
});

test("a hang's page leads into the other warp and back, and lists only registers that the code uses", async (t) => {
  const page = await openPage(t, fixture("spinlock_hang"));
  const waiting = await page.textContent("#warp");
  assert.ok(!("UR40" in (await readPageState(page)).registers));
  await page.click(".chain .finding a");
  assert.ok(!(await page.textContent("#warp")).startsWith(waiting));
  assertSameRegisters("spinlock_hang", await readPageState(page));
  await page.click("#warp a");
  assert.equal(await page.textContent("#warp"), waiting);
});

test("without steps, the page has no slider, and its lanes hold the faults' addresses", async (t) => {
  const trace = fixture("use_after_free_stepless");
  const page = await openPage(t, trace);
  const rows = JSON.parse(run("query", "--json", trace, "select address from faults limit 32"));
  assert.deepEqual(
    (await readPageState(page)).lanes.map(Number),
    rows.map(({ address }) => Number(address)),
  );
  assert.equal(await page.isVisible("#slider"), false);
});

test("a recursion's frames are counted, not listed", async (t) => {
  const page = await openPage(t, fixture("recursion_stack_overflow"));
  const [times] = /\(\d+ times\)/.exec(await page.textContent("#answer"));
  assert.ok((await page.textContent(".stack")).includes(times));
  assert.equal(await page.locator(".stack li").count(), 3);
});

test("variables are those of replay, in the followed lane and in the others", async (t) => {
  const name = "lab_add";
  const page = await openPage(t, fixture(name));
  const assertSameVariables = async () => {
    const state = await readPageState(page);
    const listed = ["info args", "info locals"].map((command) => runAtPrompt(name, ...seek(state), command)).join("\n");
    const texts = state.variables.map(([variable, value]) => `${variable} = ${value}`);
    assert.deepEqual(texts, listed.split("\n"));
  };
  for (const step of ["100", "333"]) {
    await page.fill("#slider", step);
    await assertSameVariables();
  }
  await page.keyboard.press("End");
  await page.keyboard.press("Shift+ArrowLeft");
  await page.keyboard.press("Shift+ArrowLeft");
  await page.click("#lanes [data-lane='9']");
  await assertSameVariables();
});

test("each link of the chain leads to its line", async (t) => {
  const page = await openPage(t, fixture("int32_overflow"));
  const links = await page.locator(".chain a").all();
  assert.ok(links.length >= 4);
  for (const link of links) {
    await link.click();
    assert.equal((await readPageState(page)).line, Number(/:(\d+)$/.exec(await link.textContent())[1]));
  }
});

test("the pictures mark the address, the freed buffer and the launch", async (t) => {
  const trace = fixture("use_after_free");
  const page = await openPage(t, trace);
  const { faults } = JSON.parse(run("report", "--json", trace));
  assert.ok((await page.textContent(".region.freed strong")).includes(faults[0].address));
  assert.ok((await page.textContent(".call.faulted")).includes(`launch ${faults[0].launch}: ${faults[0].kernel}`));
  assert.equal(await page.locator(".call.involved .free").count(), 1);
  assert.equal(await page.locator("#divergence .bad").count(), 32);
});

test("a long history says which part of it the page holds", async (t) => {
  const page = await openPage(t, fixture("ok_divergent_recursion"));
  const steps = Number(await page.getAttribute("#slider", "max")) + 1;
  assert.ok((await page.textContent("#window")).includes(`steps 1 to ${steps.toLocaleString("en")} of the warp's`));
});

test("a redacted zip's page still names the fault, and has no values", async (t) => {
  const zip = join(createTemporaryDirectory(t), "bug.zip");
  run("pack", fixture(crash), "-o", zip, "--redact", "all");
  const page = await openPage(t, zip);
  assert.match(await page.textContent("h1"), /^illegal address: 4-byte global read/);
  assert.deepEqual(new Set(Object.values((await readPageState(page)).registers)), new Set(["?"]));
  assert.doesNotMatch(await page.content(), /apply_expert|bad_index|kHidden/);
});

test("markup, backticks and terminal escapes stay text", async (t) => {
  const text = "<!--<script></script></noscript><img src=x onerror=alert(1)>`${alert(2)}`\x1b[2J\u2028&amp;";
  const trace = join(createTemporaryDirectory(t), "renamed.cdr");
  execFileSync(join(dirname(cudarr), "../tests/rename_all"), [fixture(crash), trace, text]);
  const visible = text.replace("\x1b", "\\x1b");
  const page = await openPage(t, trace);
  for (const id of ["facts", "answer", "warp", "file", "source", "code", "calls", "lacks"])
    assert.ok((await page.textContent(`#${id}`)).includes(visible), id);
  assert.equal(await page.locator("img").count(), 0);

  const withoutScript = await openPage(t, trace, { javaScriptEnabled: false });
  assert.ok((await withoutScript.textContent("noscript pre")).includes(visible));
});
