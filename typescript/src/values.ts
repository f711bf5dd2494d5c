// `JSON.stringify` turns a Map into `{}` and NaN into null. The guard would then judge one value
// while the tool got another, so such values are refused.

import { InvalidValue } from "./errors.js";

const MAX_DEPTH = 100;

/** Throws unless JSON carries all of `value`. `place` names it in the error. */
export function requireJson(value: unknown, place: string, parents: unknown[] = []): void {
  const refuse = (what: string): never => {
    throw new InvalidValue(
      `${place} is ${what}, which JSON cannot carry. Convert it to text or to plain data`,
    );
  };
  if (value === null || value === undefined || typeof value === "boolean") return;
  if (typeof value === "string") {
    if (!value.isWellFormed()) refuse("a string with half of a surrogate pair");
  } else if (typeof value === "number") {
    if (!Number.isFinite(value)) refuse(String(value));
  } else if (typeof value !== "object") {
    refuse(`a ${typeof value}`);
  } else if (value instanceof Date) {
    if (Number.isNaN(value.getTime())) refuse("an invalid Date");
  } else if (!(value instanceof URL)) {
    if (parents.includes(value)) refuse("a circular reference");
    if (parents.length >= MAX_DEPTH) refuse(`nested more than ${MAX_DEPTH} deep`);
    const isArray = Array.isArray(value);
    if (!isArray && ![null, Object.prototype].includes(Object.getPrototypeOf(value))) {
      refuse(`a ${value.constructor?.name || "special object"}`);
    }
    const path = [...parents, value];
    for (const [key, member] of Object.entries(value)) {
      if (!key.isWellFormed()) refuse("an object with half of a surrogate pair in a key");
      requireJson(member, isArray ? `${place}[${key}]` : `${place}.${key}`, path);
    }
  }
}

/** A deep copy of a value that `requireJson` has passed. `structuredClone` cannot copy a URL. */
export function copy<T>(value: T): T {
  if (typeof value !== "object" || value === null) return value;
  if (value instanceof URL) return new URL(value) as T;
  if (value instanceof Date) return new Date(value) as T;
  if (Array.isArray(value)) return value.map(copy) as T;
  return Object.fromEntries(Object.entries(value).map(([key, it]) => [key, copy(it)])) as T;
}
