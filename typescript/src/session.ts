import { AsyncLocalStorage } from "node:async_hooks";
import { resolve } from "node:path";
import { setTimeout as sleep } from "node:timers/promises";
import { type Decision, InvalidValue, refusal } from "./errors.js";
import type { Guard } from "./guard.js";
import { Permit } from "./permit.js";
import type { Approval, Ledger, LogRecord, Screened } from "./records.js";
import { copy, requireJson } from "./values.js";

const POLL_MILLISECONDS = 100;

/** The sessions whose `run` is under way here, the innermost first. */
export const entered = new AsyncLocalStorage<Session[]>();

/** A guarded function. A result that was cut may come back as text. */
export type Guarded<A, R> = (args: A) => Promise<R | string>;

export interface AdmitOptions {
  /** Where the tool reads relative paths from. Default: the working folder. */
  cwd?: string;
  /** Seconds to wait for a person. Default: the guard's `wait`. */
  wait?: number;
  /** Whether the model has the tool `parchin__more`, which a cut result's note then names. */
  pager?: boolean;
}

/** One conversation. Its state is all in the store, so the same id continues it in any process. */
export class Session {
  /** The agent's turn, if you count turns. Otherwise each call is a turn. */
  turn: number | undefined;

  constructor(
    readonly guard: Guard,
    readonly id: string,
    private readonly parent?: string,
  ) {
    if (typeof id !== "string" || !id) throw new InvalidValue("a session's id must be some text");
  }

  /** Runs `work`, in which the guard's tools belong to this session. */
  run<T>(work: () => T): T {
    return entered.run([this, ...(entered.getStore() ?? [])], work);
  }

  /** Notes what a person typed, which vouches for the destinations that it names. */
  async prompt(text: string): Promise<void> {
    requireJson(text, "text");
    await this.send("prompt", { text });
  }

  /** Like `Guard.tool`, for a tool that belongs to this session wherever it is called. */
  tool<A extends object, R>(name: string, tool: (args: A) => R | PromiseLike<R>): Guarded<A, R> {
    this.guard.noteGuarded(name);
    return async (args) => {
      requireJson(args, "args");
      // The caller could change its object between the verdict and the run.
      const judged = copy(args);
      const permit = await this.admit(name, judged);
      return (await permit.run(() => tool(judged))).content;
    };
  }

  /** Judges a call that you run yourself. Throws `Denied` or `ApprovalPending` if it may not run. */
  async admit(
    tool: string,
    args: unknown = {},
    { cwd = process.cwd(), wait = this.guard.wait, pager = false }: AdmitOptions = {},
  ): Promise<Permit> {
    requireJson(args, "args");
    const admit = () => this.send<Decision>("lib.admit", { tool, args, cwd: resolve(cwd) });
    let decision = await admit();
    if (decision.verdict === "ask" && (await this.#isAnswered(decision.call, wait))) {
      decision = await admit();
    }
    if (decision.verdict !== "allow") throw refusal(decision);
    return new Permit(this, decision.call, pager);
  }

  /** Whether a person answers within `seconds`, or else within the policy's `wait_seconds`. */
  async #isAnswered(call: string, seconds: number | undefined): Promise<boolean> {
    type State = { pending: boolean; wait_seconds: number | null };
    const state = () => this.send<State>("lib.pending", { call });
    const patience = seconds ?? (await state()).wait_seconds ?? 0;
    const deadline = performance.now() + patience * 1000;
    if (patience) console.warn(`A call waits for you: \`parchin approve ${call}\``);
    while (performance.now() < deadline) {
      await sleep(POLL_MILLISECONDS);
      if (!(await state()).pending) return true;
    }
    return false;
  }

  /** The rest of a cut result, from the byte that its note names, or the matching lines. */
  async more(
    call: string,
    where: { offset?: number; lines?: number; search?: string } = {},
  ): Promise<Screened<string>> {
    const page = await this.send<Screened<string> | Decision>("lib.page", {
      args: { call, ...where },
    });
    if ("verdict" in page) throw refusal(page);
    return page;
  }

  /**
   * The base URL that puts a model client under the policy's budgets, in this session.
   * `upstream` is the base URL that it would have had. By default it is the policy's provider.
   */
  async baseURL(
    api: "openai" | "anthropic" = "openai",
    { upstream }: { upstream?: string } = {},
  ): Promise<string> {
    const { url } = await this.send<{ url: string }>("proxy", { api, upstream });
    return api === "openai" ? `${url}/v1` : url;
  }

  /** What the session has read and spent. */
  ledger(): Promise<Ledger> {
    return this.send("ledger");
  }

  /** For each call whose result is older than `recent_turns`, what to put in its place. */
  async masked({ cacheIsCold = false } = {}): Promise<Record<string, string>> {
    type Reply = { masked: { call: string; note: string }[] };
    const { masked } = await this.send<Reply>("mask", { cold: cacheIsCold });
    return Object.fromEntries(masked.map(({ call, note }) => [call, note]));
  }

  /** The session's calls that wait for a person, oldest first. */
  async approvals(): Promise<Approval[]> {
    return (await this.send<{ approvals: Approval[] }>("lib.approvals")).approvals;
  }

  /** The session's last records, oldest first, as `parchin log --json` prints them. */
  async log(filter: { kind?: string; call?: string; last?: number } = {}): Promise<LogRecord[]> {
    return (await this.send<{ records: LogRecord[] }>("lib.log", { last: 1000, ...filter }))
      .records;
  }

  /** Sends any operation of `parchin check` in this session. */
  send<T>(op: string, fields: object = {}): Promise<T> {
    return this.guard.send(op, {
      session: this.id,
      parent: this.parent,
      turn: this.turn,
      ...fields,
    });
  }
}
