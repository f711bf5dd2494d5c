export { command } from "./binary.js";
export {
  ApprovalPending,
  Denied,
  InvalidValue,
  ParchinError,
  Refused,
  ToolFailed,
  Unavailable,
  Unpriced,
} from "./errors.js";
export { Guard, type GuardOptions } from "./guard.js";
export * from "./injection.js";
export { Permit } from "./permit.js";
export type * from "./records.js";
export { type Guarded, Session } from "./session.js";
