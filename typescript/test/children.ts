import { execFileSync } from "node:child_process";

/** The ids of the `parchin` processes that this one has started. */
export function children(): number[] {
  const table = execFileSync("ps", ["-o", "pid=,comm=", "--ppid", String(process.pid)], {
    encoding: "utf8",
  });
  return [...table.matchAll(/(\d+) parchin/g)].map((row) => Number(row[1]));
}
