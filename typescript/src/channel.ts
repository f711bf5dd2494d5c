// One `parchin check` process. It answers lines in order, so replies are matched by position.
// Once it has stopped, every request fails: it is never restarted, since its permits died with it.

import { type ChildProcessWithoutNullStreams, spawn } from "node:child_process";
import type { Socket } from "node:net";
import { createInterface } from "node:readline";
import { HOW_TO_INSTALL } from "./binary.js";
import { ParchinError, Unavailable } from "./errors.js";

const KEPT_STDERR = 4000;
const CLOSE_MILLISECONDS = 5000;

export class Channel {
  readonly #child: ChildProcessWithoutNullStreams;
  readonly #waiting: { resolve(reply: unknown): void; reject(error: Error): void }[] = [];
  readonly #ended: Promise<void>;
  #failure: Unavailable | undefined;
  #closing = false;

  constructor(binary: string, args: string[], env: NodeJS.ProcessEnv) {
    // In a group of its own, it outlives a Ctrl-C that the program handles, and ends with its input.
    const child = spawn(binary, ["check", ...args], { env, detached: true, windowsHide: true });
    this.#child = child;
    let said = "";
    child.stderr.setEncoding("utf8").on("data", (text) => {
      said = (said + text).slice(-KEPT_STDERR);
    });
    // A broken pipe is followed by `close`, which knows the cause.
    child.stdin.on("error", () => {});
    createInterface({ input: child.stdout }).on("line", (line) => this.#receive(line));
    child.on("error", (error) => this.#fail(`cannot start: ${error.message}. ${HOW_TO_INSTALL}`));
    this.#ended = new Promise((resolve) => {
      child.on("close", (code, signal) => {
        const advice = `Make a new Guard. If it stops again: ${HOW_TO_INSTALL}`;
        // A binary that exits by itself has said what to do.
        const cause = signal ? `${said}${advice}` : said.trim() || advice;
        this.#fail(`has stopped (${signal ?? `status ${code}`}). ${cause}`);
        resolve();
      });
    });
    this.#holdEventLoop();
  }

  async send<T>(line: object): Promise<T> {
    if (this.#closing) throw new Unavailable("this guard is closed. Make a new Guard");
    if (this.#failure) throw this.#failure;
    const text = `${JSON.stringify(line)}\n`;
    return new Promise<T>((resolve, reject) => {
      this.#waiting.push({ resolve, reject });
      this.#holdEventLoop();
      this.#child.stdin.write(text);
    });
  }

  /** Lets the process answer what it has been sent, and waits until it is gone. */
  async close(): Promise<void> {
    this.#closing = true;
    this.#holdEventLoop();
    this.#child.stdin.end();
    const timer = setTimeout(() => this.#child.kill("SIGKILL"), CLOSE_MILLISECONDS);
    await this.#ended;
    clearTimeout(timer);
  }

  #receive(line: string): void {
    let reply: { error?: string };
    try {
      reply = JSON.parse(line);
    } catch {
      this.#fail(`did not answer in JSON. ${HOW_TO_INSTALL}`);
      this.#child.kill("SIGKILL");
      return;
    }
    const waiter = this.#waiting.shift();
    this.#holdEventLoop();
    if (reply?.error) waiter?.reject(new ParchinError(reply.error));
    else waiter?.resolve(reply);
  }

  #fail(what: string): void {
    this.#failure ??= new Unavailable(`parchin ${what}`);
    for (const waiter of this.#waiting.splice(0)) waiter.reject(this.#failure);
  }

  /** An idle guard does not keep a program alive. The binary exits when its input closes. */
  #holdEventLoop(): void {
    const { stdin, stdout, stderr } = this.#child;
    const change = this.#closing || this.#waiting.length ? "ref" : "unref";
    this.#child[change]();
    for (const pipe of [stdin, stdout, stderr]) (pipe as unknown as Socket)[change]();
  }
}
