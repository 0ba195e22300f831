import assert from "node:assert/strict";
import { execFileSync } from "node:child_process";
import { readFileSync } from "node:fs";
import { join } from "node:path";
import { test } from "node:test";
import { run, createTemporaryDirectory } from "./client.js";

test("the VS Code extension packages with vsce, under the program's version", (t) => {
  const manifest = JSON.parse(readFileSync("editors/vscode/package.json", "utf8"));
  assert.equal(run("--version"), `cudarr ${manifest.version}\n`);
  const file = join(createTemporaryDirectory(t), "cudarr.vsix");
  execFileSync("npm", ["run", "--silent", "vsix", "--", "--out", file], { stdio: "pipe" });
  const entries = execFileSync("cmake", ["-E", "tar", "tf", file], { encoding: "utf8" }).split("\n");
  assert.deepEqual(entries.filter((name) => name.startsWith("extension/")).sort(), [
    `extension/${manifest.main}`,
    "extension/package.json",
    "extension/readme.md",
  ]);
});
