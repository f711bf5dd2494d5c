// One run of an agent, for tests/test_frameworks.py. Its twin is tests/support/scenario.py.
// Usage: scenario.ts FRAMEWORK start|approve|reject|console

import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { Guard } from "parchin";
import { z } from "zod";
import { children } from "./children.js";

const [framework, step] = process.argv.slice(2);
const SAVED = "saved.json";
const MODEL = "gpt-6-astra";
const REASON = "Not on a Friday.";
const options = { names: { remove: "notes.remove" }, unguarded: process.env.UNGUARDED?.split(",") };
const parameters = z.object({ path: z.string() });
const execute =
  (name: string) =>
  async ({ path }: { path: string }) => {
    appendFileSync("ran.txt", `${name} ${path}\n`);
    if (path === "fatal.txt") for (const id of children()) process.kill(id, "SIGKILL");
    return name === "read" ? readFileSync(path, "utf8") : "Removed.";
  };

const session = new Guard("parchin.toml").session("s");
const baseURL =
  process.env.UNCAPPED ?? (await session.baseURL("openai", { upstream: process.env.UPSTREAM }));

async function agents() {
  const { Agent, run, RunState, setDefaultOpenAIClient, tool } = await import("@openai/agents");
  const { protect, takeAnswers, traceLocally } = await import("parchin/agents");
  const { default: OpenAI } = await import("openai");
  const tools = ["read", "remove"].map((name) =>
    tool({ name, description: name, parameters, execute: execute(name) }),
  );
  const files = new Agent({ name: "Files", model: MODEL, tools });
  const desk = new Agent({ name: "Desk", model: MODEL, handoffs: [files] });
  const agent = protect(framework === "handoff" ? desk : files, session, options);
  traceLocally(session.guard);
  setDefaultOpenAIClient(new OpenAI({ baseURL, maxRetries: 0 }));

  const state =
    step === "start" ? null : await RunState.fromString(agent, readFileSync(SAVED, "utf8"));
  for (const item of state?.getInterruptions() ?? []) {
    if (step === "approve") state?.approve(item);
    if (step === "reject") state?.reject(item, { message: REASON });
  }
  if (state && step === "console") await takeAnswers(state, session);
  const result = await run(agent, state ?? "Tidy up.");
  writeFileSync(SAVED, result.state.toString());
  return result.interruptions.length ? "paused" : result.finalOutput;
}

async function ai() {
  const { generateText, streamText, stepCountIs, ToolLoopAgent, tool } = await import("ai");
  const { createOpenAI } = await import("@ai-sdk/openai");
  const { protect, takeAnswers } = await import("parchin/ai");
  const model = createOpenAI({ baseURL }).chat(MODEL);
  const tools = {
    read: tool({ inputSchema: parameters, execute: execute("read") }),
    remove: tool({ inputSchema: parameters, execute: execute("remove") }),
  };
  const own = { model, tools, stopWhen: stepCountIs(9), maxRetries: 0 };

  const { messages, asked } =
    step === "start"
      ? { messages: [{ role: "user", content: "Tidy up." }], asked: [] }
      : JSON.parse(readFileSync(SAVED, "utf8"));
  if (step === "console") await takeAnswers(messages, session);
  else {
    const answer = step === "approve" ? { approved: true } : { approved: false, reason: REASON };
    for (const { approvalId } of asked) {
      const content = [{ type: "tool-approval-response", approvalId, ...answer }];
      messages.push({ role: "tool", content });
    }
  }

  function generate() {
    if (framework === "ai") {
      const request = { ...protect(own, session, options), messages };
      return step === "approve" ? streamText(request) : generateText(request);
    }
    // An agent that chooses its tools for each call, and again for each step.
    const prepareCall = <C>(call: C) => ({ ...call, tools });
    const prepareStep = () => ({ activeTools: ["read" as const, "remove" as const] });
    const settings = protect({ ...own, prepareCall, prepareStep }, session, options);
    return new ToolLoopAgent(settings).generate({ messages });
  }
  const result = await generate();
  const requests = (await result.content).filter((part) => part.type === "tool-approval-request");
  messages.push(...(await result.response).messages);
  writeFileSync(SAVED, JSON.stringify({ messages, asked: requests }));
  return requests.length ? "paused" : result.text;
}

// The guard is left open, to show that an idle one does not keep a program alive.
const ended = framework === "ai" || framework === "ToolLoopAgent" ? ai() : agents();
console.log(await ended.catch((error) => `failed: ${error.message}`));
