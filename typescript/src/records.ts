// What the binary replies. The fields keep the names that `parchin check` and the log give them.

export type Finding =
  | { kind: "secret"; rule: string }
  | { kind: "injection"; rule: string; family: string; score: number; action: string };

/** A result that is ready for the model. */
export interface Screened<T = unknown> {
  content: T;
  /** What this result was charged. */
  tokens: number;
  /** What the session has been charged in all. */
  total: number;
  truncated: boolean;
  findings: Finding[];
}

/** A call that waits for a person. */
export interface Approval {
  call: string;
  session: string;
  tool: string;
  asked: string;
  expires: string;
  /** What to show the person: the reason, the arguments and any diff. */
  description: string;
}

/** Dollars are exact decimals, in text. */
export interface Amount {
  usd: string;
  tokens: number;
  requests: number;
}

export interface Ledger {
  turn: number;
  results: number;
  total: number;
  tools: Record<string, number>;
  spent: Amount;
  held: Amount;
}

export interface LogRecord {
  seq: number;
  at: string;
  kind: string;
  call: string | null;
  tool: string | null;
  [field: string]: unknown;
}

export interface Cost {
  /** An exact decimal, unless `notes` says why not. */
  usd: string;
  usage: Record<string, number>;
  notes: Record<string, unknown>;
}
