// Finding the binary. The PATH is not searched, because a binary of another version may be on it.

import { createRequire } from "node:module";
import { Unavailable } from "./errors.js";

const PACKAGE = `parchin-${process.platform}-${process.arch}`;

export const HOW_TO_INSTALL = `Install the npm package ${PACKAGE} beside parchin, or set PARCHIN_BIN to the path of a parchin binary`;

/** The path of the `parchin` command. */
export function command(): string {
  if (process.env.PARCHIN_BIN) return process.env.PARCHIN_BIN;
  try {
    return createRequire(import.meta.url).resolve(`${PACKAGE}/parchin`);
  } catch (cause) {
    throw new Unavailable(`parchin's binary is missing. ${HOW_TO_INSTALL}`, { cause });
  }
}
