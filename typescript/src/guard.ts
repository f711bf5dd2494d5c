import { execFile } from "node:child_process";
import { randomUUID } from "node:crypto";
import { resolve } from "node:path";
import { command, HOW_TO_INSTALL } from "./binary.js";
import { Channel } from "./channel.js";
import { InvalidValue, ParchinError, Unavailable, Unpriced } from "./errors.js";
import type { Approval, Cost } from "./records.js";
import { entered, type Guarded, Session } from "./session.js";

const APPROVER = "the application";

export interface GuardOptions {
  /** For calls outside any session's `run`. Default: `$PARCHIN_SESSION`, or a new one. */
  session?: string;
  /** A store's folder. Default: the command's store. */
  home?: string;
  /** Seconds that a call waits for a person. Default: the policy's `wait_seconds`, or 0. */
  wait?: number;
}

export interface ApproveOptions {
  /** Who has answered, for the log. */
  by?: string;
  /** Keeps the destinations that were asked about, like `parchin approve --remember`. */
  remember?: "session" | "project";
}

/** A policy and a store, served by one child process. */
export class Guard {
  readonly wait: number | undefined;
  readonly #binary = command();
  readonly #policy: string[];
  readonly #env: NodeJS.ProcessEnv;
  readonly #channel: Channel;
  readonly #default: Session;
  readonly #guarded = new Map<string, { name: string; noted: Promise<unknown> }>();

  /** `policy` is a file, read once. With none, the applied policy is in force. */
  constructor(policy?: string, { session, home, wait }: GuardOptions = {}) {
    if (policy !== undefined && typeof policy !== "string") {
      throw new InvalidValue("the first argument of Guard is the path of a policy, or undefined");
    }
    if (wait !== undefined && !(typeof wait === "number" && wait >= 0)) {
      throw new InvalidValue("`wait` must be a number of seconds, 0 or more");
    }
    this.wait = wait;
    this.#default = this.session(session ?? (process.env.PARCHIN_SESSION || `js-${randomUUID()}`));
    this.#policy = policy === undefined ? [] : ["--policy", resolve(policy)];
    const store =
      home === undefined ? {} : { PARCHIN_HOME: resolve(home), PARCHIN_STORE: undefined };
    this.#env = { ...process.env, ...store };
    this.#channel = new Channel(this.#binary, this.#policy, this.#env);
  }

  /** The id must come from your program, never from a model. `parent` makes a sub-agent. */
  session(id: string, { parent }: { parent?: string } = {}): Session {
    return new Session(this, id, parent);
  }

  /** The session whose `run` is under way, or else the guard's own. */
  current(): Session {
    return entered.getStore()?.find((session) => session.guard === this) ?? this.#default;
  }

  /** Guards a function that takes one object of arguments. `name` is its name in the policy. */
  tool<A extends object, R>(name: string, tool: (args: A) => R | PromiseLike<R>): Guarded<A, R> {
    this.noteGuarded(name);
    return (args) => this.current().tool(name, tool)(args);
  }

  /** Has the model proxy leave a tool's calls to this library. `name` is its name in the policy. */
  noteGuarded(offered: string, name = offered): Promise<unknown> {
    const known = this.#guarded.get(offered);
    if (known?.name === name) return known.noted;
    // If this fails, the proxy judges the calls itself, and the next request reports the cause.
    const noted = this.send("lib.guarded", { guarded: { [offered]: name } }).catch(() => {});
    this.#guarded.set(offered, { name, noted });
    return noted;
  }

  /** The calls of every session that wait for a person. */
  async approvals(): Promise<Approval[]> {
    return (await this.send<{ approvals: Approval[] }>("lib.approvals")).approvals;
  }

  /** Lets a waiting call through once. Never give this to a model. */
  async approve(call: string, { by = APPROVER, remember }: ApproveOptions = {}): Promise<void> {
    await this.send("lib.approve", { call, by, remember });
  }

  /** Refuses a waiting call. The model reads `message`. */
  async reject(call: string, message?: string, { by = APPROVER } = {}): Promise<void> {
    await this.send("lib.reject", { call, message, by });
  }

  /** What a reply of the OpenAI or Anthropic SDK cost, with the policy's `[prices]`. */
  async cost(reply: object): Promise<Cost> {
    const args = ["cost", "--json", ...this.#policy, "-"];
    const text = JSON.stringify(reply);
    const output = await new Promise<string>((done, fail) => {
      const child = execFile(this.#binary, args, { env: this.#env }, (error, stdout, stderr) => {
        if (!error) done(stdout);
        else if (stderr.includes("no price is known")) fail(new Unpriced(stderr.trim()));
        else if (stderr) fail(new ParchinError(stderr.trim()));
        else fail(new Unavailable(`parchin cannot run: ${error.message}. ${HOW_TO_INSTALL}`));
      });
      // If it stops reading, the callback has the cause.
      child.stdin?.on("error", () => {}).end(text);
    });
    const { usd, usage, notes, unpriced, requests } = JSON.parse(output);
    if (unpriced || !requests) {
      throw new Unpriced(Object.keys(notes).join("; ") || "the reply has no usage to price");
    }
    return { usd, usage, notes };
  }

  /** Sends any operation of `parchin check`. */
  send<T>(op: string, fields: object = {}): Promise<T> {
    return this.#channel.send({ op, ...fields });
  }

  /** Ends the child process, and its model proxy. */
  close(): Promise<void> {
    return this.#channel.close();
  }

  [Symbol.asyncDispose](): Promise<void> {
    return this.close();
  }
}
