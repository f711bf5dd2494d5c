#!/usr/bin/env node
// `npx parchin`, which runs the binary of this platform's package.

import { spawn } from "node:child_process";
import { constants } from "node:os";
import { command, HOW_TO_INSTALL } from "./binary.js";

function fail(message: string): never {
  console.error(message);
  process.exit(1);
}

try {
  const child = spawn(command(), process.argv.slice(2), { stdio: "inherit" });
  // A terminal sends Ctrl-C to the child too, which decides whether to stop.
  process.on("SIGINT", () => {});
  for (const signal of ["SIGTERM", "SIGHUP"] as const) process.on(signal, () => child.kill(signal));
  child.on("error", (error) => fail(`parchin cannot start: ${error.message}. ${HOW_TO_INSTALL}`));
  child.on("exit", (code, signal) => process.exit(signal ? 128 + constants.signals[signal] : code));
} catch (error) {
  fail((error as Error).message);
}
