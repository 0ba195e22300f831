// Microsoft's DebugClient on `cudarr replay --dap`, with the steps that most tests share.
import assert from "node:assert/strict";
import { spawn } from "node:child_process";
import { once } from "node:events";
import { readFileSync } from "node:fs";
import { resolve } from "node:path";
import { DebugClient } from "@vscode/debugadapter-testsupport";
import { cudarr, fixture } from "../support/cudarr.js";

export * from "../support/cudarr.js";

export function findLine(path, text) {
  const index = readFileSync(path, "utf8")
    .split("\n")
    .findIndex((line) => line.includes(text));
  assert.notEqual(index, -1, `${path} has no "${text}"`);
  return index + 1;
}

export class Client extends DebugClient {
  printed = "";

  // DebugClient.start() can pass only one argument.
  constructor(t, ...words) {
    super(cudarr, "", "cudarr");
    this.defaultTimeout = 60_000;
    this.child = spawn(cudarr, ["replay", "--dap", ...words], { stdio: ["pipe", "pipe", "inherit"] });
    this.exited = once(this.child, "exit");
    this.connect(this.child.stdout, this.child.stdin);
    this.on("output", ({ body }) => (this.printed += body.output));
    t.after(async () => {
      this.child.stdin.end();
      assert.deepEqual(await this.exited, [0, null]);
    });
  }

  // `configure` runs where an editor sends its breakpoints.
  static async open(t, name, { configure, initialize, ...launch } = {}) {
    const client = new Client(t);
    await client.request("initialize", { adapterID: "cudarr", ...initialize });
    await Promise.all([client.nextEvent("initialized"), client.request("launch", { trace: fixture(name), ...launch })]);
    await configure?.(client);
    await client.stopAfter("configurationDone");
    return client;
  }

  static atLine = (t, name, path, text, more) =>
    Client.open(t, name, { configure: (client) => client.breakAt(path, { line: findLine(path, text), ...more }) });

  #failOnExit(promise) {
    return Promise.race([promise, this.exited.then((how) => assert.fail(`The adapter ended with ${how}`))]);
  }

  nextEvent = async (name) => (await this.#failOnExit(once(this, name)))[0].body;
  request = async (command, args) => (await this.#failOnExit(this.send(command, args))).body;

  async stopAfter(command, args) {
    [this.lastStop] = await Promise.all([this.nextEvent("stopped"), this.request(command, args)]);
    this.frames = await this.stack(this.lastStop.threadId);
    this.top = this.frames[0];
    return this.lastStop;
  }

  move = (command, args) => this.stopAfter(command, { threadId: this.lastStop.threadId, ...args });
  moveBy = (expression) => this.stopAfter("evaluate", { expression, context: "repl", frameId: this.top.id });
  stack = async (threadId) => (await this.request("stackTrace", { threadId })).stackFrames;
  evaluate = (expression, frame = this.top) =>
    this.request("evaluate", { expression, frameId: frame.id, context: "watch" });
  value = async (expression, frame) => (await this.evaluate(expression, frame)).result;
  type = async (expression, frame = this.top) =>
    (await this.request("evaluate", { expression, frameId: frame.id, context: "repl" })).result;

  async breakAt(path, ...breakpoints) {
    return (await this.request("setBreakpoints", { source: { path: resolve(path) }, breakpoints })).breakpoints;
  }

  // By name.
  async parts({ variablesReference }, args) {
    const { variables } = await this.request("variables", { variablesReference, ...args });
    return Object.fromEntries(variables.map((variable) => [variable.name, variable]));
  }

  async scope(name, frame = this.top) {
    return (await this.request("scopes", { frameId: frame.id })).scopes.find((scope) => scope.name === name);
  }

  variables = async (name, frame) => this.parts(await this.scope(name, frame));
}

export const values = (parts) => Object.fromEntries(Object.values(parts).map(({ name, value }) => [name, value]));
