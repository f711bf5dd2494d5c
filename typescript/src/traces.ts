// A trace processor that keeps metadata in parchin's log, and sends nothing anywhere.
// Each field that is kept is named here. Prompts, arguments, results and error texts never are.

import {
  getCurrentTrace,
  type Span,
  type SpanData,
  setTraceProcessors,
  type TracingProcessor,
} from "@openai/agents";
import type { Guard } from "./guard.js";
import type { Session } from "./session.js";

const FIELDS = [
  "name",
  "agent_name",
  "model",
  "from_agent",
  "to_agent",
  "server",
  "turn",
  "triggered",
];
const TOKENS = ["input_tokens", "output_tokens"];

/** The session of each recent trace, by id: the SDK copies traces, and a paused one never ends. */
const sessions = new Map<string, Session>();
const MAX_TRACES = 10_000;

/** Replaces the SDK's trace processors, whose default uploads whole conversations to OpenAI. */
export function traceLocally(guard: Guard): void {
  setTraceProcessors([new LocalTraces(guard)]);
}

/** Says which session the run in progress belongs to. */
export function noteSession(session: Session): void {
  const trace = getCurrentTrace();
  if (!trace) return;
  sessions.delete(trace.traceId);
  sessions.set(trace.traceId, session);
  const [oldest] = sessions.keys();
  if (oldest && sessions.size > MAX_TRACES) sessions.delete(oldest);
}

/** Logs each span in the session of its run, and charges model replies to its ledger. */
export class LocalTraces implements TracingProcessor {
  constructor(private readonly guard: Guard) {}

  async onSpanEnd(span: Span<SpanData>): Promise<void> {
    const session = sessions.get(span.traceId) ?? this.guard.current();
    const data = span.spanData as Record<string, unknown>;
    const usage = data.usage as Record<string, unknown> | undefined;
    const { startedAt, endedAt } = span;
    const details: Record<string, unknown> = {
      agent: "openai-agents",
      event: data.type,
      success: !span.error,
      trace: span.traceId,
      span: span.spanId,
      parent: span.parentId ?? undefined,
      time: endedAt ?? undefined,
      duration_ms: startedAt && endedAt ? Date.parse(endedAt) - Date.parse(startedAt) : undefined,
      ...scalars(data, FIELDS),
      ...scalars(usage ?? {}, TOKENS),
    };
    const tool = data.type === "function" ? details.name : undefined;
    if (tool) delete details.name;
    const sent = [session.send("lib.span", { tool, details })];
    if (data.type === "response" && data._response) {
      sent.push(session.send("lib.reply", { content: data._response }));
    } else if (data.type === "generation" && Array.isArray(data.output) && data.output[0]?.usage) {
      sent.push(session.send("lib.reply", { content: data.output[0] }));
    }
    // The SDK does not await this method, so a rejection would end the program.
    await Promise.all(sent).catch((error) =>
      process.emitWarning(`a span was not logged: ${error.message}`),
    );
  }

  // A trace is only its spans, each is logged when it ends, and nothing is held back.
  async onTraceStart(): Promise<void> {}
  async onTraceEnd(): Promise<void> {}
  async onSpanStart(): Promise<void> {}
  async forceFlush(): Promise<void> {}
  async shutdown(): Promise<void> {}
}

function scalars(from: Record<string, unknown>, keys: string[]): Record<string, unknown> {
  const kept = keys.filter((key) => ["string", "number", "boolean"].includes(typeof from[key]));
  return Object.fromEntries(kept.map((key) => [key, from[key]]));
}
