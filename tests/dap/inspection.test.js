// Threads, frames, sources, variables, memory and machine code.
import assert from "node:assert/strict";
import { readdirSync, readFileSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { test } from "node:test";
import { runAtPrompt, Client, fixture, findLine, run, createTemporaryDirectory, values } from "./client.js";

const calls = "tests/programs/debug_calls.cu";
const types = "tests/programs/debug_types.cu";
const memory = "tests/programs/debug_memory.cu";

for (const name of readdirSync("tests/traces").flatMap((file) => file.match(/.*(?=\.cdr$)/) ?? []))
  test(`${name} opens where the report points, and all that it lists can be looked at`, async (t) => {
    const client = await Client.open(t, name);
    const [fault] = JSON.parse(run("report", "--json", fixture(name))).faults;
    assert.equal(client.printed, run("report", fixture(name)));
    assert.equal(client.lastStop.reason, fault ? "exception" : "entry");
    const { threads } = await client.request("threads");
    const stopped = threads.find(({ id }) => id === client.lastStop.threadId);
    assert.equal(new Set(threads.map(({ id }) => id)).size, threads.length);
    if (fault) {
      assert.ok(stopped.name.includes(`${fault.thread ?? ""}), block (${fault.block})`), stopped.name);
      const storesNan = client.printed.match(/It is stored at \S+:(\d+),/);
      assert.equal(client.top.line, storesNan ? Number(storesNan[1]) : (fault.stack[0].line ?? 0));
      const info = await client.request("exceptionInfo", { threadId: stopped.id });
      assert.equal(info.exceptionId, fault.kind);
      assert.equal(info.description.match(/in thread \((.*)\)$/)?.[1], fault.thread?.join());
      assert.equal(info.details.stackTrace, client.printed);
    }
    for (const thread of [stopped, threads.at(-1)])
      for (const frame of (await client.stack(thread.id)).slice(0, 3))
        for (const scope of (await client.request("scopes", { frameId: frame.id })).scopes)
          for (const variable of Object.values(await client.parts(scope)))
            if (variable.variablesReference) assert.notDeepEqual(await client.parts(variable), {});
  });

test("the source comes from the recording", async (t) => {
  const client = await Client.open(t, "enum_param");
  const { source } = client.top;
  const { content } = await client.request("source", { sourceReference: source.sourceReference });
  assert.equal(content, readFileSync("tests/corpus/enum_param.cu", "utf8"));
  const line = findLine("tests/corpus/enum_param.cu", "data[tid] = reversed");
  for (const named of [source, { path: `dap-src://1/1/${source.path}` }]) {
    const { breakpoints } = await client.request("setBreakpoints", { source: named, breakpoints: [{ line }] });
    assert.equal(breakpoints[0].line, line);
  }
  await assert.rejects(client.request("source", { source: { path: import.meta.filename } }), /holds no GPU code from/);
});

test("the user's copy of a source is shown if it has the recorded text, wherever it lies", async (t) => {
  const copy = join(createTemporaryDirectory(t), basename(calls));
  writeFileSync(copy, "\ufeff" + readFileSync(calls, "utf8").replaceAll("\n", "\r\n"));
  const client = await Client.atLine(t, "debug_calls", copy, "// END");
  assert.deepEqual(client.top.source, { name: basename(calls), path: copy });

  writeFileSync(copy, "int other;\n");
  const [breakpoint] = await client.breakAt(copy, { line: 1 });
  assert.equal(breakpoint.verified, false);
});

test("the stack has real and inlined calls, each with its own variables, and comes in pages", async (t) => {
  const client = await Client.atLine(t, "debug_calls", calls, "// BOTTOM", { condition: "threadIdx.x == 1" });
  assert.deepEqual(
    client.frames.map(({ name }) => name),
    ["factorial", "factorial", "twice", "blend<int>", "calls"],
  );
  assert.equal(client.frames[2].line, findLine(calls, "// INNER"));
  assert.equal(await client.value("n", client.frames[1]), "2");
  assert.equal(await client.value("n", client.frames[0]), "1");
  assert.equal((await client.variables("Arguments", client.frames[4])).limit.value, "8");
  const page = await client.request("stackTrace", { threadId: client.lastStop.threadId, startFrame: 1, levels: 2 });
  assert.deepEqual(page, { stackFrames: client.frames.slice(1, 3), totalFrames: 5 });
});

test("locals and registers are those of the prompt", async (t) => {
  const line = findLine(calls, "// SHADOWED");
  const client = await Client.atLine(t, "debug_calls", calls, "// SHADOWED");
  const locals = Object.values(await client.variables("Locals"));
  assert.equal(
    locals.map(({ name, value }) => `${name.split(" ")[0]} = ${value}`).join("\n"),
    runAtPrompt("debug_calls", `break ${line}`, "run", "info locals"),
  );
  assert.deepEqual(
    locals.filter(({ name }) => /^t\b/.test(name)).map(({ value, evaluateName }) => [value, evaluateName]),
    [
      ["10", "t"],
      ["1", undefined],
    ],
  );
  const [, hexadecimal, decimal] = runAtPrompt("debug_calls", `break ${line}`, "run", "info registers R1").split(/ +/);
  assert.equal((await client.variables("Registers")).R1.value, `${hexadecimal} (${decimal})`);
});

test("structs, bases, unions, bit-fields, arrays and pointers unfold", async (t) => {
  const client = await Client.atLine(t, "debug_types", types, "// ALL", { condition: "t == 3" });
  const locals = await client.variables("Locals");
  assert.equal(locals.colour.type, "Colour");
  assert.deepEqual(values(await client.parts(locals.packed)), { low: "3", middle: "-3", high: "70000" });
  const square = await client.parts(locals.square);
  assert.equal((await client.parts(square["<Base>"])).id.value, "3");
  assert.deepEqual(values(await client.parts(square.corner)), { x: "3", y: "0.25" });

  const last = await client.parts((await client.parts(locals.first)).next);
  assert.deepEqual([last.value.value, last.value.evaluateName], ["2", "first.next->value"]);
  assert.equal(last.next.variablesReference, 0);
  assert.equal((await client.parts(Object.values(last).at(-1))).letters.value, '"abc"');

  assert.equal(locals.same.indexedVariables, 16);
  const page = await client.parts(locals.same, { filter: "indexed", start: 13, count: 9, format: { hex: true } });
  assert.deepEqual(values(page), { "[13]": "0x9", "[14]": "0xe", "[15]": "0xf" });
  assert.deepEqual(await client.parts(locals.same, { filter: "named" }), {});

  const check = async (parts, depth) => {
    for (const part of Object.values(parts)) {
      if (part.evaluateName) assert.equal(await client.value(part.evaluateName), part.value, part.evaluateName);
      if (part.variablesReference && depth > 0) await check(await client.parts(part), depth - 1);
    }
  };
  await check(locals, 3);
});

test("looking at another thread leaves the stop as it is, and stepping it moves there", async (t) => {
  const client = await Client.atLine(t, "debug_memory", memory, "// JOINED");
  const { threads } = await client.request("threads");
  assert.equal(threads.length, 32 + 1);
  const other = threads.find(({ name }) => name.includes("thread (32,0,0)"));
  const [frame] = await client.stack(other.id);
  assert.equal(await client.value("mirrored", frame), String(31 * 31 + 100 + 42));
  assert.equal(await client.value("mirrored"), String(63 * 63 + 100 + 42));
  assert.equal((await client.variables("CUDA", frame)).threadIdx.value, "{x = 32, y = 0, z = 0}");

  assert.equal((await client.move("stepBack", { threadId: other.id })).threadId, other.id);
  assert.equal(client.top.line, frame.line - 1);
  await assert.rejects(client.request("scopes", { frameId: frame.id }), /no frame with the id/);
});

test("memory is read through references, in the space and thread that they came from", async (t) => {
  const client = await Client.atLine(t, "debug_memory", memory, "// JOINED");
  const read = async (expression, offset, count) => {
    const { memoryReference } = await client.evaluate(expression);
    const { data, unreadableBytes } = await client.request("readMemory", { memoryReference, offset, count });
    return [Buffer.from(data, "base64"), unreadableBytes];
  };
  const bytes = (array) => Buffer.from(array.buffer);
  assert.deepEqual(await read("tile", 8, 8), [bytes(Int32Array.of(104, 109)), 0]);
  assert.deepEqual(await read("opposite", -4, 4), [bytes(Int32Array.of(62 * 62 + 100)), 0]);
  assert.deepEqual(await read("weights", 0, 8), [bytes(Float32Array.of(0.5, 1.5)), 0]);
  assert.deepEqual(await read("tables::primes", 4, 4), [bytes(Int32Array.of(3)), 0]);
  assert.deepEqual(await read("tile", 0, 0), [Buffer.alloc(0), 0]);
  assert.deepEqual(await read("out", 1 << 30, 16), [Buffer.alloc(0), 16]);
});

test("assumed memory is marked in values, and announced for the memory view", async (t) => {
  const client = await Client.atLine(t, "debug_signals_block0", "tests/programs/debug_signals.cu", "// ASKED");
  const { result, memoryReference } = await client.evaluate("out[0]");
  assert.match(result, /^1 <assumed/);
  await client.request("readMemory", { memoryReference, count: 4 });
  await client.request("threads"); // The notice follows the response.
  assert.match(client.printed, /The memory view of 4 bytes at 0x\w+ is assumed/);
});

test("disassembly has as many rows as asked for, and marks those that hold no code", async (t) => {
  const client = await Client.open(t, "use_after_free");
  const memoryReference = client.top.instructionPointerReference;
  const { instructions } = await client.request("disassemble", {
    memoryReference,
    instructionOffset: -500,
    instructionCount: 1000,
  });
  assert.equal(instructions.length, 1000);
  assert.equal(instructions[500].address, memoryReference);
  assert.equal(instructions[500].instruction, runAtPrompt("use_after_free", "x/i $pc").split("\t")[1]);
  assert.equal(instructions[500].line, client.top.line);
  assert.equal(instructions[0].presentationHint, "invalid");
  assert.equal(instructions.find(({ symbol }) => symbol).symbol, client.frames.at(-1).name);
});

test("the console takes expressions and commands, and a variable wins over a command of its name", async (t) => {
  const client = await Client.atLine(t, "debug_calls", calls, "// BOTTOM");
  assert.equal(await client.type("n"), "1");
  assert.equal(await client.type("p/x n + 15"), "$1 = 0x10");
  assert.equal(await client.type("bt"), runAtPrompt("debug_calls", `break ${client.top.line}`, "run", "bt"));
  assert.match(await client.type("sql select count(*) + 40 from warps"), /\b41\b/);
  await assert.rejects(client.type("k"), /No symbol "k"/);
  await assert.rejects(client.type("frob nicate"), /Undefined command: "frob"/);
  await assert.rejects(client.type("limit +", client.frames.at(-1)), /limit \+\n +\^/);
  await assert.rejects(client.value("continue"), /No symbol "continue"/);
  assert.equal((await client.moveBy("-exec n")).reason, "step");
  await Promise.all([client.nextEvent("terminated"), client.type("quit")]);
});

test("the console completes commands and names", async (t) => {
  const client = await Client.atLine(t, "debug_calls", calls, "// END");
  const complete = async (text, column = text.length + 1) =>
    (await client.request("completions", { text, column, frameId: client.top.id })).targets;
  assert.deepEqual(await complete("reverse-c"), [{ label: "reverse-continue", start: 1, length: 9 }]);
  assert.deepEqual(await complete("lim"), [{ label: "limit", start: 1, length: 3 }]);
  assert.deepEqual(await complete("'😀' + resu + 1", 12), [{ label: "result", start: 8, length: 4 }]);
});
