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
export { type ApproveOptions, Guard, type GuardOptions } from "./guard.js";
export * from "./injection.js";
export { Permit } from "./permit.js";
export type * from "./records.js";
export { type AdmitOptions, type Guarded, Session } from "./session.js";
