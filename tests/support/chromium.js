// Starts the machine's own Chromium, headless.
import { execFileSync } from "node:child_process";
import { chromium } from "playwright-core";

export const launchChromium = () =>
  chromium.launch({
    executablePath:
      process.env.CHROMIUM ?? execFileSync("sh", ["-c", "command -v chromium"], { encoding: "utf8" }).trim(),
    args: ["--disable-gpu", "--disable-quic"],
  });
