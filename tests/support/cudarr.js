// Runs cudarr for the JavaScript tests, from the repository's root.
import { execFileSync } from "node:child_process";
import { mkdtempSync, readdirSync, rmSync } from "node:fs";
import { tmpdir } from "node:os";
import { join, resolve } from "node:path";

export const cudarr = resolve(process.env.CUDARR ?? "build/bin/cudarr");
export const fixture = (name) => resolve(`tests/traces/${name}.cdr`);
export const fixtureNames = readdirSync("tests/traces").flatMap((file) =>
  file.endsWith(".cdr") ? file.slice(0, -4) : [],
);

export function createTemporaryDirectory(t) {
  const directory = mkdtempSync(join(tmpdir(), "cudarr é "));
  t.after(() => rmSync(directory, { recursive: true }));
  return directory;
}

export const run = (...words) => execFileSync(cudarr, words, { encoding: "utf8" });

// What the last of these commands prints at the prompt.
export function runAtPrompt(name, ...commands) {
  const script = commands.toSpliced(-1, 0, "echo LAST\\n").flatMap((command) => ["-ex", command]);
  return run("replay", "--batch", ...script, fixture(name))
    .split("LAST\n")[1]
    .trimEnd();
}
