import { InvalidValue } from "./errors.js";
import type { Guard } from "./guard.js";
import { requireJson } from "./values.js";

export interface Document {
  source: string;
  text: string;
  /** The users and groups that may read it. It is then shown only to a matching `reader`. */
  readers?: string[];
}

/** The documents that passed, and those that were flagged. */
export interface Context {
  passages: { source: string; text: string; warned: boolean; sanitised?: true }[];
  flagged: { source: string; dropped: boolean; excerpts: string[] }[];
}

/** A sentence of the model's answer, or an item of a list, or a row of a table. */
export interface Sentence {
  text: string;
  cites: number[];
  verdict:
    | "supported"
    | "no_claim"
    | "wrong_figure"
    | "wrong_subject"
    | "contradicted"
    | "unfounded"
    | "rejected";
}

export interface Answer {
  answered: boolean;
  /** The cleaned answer, or an abstention. */
  text: string;
  reasons: ("uncited" | "invalid_citation" | "unsupported" | "echo" | "followed" | "unjudged")[];
  citations: { number: number; source: string }[];
  removed: string[];
  /** Each sentence with its verdict. It has the withheld ones too. */
  sentences: Sentence[];
  /** Why the judge gave no verdict, if the reason is `unjudged`. */
  failure?: string;
}

export interface InjectionOptions {
  onInjection?: "drop" | "flag";
  /** What becomes of an answer with a sentence that its passages do not support. */
  onUnsupported?: "withhold" | "drop" | "mark";
  allowLinks?: string[];
  instructions?: string;
  language?: "en" | "fa" | "ar";
}

export interface Message {
  role: "system" | "user";
  content: string;
}

/** What the detector found in one text. */
export interface Scan {
  flagged: boolean;
  /** From 0 to 1. It ranks texts, and is not a probability. */
  score: number;
  /** `text.slice(span.start, span.end)` is the flagged passage. */
  findings: { rule: string; family: string; score: number; span: { start: number; end: number } }[];
}

/** Returns up to `count` documents, the best first. */
export type Search = (question: string, count: number) => Document[] | PromiseLike<Document[]>;

/** Gives the context for a question. `reader` is the user who asks, and their groups. */
export type Retriever = (question: string, options?: { reader?: string[] }) => Promise<Context>;

/** The five layers around any retriever and any model. They log in the guard's current session. */
export class InjectionGuard {
  constructor(
    private readonly guard: Guard,
    private readonly options: InjectionOptions = {},
  ) {}

  /** Looks for planted instructions. */
  async detect(text: string): Promise<Scan> {
    const { score, findings } = await this.send<Scan>("lib.text", { layer: "detect", text });
    const spans = findings.map(({ span }) => span);
    toStringOffsets(text, spans);
    return { flagged: findings.length > 0, score, findings };
  }

  /** `text` with each flagged passage dropped, or put under a warning. */
  neutralise(text: string): Promise<string> {
    return this.send("lib.text", { layer: "neutralise", text });
  }

  /** `text` without images, links, HTML, forged structure and invisible characters. */
  sanitise(text: string): Promise<string> {
    return this.send("lib.text", { layer: "sanitise", text });
  }

  /** `text` without its keys, tokens and passwords. */
  redact(text: string): Promise<string> {
    return this.send("lib.text", { layer: "redact", text });
  }

  /** The first `k` of the ranked documents that pass. `reader` is the user and their groups. */
  async screen(documents: Document[], options: { k?: number; reader?: string[] } = {}) {
    // A document's other fields, such as its embedding, are not for the guard.
    const candidates = documents.map(({ source, text, readers }) => ({ source, text, readers }));
    const fields = { candidates, k: options.k, reader: options.reader };
    return (await this.send<{ context: Context }>("rag.screen", fields)).context;
  }

  /** Wraps `search`, which is asked for more documents until `k` have passed, up to `most`. */
  retriever(search: Search, { k = 5, most = 200 } = {}): Retriever {
    if (![k, most].every((it) => Number.isInteger(it) && it > 0)) {
      throw new InvalidValue("`k` and `most` must be whole numbers, 1 or more");
    }
    const limit = Math.max(k, most);
    return async (question, { reader } = {}) => {
      const context: Context = { passages: [], flagged: [] };
      const seen = new Set<string>();
      const isNew = ({ source, text, readers }: Document) => {
        const key = JSON.stringify([source, text, readers]);
        return !seen.has(key) && seen.add(key);
      };
      for (let count = Math.min(2 * k, limit); ; count = Math.min(2 * count, limit)) {
        const found = await search(question, count);
        const missing = k - context.passages.length;
        const { passages, flagged } = await this.screen(found.filter(isNew), {
          k: missing,
          reader,
        });
        context.passages.push(...passages);
        context.flagged.push(...flagged);
        if (passages.length === missing || found.length < count || count === limit) return context;
      }
    };
  }

  /** A system and a user message, under a new fence. */
  async messages(question: string, context: Context): Promise<Message[]> {
    return (await this.send<{ messages: Message[] }>("rag.messages", { question, context }))
      .messages;
  }

  /** Decides whether the model's answer may be shown. */
  check(question: string, context: Context, answer: string): Promise<Answer> {
    const on_unsupported = this.options.onUnsupported;
    return this.send("rag.check", { question, context, answer, on_unsupported });
  }

  private async send<T>(op: string, fields: object): Promise<T> {
    for (const [name, value] of Object.entries(fields)) requireJson(value, name);
    const { onInjection, allowLinks, instructions, language } = this.options;
    const settings = { on_injection: onInjection, allow_links: allowLinks, instructions, language };
    return this.guard.current().send(op, { ...settings, ...fields });
  }
}

/** The detector counts bytes, and a string counts UTF-16 units. */
function toStringOffsets(text: string, spans: { start: number; end: number }[]): void {
  const bytes = Buffer.from(text);
  const edges = spans.flatMap(({ start, end }) => [start, end]).sort((a, b) => a - b);
  const offsets = new Map<number, number>();
  let [last, offset] = [0, 0];
  for (const edge of edges) {
    offset += bytes.toString("utf8", last, edge).length;
    offsets.set(edge, offset);
    last = edge;
  }
  for (const span of spans) {
    Object.assign(span, { start: offsets.get(span.start), end: offsets.get(span.end) });
  }
}
