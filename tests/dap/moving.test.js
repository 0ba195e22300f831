// Steps and breakpoints, in both directions.
import assert from "node:assert/strict";
import { test } from "node:test";
import { runAtPrompt, Client, findLine } from "./client.js";

const calls = "tests/programs/debug_calls.cu";
const memory = "tests/programs/debug_memory.cu";
const reverse = "tests/corpus/enum_param.cu";

test("each move goes where the prompt's command goes", async (t) => {
  const client = await Client.atLine(t, "enum_param", reverse, "bytes[k] = reverse_byte");
  const commands = [`break ${client.top.line}`, "run"];
  await client.type("set exec-direction reverse");
  for (const [request, granularity, command] of [
    ["stepIn", undefined, "step"],
    ["next", "line", "next"],
    ["stepIn", "instruction", "stepi"],
    ["next", "instruction", "nexti"],
    ["stepBack", "instruction", "reverse-stepi"],
    ["stepOut", undefined, "finish"],
    ["continue", undefined, "continue"],
    ["stepBack", "statement", "reverse-next"],
    ["reverseContinue", undefined, "reverse-continue"],
  ]) {
    await client.move(request, { granularity });
    commands.push(command);
    assert.equal(await client.type("when"), runAtPrompt("enum_param", ...commands, "when"), command);
  }
  assert.match(client.printed, /Value returned is \$1 = /);
});

test("from a fault, back to the start of the history and on to the fault again", async (t) => {
  const client = await Client.open(t, "use_after_free");
  const { top, lastStop } = client;
  assert.equal((await client.move("reverseContinue")).reason, "entry");
  await assert.rejects(client.request("exceptionInfo", lastStop), /is not stopped at a fault/);
  assert.deepEqual(await client.move("continue"), lastStop);
  assert.equal(client.top.instructionPointerReference, top.instructionPointerReference);
  await client.move("stepBack");
  assert.deepEqual(await client.stopAfter("restart"), lastStop);
});

test("stopOnEntry begins at the start, in spite of a fault", async (t) => {
  const client = await Client.open(t, "use_after_free", { stopOnEntry: true });
  assert.equal(client.lastStop.reason, "entry");
  assert.equal(await client.type("when"), runAtPrompt("use_after_free", "start", "when"));
});

test("the end of a thread is a stop, from which one can go back", async (t) => {
  const client = await Client.open(t, "debug_calls");
  assert.equal(client.top.line, findLine(calls, "int t = threadIdx.x"));
  assert.equal((await client.move("continue")).description, "The thread exits here");
  await client.move("stepBack");
  assert.ok(client.top.line >= findLine(calls, "// END"));
});

test("a move that cannot be made says why, and stops where it was", async (t) => {
  const client = await Client.atLine(t, "debug_calls", calls, "// END");
  const before = client.top;
  await client.move("stepOut");
  assert.deepEqual(client.top, before);
  assert.match(client.printed, /not meaningful in the outermost frame/);
});

test("code without lines moves by instructions", async (t) => {
  const client = await Client.open(t, "use_after_free_no_lines");
  const { instructionPointerReference, source } = client.top;
  assert.equal(source, undefined);
  await client.move("stepBack");
  assert.equal(BigInt(client.top.instructionPointerReference), BigInt(instructionPointerReference) - 16n);
  const [breakpoint] = await client.breakAt("tests/corpus/use_after_free.cu", { line: 10 });
  assert.match(breakpoint.message, /-lineinfo/);
});

test("a condition finds its thread in another block, and the console changes the focus", async (t) => {
  const client = await Client.atLine(t, "enum_param", reverse, "data[tid] = reversed", { condition: "tid == 200" });
  assert.equal(client.lastStop.reason, "breakpoint");
  const { threads } = await client.request("threads");
  assert.equal(
    threads.find(({ id }) => id === client.lastStop.threadId).name,
    "thread (72,0,0), block (1,0,0), bit_reverse, launch 1",
  );
  await Promise.all([client.nextEvent("continued"), client.moveBy("cuda block 0 thread 5")]);
  assert.equal(await client.value("tid"), "5");
});

