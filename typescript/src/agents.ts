// parchin for the OpenAI Agents SDK.

import {
  Agent,
  type FunctionTool,
  type RunContext,
  type RunState,
  type RunToolApprovalItem,
  tool,
} from "@openai/agents";
import { InvalidValue } from "./errors.js";
import {
  answerTo,
  Calls,
  nameInPolicy,
  PAGER,
  PAGER_DESCRIPTION,
  type ProtectOptions,
  page,
  pagerSchema,
  passRejections,
  requireCovered,
  requireNamed,
  requireSession,
  waitingFor,
} from "./framework.js";
import type { Approval } from "./records.js";
import type { Session } from "./session.js";
import { noteSession } from "./traces.js";

export { LocalTraces, traceLocally } from "./traces.js";
export type { ProtectOptions };

// biome-ignore lint/suspicious/noExplicitAny: the SDK's agents are invariant in both parameters.
type AnyAgent = Agent<any, any>;
type Sessions<C> = Session | ((run: RunContext<C>) => Session);
type SessionOf = (run: RunContext) => Session;

/** How the SDK's default text for a tool's error starts. Such text must vouch for nothing. */
const FAILURE = "An error occurred while running the tool";

/** For each guarded tool, the session that it was protected in. */
const protectedIn = new WeakMap<object, unknown>();

/**
 * Guards the function tools of `agent`, and of each agent that it hands off to.
 *
 * The agents are changed in place, so give them all their tools first. A saved run must be resumed
 * in the same session.
 */
export function protect<A extends AnyAgent, C = unknown>(
  agent: A,
  session: Sessions<C>,
  options: ProtectOptions = {},
): A {
  const sessionOf: SessionOf = (run) =>
    requireSession(typeof session === "function" ? session(run as RunContext<C>) : session);
  if (typeof session !== "function") requireSession(session);
  const agents = reachable(agent);
  const tools = agents.flatMap((each) => each.tools);
  // Only an agent that is used as a tool has `on`. The SDK does not reveal which agent it is.
  const opaque = tools.filter((it) => it.type !== "function" || "on" in it);
  const uncovered = [...opaque, ...agents.flatMap((each) => each.mcpServers)];
  const namesOf = (all: { name: string }[]) => all.map((it) => it.name);
  requireCovered(namesOf(uncovered), options);
  requireNamed(namesOf(tools), options);
  const taken = tools.find((it) => protectedIn.has(it) && protectedIn.get(it) !== session);
  if (taken) {
    throw new InvalidValue(
      `${taken.name} is already protected in another session. For an agent that serves many, protect it once with a function from the run's context to its session`,
    );
  }

  for (const each of agents) {
    const own = each.tools.filter((it) => it.name !== PAGER);
    each.tools = own.map((it) => {
      if (it.type !== "function" || protectedIn.has(it)) return it;
      if (options.unguarded?.includes(it.name)) return it;
      const copy = guarded(it as FunctionTool, nameInPolicy(it.name, options), sessionOf);
      protectedIn.set(copy, session);
      return copy;
    });
    if (each.tools.some((it) => protectedIn.has(it))) each.tools.push(pager(sessionOf));
  }
  return agent;
}

/** Why parchin asks about an interruption, and what the call would do. */
export function approvalOf(
  item: RunToolApprovalItem,
  session: Session,
): Promise<Approval | undefined> {
  return waitingFor(session, "callId" in item.rawItem ? String(item.rawItem.callId) : "");
}

/**
 * Puts the answers given in the console, or with `parchin approve`, into a paused run's state.
 * Returns the interruptions that have no answer there.
 */
export async function takeAnswers<C, A extends AnyAgent>(
  state: RunState<C, A>,
  session: Session,
): Promise<RunToolApprovalItem[]> {
  const unanswered = [];
  for (const item of state.getInterruptions()) {
    const call = item.rawItem;
    const answer =
      call.type === "function_call" &&
      (await answerTo(session, call.callId, parse(call.arguments)));
    if (!answer) unanswered.push(item);
    else if (answer.approved) state.approve(item);
    else state.reject(item, { message: answer.reason });
  }
  return unanswered;
}

function reachable(first: AnyAgent): AnyAgent[] {
  const agents = new Set([first]);
  for (const agent of agents) {
    for (const next of agent.handoffs) agents.add(next instanceof Agent ? next : next.agent);
  }
  return [...agents];
}

function guarded(original: FunctionTool, name: string, sessionOf: SessionOf): FunctionTool {
  const calls = new Calls(name);
  const answer = (run: RunContext, callId: string) =>
    run.isToolApproved({ toolName: original.name, callId });
  return {
    ...original,
    // A denial or a cut result would not fit it. The original still checks its own output.
    outputSchema: undefined,
    // This is asked at the start of each turn, which is the only sign of a rejection in the SDK.
    async isEnabled(run, agent) {
      const session = sessionOf(run);
      noteSession(session);
      await session.guard.noteGuarded(original.name, name);
      await passRejections(session, (tool, id) =>
        tool === name && answer(run, id) === false
          ? { reason: run.getRejectionMessage(original.name, id) }
          : undefined,
      );
      return original.isEnabled(run, agent);
    },
    async needsApproval(run, args, id = "") {
      const asksAnyway = await original.needsApproval(run, args, id);
      return calls.needsApproval(sessionOf(run), id, args, asksAnyway);
    },
    async invoke(run, input, details) {
      const id = details?.toolCall?.callId ?? "";
      const permit = await calls.permit(sessionOf(run), id, parse(input), answer(run, id) === true);
      if (typeof permit === "string") return permit;
      const isFailure = (result: unknown) =>
        typeof result === "string" && result.startsWith(FAILURE);
      return (await permit.run(() => original.invoke(run, input, details), isFailure)).content;
    },
  };
}

function pager(sessionOf: SessionOf): FunctionTool {
  const made = tool({
    name: PAGER,
    description: PAGER_DESCRIPTION,
    parameters: { type: "object", properties: {}, required: [], additionalProperties: true },
    strict: false,
    errorFunction: null,
    execute: (args, run) => page(sessionOf(run as RunContext), args),
    // The schema comes from the binary, and this runs before the model is shown the tool.
    async isEnabled({ runContext }) {
      made.parameters = (await pagerSchema(sessionOf(runContext))) as FunctionTool["parameters"];
      return true;
    },
  }) as unknown as FunctionTool;
  return made;
}

/** Null, which the guard denies, unless the arguments are JSON. */
function parse(input: string): unknown {
  try {
    return JSON.parse(input);
  } catch {
    return null;
  }
}
