// Starting, interrupting and ending, and messages that are not what they should be.
import assert from "node:assert/strict";
import { spawnSync } from "node:child_process";
import { copyFileSync } from "node:fs";
import { join, resolve } from "node:path";
import { test } from "node:test";
import { Client, cudarr, fixture, findLine, createTemporaryDirectory } from "./client.js";

const endless = "sql with recursive n(i) as (select 1 union all select i + 1 from n) select count(*) from n";
const framed = (body) => `Content-Length: ${Buffer.byteLength(body)}\r\n\r\n${body}`;
const request = (seq, command, args) => framed(JSON.stringify({ seq, type: "request", command, arguments: args }));

function exchange(input, words = [fixture("debug_calls")]) {
  const options = { input, encoding: "utf8", maxBuffer: Infinity };
  const { status, stdout, stderr } = spawnSync(cudarr, ["replay", "--dap", ...words], options);
  const bodies = stdout.split(/Content-Length: \d+\r\n\r\n/).slice(1);
  assert.equal(bodies.map(framed).join(""), stdout);
  return { status, stderr, messages: bodies.map((body) => JSON.parse(body)) };
}

test("DebugClient's own sequence hits a breakpoint, with the trace named in the request or on the command line", async (t) => {
  const trace = join(createTemporaryDirectory(t), "über flow.cdr");
  copyFileSync(fixture("debug_calls"), trace);
  const path = resolve("tests/programs/debug_calls.cu");
  const location = { path, line: findLine(path, "// END") };
  await new Client(t).hitBreakpoint({ trace }, location);
  await new Client(t).hitBreakpoint({ program: trace }, location);
  await new Client(t, trace).hitBreakpoint({}, location);
});

test("a script may send all at once, and each response comes before its events", () => {
  const commands = ["initialize", "configurationDone", "launch", "next", "terminate", "disconnect", "threads"];
  const { status, messages } = exchange(commands.map((name, seq) => request(seq, name, { threadId: 1 })).join(""));
  assert.equal(status, 0);
  assert.ok(messages.every(({ seq, success }, index) => seq === index + 1 && success !== false));
  const order = messages.map(({ command, event }) => command ?? event).filter((name) => name !== "output");
  assert.equal(
    order.join(" "),
    "initialize initialized configurationDone launch stopped next stopped terminate terminated disconnect",
  );
});

test("a move with a pause behind it ends in one stop, whether or not the pause came in time", () => {
  const input = request(1, "continue", { threadId: 1 }) + request(2, "pause", { threadId: 1 });
  const order = exchange(input).messages.flatMap(({ command, body }) => command ?? body.reason ?? []);
  assert.match(order.join(" "), /^continue (pause pause|step pause)$/);
});

test("a launch that fails says why, and another may follow", async (t) => {
  const client = new Client(t);
  await assert.rejects(client.request("threads"), /"launch" must come before/);
  await assert.rejects(client.request("launch"), /Name the recording/);
  await assert.rejects(client.request("launch", { trace: "absent.cdr" }), /absent\.cdr.*No such file/);
  await assert.rejects(client.request("launch", { trace: import.meta.filename }), /not a .*trace/);
  await client.request("launch", { trace: fixture("debug_calls") });
  await assert.rejects(client.request("launch", { trace: fixture("lab_add") }), /open already/);
  await assert.rejects(new Client(t, fixture("debug_calls")).request("launch", { trace: fixture("lab_add") }), /names/);
});

test("usage errors exit with 2", () => {
  for (const words of [["absent.cdr"], ["--batch", fixture("debug_calls")], ["-ex", "next"]]) {
    const { status, messages } = exchange("", words);
    assert.deepEqual([status, messages], [2, []]);
  }
});

test("pause and cancel end a command that would never end", async (t) => {
  const client = await Client.open(t, "debug_calls");
  await Promise.all([assert.rejects(client.type(endless), /cancelled/), client.request("pause", { threadId: 1 })]);
  const requestId = client.sequence;
  await Promise.all([assert.rejects(client.type(endless), /cancelled/), client.request("cancel", { requestId })]);
  assert.equal((await client.move("next")).reason, "step");
});

