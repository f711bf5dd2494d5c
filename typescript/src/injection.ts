import type { Guard } from "./guard.js";

export interface Document {
  source: string;
  text: string;
  /** The users and groups that may read it. It is then shown only to a matching `reader`. */
  readers?: string[];
}

/** The documents that passed, and those that were flagged. */
export interface Context {
  passages: { source: string; text: string; warned: boolean }[];
  flagged: { source: string; dropped: boolean; excerpts: string[] }[];
}

export interface Answer {
  answered: boolean;
  /** The cleaned answer, or an abstention. */
  text: string;
  reasons: ("uncited" | "invalid_citation" | "unsupported" | "echo" | "followed")[];
  citations: { number: number; source: string }[];
  removed: string[];
}

export interface InjectionOptions {
  onInjection?: "drop" | "flag";
  allowLinks?: string[];
  instructions?: string;
  language?: "en" | "fa" | "ar";
}

export interface Message {
  role: "system" | "user";
  content: string;
}

/** The five layers around any retriever and any model. They log in the guard's current session. */
export class InjectionGuard {
  constructor(
    private readonly guard: Guard,
    private readonly options: InjectionOptions = {},
  ) {}

  /** The first `k` of the ranked documents that pass. `reader` is the user and their groups. */
  async screen(documents: Document[], options: { k?: number; reader?: string[] } = {}) {
    const fields = { candidates: documents, k: options.k, reader: options.reader };
    return (await this.send<{ context: Context }>("rag.screen", fields)).context;
  }

  /** A system and a user message, under a new fence. */
  async messages(question: string, context: Context): Promise<Message[]> {
    return (await this.send<{ messages: Message[] }>("rag.messages", { question, context }))
      .messages;
  }

  /** Decides whether the model's answer may be shown. */
  check(question: string, context: Context, answer: string): Promise<Answer> {
    return this.send("rag.check", { question, context, answer });
  }

  private send<T>(op: string, fields: object): Promise<T> {
    const { onInjection, allowLinks, instructions, language } = this.options;
    const settings = { on_injection: onInjection, allow_links: allowLinks, instructions, language };
    return this.guard.current().send(op, { ...settings, ...fields });
  }
}
