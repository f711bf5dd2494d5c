// One run of an agent, for tests/test_typescript.py, which scripts the model.
// Usage: scenario.ts agents|ai start|approve|reject|console

import { appendFileSync, readFileSync, writeFileSync } from "node:fs";
import { Guard } from "parchin";
import { z } from "zod";

const [framework, step] = process.argv.slice(2);
const SAVED = "saved.json";
const MODEL = "gpt-6-astra";
const REASON = "Not on a Friday.";
const parameters = z.object({ path: z.string() });
const execute =
  (name: string) =>
  async ({ path }: { path: string }) => {
    appendFileSync("ran.txt", `${name} ${path}\n`);
    return name === "read" ? readFileSync(path, "utf8") : "Removed.";
  };

const session = new Guard("parchin.toml").session("s");
const baseURL = process.env.CAP ? await session.baseURL() : process.env.PROVIDER;
if (!baseURL) throw new Error("set PROVIDER to the scripted model's URL");

async function agents() {
  const { Agent, run, RunState, setDefaultOpenAIClient, tool } = await import("@openai/agents");
  const { protect, takeAnswers, traceLocally } = await import("parchin/agents");
  const { default: OpenAI } = await import("openai");
  setDefaultOpenAIClient(new OpenAI({ baseURL, maxRetries: 0 }));
  const tools = ["read", "remove"].map((name) =>
    tool({ name, description: name, parameters, execute: execute(name) }),
  );
  const agent = protect(new Agent({ name: "Files", model: MODEL, tools }), session);
  traceLocally(session.guard);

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
  const { generateText, streamText, stepCountIs, tool } = await import("ai");
  const { createOpenAI } = await import("@ai-sdk/openai");
  const { protect, takeAnswers } = await import("parchin/ai");
  const model = createOpenAI({ baseURL }).chat(MODEL);
  const tools = {
    read: tool({ inputSchema: parameters, execute: execute("read") }),
    remove: tool({ inputSchema: parameters, execute: execute("remove") }),
  };
  const settings = protect({ model, tools, stopWhen: stepCountIs(9), maxRetries: 0 }, session);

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
  const request = { ...settings, messages };
  const result = step === "approve" ? streamText(request) : await generateText(request);
  const requests = (await result.content).filter((part) => part.type === "tool-approval-request");
  messages.push(...(await result.response).messages);
  writeFileSync(SAVED, JSON.stringify({ messages, asked: requests }));
  return requests.length ? "paused" : result.text;
}

// The guard is left open, to show that an idle one does not keep a program alive.
console.log(await (framework === "ai" ? ai() : agents()));
