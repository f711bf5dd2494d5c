/** The base of every error that parchin throws. */
export class ParchinError extends Error {
  override name = this.constructor.name;
}

/** The binary is missing, has stopped or has been closed. There is no decision, so no tool runs. */
export class Unavailable extends ParchinError {}

/** An argument or a result that JSON cannot carry, and that therefore cannot be screened. */
export class InvalidValue extends ParchinError {}

/** A tool threw, and screening changed the message. */
export class ToolFailed extends ParchinError {}

/** A reply's model has no known price. */
export class Unpriced extends ParchinError {}

/** The binary's decision on a call. */
export interface Decision {
  call: string;
  verdict: "allow" | "ask" | "deny";
  gate: string | null;
  reason: string;
  rule?: string;
  message: string | null;
}

/** The call has not run. The message is written for the model. */
export class Refused extends ParchinError {
  readonly call: string;
  readonly gate: string | null;
  readonly reason: string;
  readonly rule: string | undefined;

  constructor(decision: Decision) {
    super(decision.message ?? decision.reason);
    this.call = decision.call;
    this.gate = decision.gate;
    this.reason = decision.reason;
    this.rule = decision.rule;
  }
}

/** The policy or a person has refused the call. */
export class Denied extends Refused {}

/** The call waits for a person. Once they approve, the same call runs once. */
export class ApprovalPending extends Refused {}

export function refusal(decision: Decision): Refused {
  return decision.verdict === "ask" ? new ApprovalPending(decision) : new Denied(decision);
}
