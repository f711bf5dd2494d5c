// parchin for Vercel's AI SDK.

import {
  type JSONSchema7,
  jsonSchema,
  type ModelMessage,
  type PrepareStepFunction,
  type Tool,
  type ToolApprovalRequest,
  type ToolApprovalResponse,
  type ToolSet,
} from "ai";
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

export type { ProtectOptions };

interface Settings {
  tools?: ToolSet;
  activeTools?: string[];
  prepareStep?: PrepareStepFunction;
  experimental_prepareStep?: PrepareStepFunction;
  prepareCall?: (call: Settings) => Settings | PromiseLike<Settings>;
}

/** Returns a guarded copy of the settings of `generateText`, `streamText` or a `ToolLoopAgent`. */
export function protect<S extends { tools: object }>(
  settings: S,
  session: Session,
  options: ProtectOptions = {},
): S {
  requireSession(session);
  const { tools, activeTools, prepareStep, prepareCall } = settings as Settings;
  if (!tools || "generate" in settings) {
    throw new InvalidValue(
      "pass the settings, as in `protect({ model, tools }, session)`, and then make any agent from them",
    );
  }
  if (PAGER in tools) throw new InvalidValue("these settings are protected already");
  if (!prepareCall) requireNamed(Object.keys(tools), options);
  const copy = guardedSettings(settings as Settings, session, options);
  if (prepareCall) {
    // A `ToolLoopAgent` runs with what this returns, which can have other tools than it was given.
    copy.prepareCall = async (call) => {
      const given = { ...call, tools, activeTools, prepareStep };
      return guardedSettings((await prepareCall(given)) ?? given, session, options);
    };
  }
  return copy as S;
}

function guardedSettings(settings: Settings, session: Session, options: ProtectOptions): Settings {
  const { tools, activeTools, prepareStep = settings.experimental_prepareStep } = settings;
  if (!tools) return settings;
  const judged = Object.entries(tools).filter(([name]) => !options.unguarded?.includes(name));
  // The provider or a browser runs a tool that has no `execute`.
  requireCovered(
    judged.filter(([, tool]) => !tool.execute).map(([name]) => name),
    options,
  );
  const copies = judged.map(([name, tool]) => [
    name,
    guarded(tool, nameInPolicy(name, options), session),
  ]);
  const pager: Tool = {
    description: PAGER_DESCRIPTION,
    inputSchema: jsonSchema(() => pagerSchema(session) as Promise<JSONSchema7>),
    execute: (args) => page(session, args),
  };
  const withPager = (names?: string[]) => (names?.length ? [...names, PAGER] : names);
  return {
    ...settings,
    tools: { ...tools, ...Object.fromEntries(copies), [PAGER]: pager },
    activeTools: withPager(activeTools),
    async prepareStep(step) {
      for (const [name] of judged)
        await session.guard.noteGuarded(name, nameInPolicy(name, options));
      await passRejections(session, (_, id) => {
        const response = responseTo(step.messages, id);
        return response?.approved === false ? response : undefined;
      });
      const prepared = await prepareStep?.(step);
      return prepared && { ...prepared, activeTools: withPager(prepared.activeTools) };
    },
  };
}

/** Why parchin asks about a request for approval, and what the call would do. */
export function approvalOf(
  request: { toolCallId: string } | { toolCall: { toolCallId: string } },
  session: Session,
): Promise<Approval | undefined> {
  return waitingFor(session, ("toolCall" in request ? request.toolCall : request).toolCallId);
}

/**
 * Appends to `messages` the answers given in the console, or with `parchin approve`.
 * Returns the requests that have no answer there.
 */
export async function takeAnswers(
  messages: ModelMessage[],
  session: Session,
): Promise<ToolApprovalRequest[]> {
  const all = parts(messages);
  const unanswered = [];
  const responses: ToolApprovalResponse[] = [];
  for (const request of all.filter((part) => part.type === "tool-approval-request")) {
    const { toolCallId, approvalId } = request;
    if (responseTo(messages, toolCallId)) continue;
    const call = all
      .filter((it) => it.type === "tool-call")
      .findLast((it) => it.toolCallId === toolCallId);
    const answer = await answerTo(session, toolCallId, call?.input);
    if (answer) responses.push({ type: "tool-approval-response", approvalId, ...answer });
    else unanswered.push(request);
  }
  // The SDK acts only on the answers in the last message.
  const last = messages.at(-1);
  if (last?.role === "tool") last.content.push(...responses);
  else if (responses.length) messages.push({ role: "tool", content: responses });
  return unanswered;
}

function guarded(original: Tool, name: string, session: Session): Tool {
  const calls = new Calls(name);
  const { needsApproval, toModelOutput } = original;
  // A tool's own `toModelOutput` expects its own shape, so our text is marked to get past it.
  const ours = (text: string) => (toModelOutput ? { parchin__text: text } : text);
  return {
    ...original,
    outputSchema: undefined,
    async needsApproval(args, call) {
      // The SDK asks again after a yes, and drops the call unless it still needs one.
      if (isResumed(call.messages, call.toolCallId)) return true;
      const asksAnyway =
        typeof needsApproval === "function" ? await needsApproval(args, call) : needsApproval;
      return calls.needsApproval(session, call.toolCallId, args, Boolean(asksAnyway));
    },
    async execute(args, call) {
      const id = call.toolCallId;
      const permit = await calls.permit(session, id, args, isResumed(call.messages, id));
      if (typeof permit === "string") return ours(permit);
      const { content, truncated } = await permit.run(() => final(original.execute?.(args, call)));
      if (!truncated || !toModelOutput) return content;
      return ours(typeof content === "string" ? content : JSON.stringify(content));
    },
    toModelOutput:
      toModelOutput &&
      ((result) => {
        const value = result.output?.parchin__text;
        return typeof value === "string" ? { type: "text", value } : toModelOutput(result);
      }),
  } as Tool;
}

/** The last value of a tool that streams. Its earlier values are not screened, so none is shown. */
async function final(output: unknown): Promise<unknown> {
  if (typeof output !== "object" || !output || !(Symbol.asyncIterator in output)) return output;
  let last: unknown;
  for await (last of output as AsyncIterable<unknown>);
  return last;
}

function parts(messages: ModelMessage[]) {
  type Part = Exclude<ModelMessage["content"], string>[number];
  return messages.flatMap<Part>(({ content }) => (typeof content === "string" ? [] : content));
}

/** Whether the call has a yes that it has not used. Some providers give many calls one id. */
function isResumed(messages: ModelMessage[], id: string): boolean {
  const response = responseTo(messages, id);
  if (!response?.approved) return false;
  const all = parts(messages);
  const since = all.slice(all.indexOf(response));
  return !since.some((part) => part.type === "tool-result" && part.toolCallId === id);
}

function responseTo(messages: ModelMessage[], id: string): ToolApprovalResponse | undefined {
  const all = parts(messages);
  const request = all
    .filter((part) => part.type === "tool-approval-request")
    .findLast((part) => part.toolCallId === id);
  return all
    .filter((part) => part.type === "tool-approval-response")
    .findLast((part) => part.approvalId === request?.approvalId);
}
