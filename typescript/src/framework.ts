// What the two frameworks share. Each asks whether a call needs approval, and later runs it.
//
// The log links a waiting call to the framework's id for it, so the link survives with a saved
// run. A yes in the framework counts only for the approval that it was asked about. If that has
// expired, or a file has changed since, the call has a new approval, which nobody has seen.

import {
  ApprovalPending,
  type Decision,
  InvalidValue,
  ParchinError,
  Refused,
  Unavailable,
} from "./errors.js";
import { Permit } from "./permit.js";
import type { Approval, Screened } from "./records.js";
import { Session } from "./session.js";

export const PAGER = "parchin__more";
export const PAGER_DESCRIPTION =
  "Reads on in a tool result that was cut, or searches the rest of it.";
const APPROVER = "the framework's interrupt";
const REJECTED = "A person rejected this call. Do not try it again; ask the user what they want.";
/** A verdict that has waited longer than this for its call is stale, and the call is judged again. */
const KEPT_MILLISECONDS = 60_000;

export interface ProtectOptions {
  /** The tools' names in the policy, where those differ from their own. */
  names?: Record<string, string>;
  /** What to let through unjudged, such as a tool that the provider runs. */
  unguarded?: string[];
}

type Verdict = Permit | Refused | InvalidValue;

/** The calls of one tool, between the framework's question and its run. */
export class Calls {
  readonly #kept = new Map<string, { args: string; verdict: Verdict; at: number }>();

  constructor(private readonly name: string) {}

  /** Whether to interrupt the run. `asksAnyway` is the tool's own wish for an approval. */
  async needsApproval(session: Session, id: string, args: unknown, asksAnyway: boolean) {
    const key = JSON.stringify([session.id, id]);
    await this.#dropStale(key);
    const verdict = await admit(session, this.name, args);
    if (verdict instanceof ApprovalPending) {
      await session.send("lib.interruption", { call: verdict.call, tool: this.name, call_id: id });
      return true;
    }
    if (asksAnyway && verdict instanceof Permit) {
      await verdict.release();
      return true;
    }
    if (!(verdict instanceof InvalidValue)) {
      this.#kept.set(key, { args: JSON.stringify(args), verdict, at: Date.now() });
    }
    return false;
  }

  /** The permit for exactly these arguments, or what to tell the model. */
  async permit(session: Session, id: string, args: unknown, isApproved: boolean) {
    const key = JSON.stringify([session.id, id]);
    const kept = this.#kept.get(key);
    let verdict: Verdict;
    if (kept && kept.args === JSON.stringify(args) && Date.now() - kept.at < KEPT_MILLISECONDS) {
      this.#kept.delete(key);
      verdict = kept.verdict;
      // The binary may have died since it gave the permit, and the result could not be screened.
      await session.send("lib.pager");
    } else {
      await this.#dropStale(key);
      verdict = await admit(session, this.name, args);
    }
    if (verdict instanceof ApprovalPending && isApproved) {
      if ((await idsOf(session, verdict.call)).includes(id)) {
        await unlessRefused(session.guard.approve(verdict.call, { by: APPROVER }));
        verdict = await admit(session, this.name, args);
      }
    }
    return verdict instanceof Permit ? verdict : verdict.message;
  }

  /** A run can end, or a guardrail can object, between a verdict and its use. */
  async #dropStale(replaced: string): Promise<void> {
    for (const [key, { verdict, at }] of this.#kept) {
      if (key !== replaced && Date.now() - at < KEPT_MILLISECONDS) continue;
      this.#kept.delete(key);
      if (verdict instanceof Permit) await verdict.release();
    }
  }
}

export function requireSession(session: unknown): Session {
  if (session instanceof Session) return session;
  throw new InvalidValue('pass a session, such as `guard.session("conversation-1")`');
}

/** Throws if something would run unjudged without the user's word. */
export function requireCovered(uncovered: string[], options: ProtectOptions): void {
  const missing = uncovered.filter((name) => !options.unguarded?.includes(name));
  if (missing.length) {
    throw new InvalidValue(
      `parchin cannot guard ${missing.join(", ")}. Remove each, or name it in \`unguarded\``,
    );
  }
}

/** Throws if `names` has an entry for none of `tools`. */
export function requireNamed(tools: string[], options: ProtectOptions): void {
  const unknown = Object.keys(options.names ?? {}).filter((name) => !tools.includes(name));
  if (unknown.length) {
    throw new InvalidValue(`\`names\` has ${unknown.join(", ")}, and there is no such tool`);
  }
}

export function nameInPolicy(tool: string, { names = {} }: ProtectOptions): string {
  return (Object.hasOwn(names, tool) && names[tool]) || tool;
}

/** Why parchin asks about the framework's call `id`, if it still does. */
export async function waitingFor(session: Session, id: string): Promise<Approval | undefined> {
  const link = await linkOf(session, id);
  return (await session.approvals()).find(({ call }) => call === link?.call);
}

/** The answer that the call `id` has got in the console or a terminal, if any. */
export async function answerTo(session: Session, id: string, args: unknown) {
  const link = await linkOf(session, id);
  if (!link?.call || !link.tool) return undefined;
  const answer = (await session.log({ call: link.call, kind: "approval" })).at(-1);
  if (!answer) return undefined;
  if (answer.answer === "approved") return { approved: true };
  // Sending the call again is what gets the person's message, and logs the denial.
  const again = await admit(session, link.tool, args);
  if (again instanceof Permit) await again.release();
  else if (again instanceof ApprovalPending)
    await session.guard.reject(again.call, undefined, { by: APPROVER });
  else return { approved: false, reason: again.message };
  return { approved: false, reason: REJECTED };
}

/** Takes what was rejected in the framework out of the queue, with any yes from the console. */
export async function passRejections(
  session: Session,
  rejection: (tool: string, id: string) => { reason?: string } | undefined,
): Promise<void> {
  const { calls } = await session.send<{ calls: [string, string][] }>("lib.declinable");
  for (const [call, tool] of calls) {
    const found = (await idsOf(session, call)).map((id) => rejection(tool, id)).find(Boolean);
    if (found) await session.send("lib.decline", { call, by: APPROVER, message: found.reason });
  }
}

export async function pagerSchema(session: Session): Promise<object> {
  return (await session.send<{ schema: object }>("lib.pager")).schema;
}

/** The paging tool's result. */
export async function page(session: Session, args: unknown): Promise<string> {
  type Page = Screened<{ content: { text: string }[] }>;
  const reply = await session.send<Page | Decision>("lib.page", { args, pager: true });
  if ("verdict" in reply) return reply.message ?? reply.reason;
  return reply.content.content.map(({ text }) => text).join("");
}

async function admit(session: Session, name: string, args: unknown): Promise<Verdict> {
  try {
    return await session.admit(name, args, { pager: true, wait: 0 });
  } catch (error) {
    if (error instanceof Refused || error instanceof InvalidValue) return error;
    throw error;
  }
}

async function linkOf(session: Session, id: string) {
  return (await session.log({ kind: "interruption" })).findLast((link) => link.call_id === id);
}

async function idsOf(session: Session, call: string): Promise<string[]> {
  return (await session.log({ call, kind: "interruption" })).map((link) => String(link.call_id));
}

/**
 * An answer is refused if someone has answered first, or if an agent started this process. The
 * call's next verdict then says where it stands.
 */
async function unlessRefused(answer: Promise<void>): Promise<void> {
  try {
    await answer;
  } catch (error) {
    if (error instanceof Unavailable || !(error instanceof ParchinError)) throw error;
  }
}