test("a message that is no request is reported, and the session goes on", () => {
  const bad = ["", "{", "[]", "7", '{"type":"request"}', '{"seq":1,"type":"event"}', "[".repeat(100_000)];
  const { status, messages } = exchange(bad.map(framed).join("") + request(9, "threads", []));
  assert.equal(status, 0);
  assert.equal(messages.filter(({ body }) => body.output?.startsWith("A message was ignored.")).length, bad.length);
  assert.equal(messages.at(-1).body.threads.length, 4);
});

test("headers may vary, and a length counts bytes", () => {
  const body = JSON.stringify({ seq: 1, type: "request", command: "größe" });
  const { messages } = exchange(`Content-Type: json\ncontent-length:${Buffer.byteLength(body)}\n\n${body}\n`);
  assert.deepEqual(
    messages.map(({ message }) => message),
    ['cudarr does not support the request "größe".'],
  );
});

test("broken framing ends the adapter with its cause, after the answers that are due", () => {
  for (const [input, cause] of [
    ["backtrace\n", /expected a Content-Length header/],
    ["Content-Length: many\r\n\r\n", /gives no length/],
    ["Content-Length: -1\r\n\r\n", /gives no length/],
    ["Content-Length: 99999999999\r\n\r\n", /at most 16 MiB/],
    ["Content-Type: json\r\n\r\n{}", /no Content-Length/],
    ["Content-Length: 10\r\n\r\n{}", /ends after 2 of a message's 10 bytes/],
    ["Content-Len", /ends in the header/],
    ["x".repeat(5000), /longer than/],
  ]) {
    const { status, stderr, messages } = exchange(request(1, "threads") + input);
    assert.deepEqual([status, messages.length], [2, 1]);
    assert.match(stderr, cause);
  }
});

test("a wrong argument is named", async (t) => {
  const client = await Client.open(t, "debug_calls");
  for (const [command, args, message] of [
    ["next", {}, /"threadId" is missing/],
    ["next", { threadId: "1" }, /"threadId" must be an integer/],
    ["stackTrace", { threadId: 5 }, /no thread with the id 5/],
    ["variables", { variablesReference: 999 }, /no variable with the reference 999/],
    ["setBreakpoints", { source: { path: "a.cu" }, breakpoints: 3 }, /"breakpoints" must be a list/],
    ["setBreakpoints", { breakpoints: [] }, /"source" needs a path/],
    ["readMemory", { memoryReference: "0x0", count: -1 }, /"count" must be an integer from 0/],
    ["readMemory", { memoryReference: "0x0", count: 2 ** 40 }, /limit/],
    ["readMemory", { memoryReference: "\x1b[2J", count: 1 }, /"\\x1b\[2J" is not an address/],
    ["disassemble", { memoryReference: "0x0", instructionCount: 2 ** 40 }, /At most/],
    ["setVariable", {}, /does not support/],
  ])
    await assert.rejects(client.request(command, args), message);
});

test("every request is answered, whatever the value of each of its arguments", () => {
  const good = {
    ...{ threadId: 1, frameId: 1, variablesReference: 1, sourceReference: 1, start: 0, count: 1, levels: 1 },
    ...{ startFrame: 0, offset: 0, instructionOffset: 0, instructionCount: 1, column: 1, line: 40, text: "re" },
    ...{ memoryReference: "local:0x10:1", instructionReference: "0x10", expression: "t", name: "t", dataId: "1:t" },
    ...{ context: "repl", condition: "1", hitCondition: "1", format: {}, source: { path: "debug_calls.cu" } },
  };
  const odd = [null, -1, 0, 2 ** 32, 2 ** 63, -(2 ** 62), 1.5, "", "::", "\0é", [[]], { path: 1 }];
  const commands = `stackTrace scopes variables evaluate completions source readMemory disassemble exceptionInfo
    dataBreakpointInfo setBreakpoints setFunctionBreakpoints setInstructionBreakpoints setDataBreakpoints`.split(/\s+/);
  const cases = Object.keys(good).flatMap((name) => odd.map((value) => ({ ...good, [name]: value })));
  const requests = cases.flatMap((args) => commands.map((command) => [command, { ...args, breakpoints: [args] }]));
  const { status, messages } = exchange(requests.map(([name, args], seq) => request(seq, name, args)).join(""));
  assert.equal(status, 0);
  assert.deepEqual(
    messages.filter(({ type }) => type === "response").map((response) => response.request_seq),
    [...requests.keys()],
  );
});