test("each breakpoint is answered by itself, with its real line or its mistake", async (t) => {
  const client = await Client.open(t, "debug_calls");
  const line = findLine(calls, "// LOOP");
  const [moved, ...wrong] = await client.breakAt(
    calls,
    { line: findLine(calls, "Ring<int, 3>") - 3 },
    { line: findLine(calls, "cudaMalloc") },
    { line: 0 },
    { line, condition: "i ==" },
    { line, condition: "nothing" },
    { line, hitCondition: "%2" },
  );
  assert.deepEqual([moved.verified, moved.line], [true, findLine(calls, "int t = threadIdx.x")]);
  for (const [index, message] of [/Host code/, /no line 0/, /i ==/, /No symbol "nothing"/, /hit count/].entries()) {
    assert.equal(wrong[index].verified, false);
    assert.match(wrong[index].message, message);
  }
  await client.breakAt(calls);
  assert.equal(await client.type("info breakpoints"), "No breakpoints or watchpoints.");
});

test("a hit count skips hits, and survives a change to other breakpoints", async (t) => {
  const loop = { line: findLine(calls, "// LOOP"), condition: "t == 3", hitCondition: "2" };
  const client = await Client.atLine(t, "debug_calls", calls, "// LOOP", loop);
  assert.equal(await client.value("i"), "1");
  const [, retained] = await client.breakAt(calls, { line: findLine(calls, "// EVEN") }, loop);
  assert.deepEqual((await client.move("continue")).hitBreakpointIds, [retained.id]);
  assert.equal(await client.value("i"), "2");

  const [removed] = await Promise.all([client.nextEvent("breakpoint"), client.type(`delete ${retained.id}`)]);
  assert.deepEqual([removed.reason, removed.breakpoint.id], ["removed", retained.id]);
});

test("lines and columns count from 0 for a client that says so", async (t) => {
  const line = findLine(calls, "// END") - 1;
  const client = await Client.open(t, "debug_calls", {
    initialize: { linesStartAt1: false, columnsStartAt1: false },
    configure: async (early) => assert.equal((await early.breakAt(calls, { line }))[0].line, line),
  });
  assert.deepEqual([client.top.line, client.top.column], [line, 0]);
  assert.match(await client.type("frame"), /END/);
});

test("breakpoints on functions and instructions", async (t) => {
  const client = await Client.open(t, "debug_calls");
  const { breakpoints } = await client.request("setFunctionBreakpoints", {
    breakpoints: [{ name: "factorial", condition: "n == 4" }, { name: "absent" }],
  });
  assert.deepEqual(
    breakpoints.map(({ verified }) => verified),
    [true, false],
  );
  assert.equal((await client.move("continue")).reason, "function breakpoint");
  assert.equal(await client.value("threadIdx.x"), "3");

  const instructionReference = client.top.instructionPointerReference;
  await client.request("setInstructionBreakpoints", { breakpoints: [{ instructionReference, offset: -16 }] });
  assert.equal((await client.move("reverseContinue")).reason, "instruction breakpoint");
  assert.equal(BigInt(client.top.instructionPointerReference), BigInt(instructionReference) - 16n);
});

test("a data breakpoint follows a variable backwards, for longer than one stop", async (t) => {
  const client = await Client.atLine(t, "debug_calls", calls, "// END", { condition: "t == 3" });
  const { variablesReference } = await client.scope("Locals");
  const { dataId } = await client.request("dataBreakpointInfo", { variablesReference, name: "result" });
  await client.move("stepBack");
  const { breakpoints } = await client.request("setDataBreakpoints", { breakpoints: [{ dataId }] });
  const stop = await client.move("reverseContinue");
  assert.deepEqual([stop.reason, stop.hitBreakpointIds], ["data breakpoint", [breakpoints[0].id]]);
  assert.match(client.printed, /Old value = 61\nNew value = 59\n/);

  const constant = await client.request("dataBreakpointInfo", { name: "1 + 1" });
  assert.equal(constant.dataId, null);
  assert.match(constant.description, /Cannot watch constant/);
});

test("a data breakpoint on shared memory finds the thread that wrote, and the one that read", async (t) => {
  const client = await Client.atLine(t, "debug_memory", memory, "// JOINED");
  await client.breakAt(memory);
  const { dataId } = await client.request("dataBreakpointInfo", { name: "*opposite", frameId: client.top.id });
  await client.request("setDataBreakpoints", { breakpoints: [{ dataId, accessType: "write" }] });
  await client.move("reverseContinue");
  assert.deepEqual([await client.value("threadIdx.x"), client.top.line], ["63", findLine(memory, "tile[t] = ")]);
  await client.request("setDataBreakpoints", { breakpoints: [{ dataId, accessType: "read" }] });
  await client.move("continue");
  assert.deepEqual([await client.value("threadIdx.x"), client.top.line], ["0", findLine(memory, "*opposite + ")]);
});
