import { ToolFailed } from "./errors.js";
import type { Screened } from "./records.js";
import type { Session } from "./session.js";
import { requireJson } from "./values.js";

/** The right to run one call. End it with `run`, `finish` or `release`. */
export class Permit {
  constructor(
    private readonly session: Session,
    readonly call: string,
    private readonly pager: boolean,
  ) {}

  /** Screens and charges a result. If it is clean, `content` is the very value that was given. */
  async finish<T>(result: T, { failed = false } = {}): Promise<Screened<T | string>> {
    const { call, pager, session } = this;
    try {
      requireJson(result, "result");
    } catch (error) {
      await session.send("lib.unscreened", { call });
      throw error;
    }
    const content = result ?? null;
    const screened = await session.send<Screened<T>>("lib.finish", {
      call,
      content,
      failed,
      pager,
    });
    const isClean = !screened.truncated && screened.findings.length === 0;
    const isSame = isClean && JSON.stringify(screened.content) === JSON.stringify(content);
    return isSame ? { ...screened, content: result } : screened;
  }

  /** Runs the tool, and screens what it returns or throws. */
  async run<T>(
    tool: () => T | PromiseLike<T>,
    isFailure: (result: T) => boolean = () => false,
  ): Promise<Screened<T | string>> {
    let result: T;
    try {
      result = await this.session.run(tool);
    } catch (error) {
      const text = describe(error).toWellFormed();
      const { content } = await this.finish(text, { failed: true });
      throw content === text ? error : new ToolFailed(content);
    }
    return this.finish(result, { failed: isFailure(result) });
  }

  /** Records that the call never ran. */
  async release(): Promise<void> {
    await this.session.send("lib.unused", { call: this.call });
  }
}

/** The text that a framework would show the model for a thrown value. */
function describe(error: unknown): string {
  if (error instanceof Error) return error.message;
  try {
    return typeof error === "object" ? JSON.stringify(error) : String(error);
  } catch {
    return String(error);
  }
}
