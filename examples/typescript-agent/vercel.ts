// The agent of agent.ts, on Vercel's AI SDK.

import { readFile, writeFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import { createOpenAI } from "@ai-sdk/openai";
import { type ModelMessage, ToolLoopAgent, tool } from "ai";
import { Guard } from "parchin";
import { approvalOf, protect } from "parchin/ai";
import { z } from "zod";

const instructions = "You keep the user's notes. Read them in notes/, and write only in notes/.";
const tools = {
  read_note: tool({
    description: "Reads a note.",
    inputSchema: z.object({ path: z.string() }),
    execute: ({ path }) => readFile(path, "utf8"),
  }),
  write_note: tool({
    description: "Writes a note.",
    inputSchema: z.object({ path: z.string(), content: z.string() }),
    execute: ({ path, content }) => writeFile(path, content).then(() => "Written."),
  }),
};

const session = new Guard("parchin.toml").current();
const model = createOpenAI({ baseURL: await session.baseURL() })(
  process.env.MODEL ?? "gpt-6-astra",
);
const agent = new ToolLoopAgent(protect({ model, instructions, tools }, session));

const terminal = createInterface({ input: process.stdin });
const answers = terminal[Symbol.asyncIterator]();
const task = process.argv.slice(2).join(" ") || "Summarise notes/monday.md.";
const messages: ModelMessage[] = [{ role: "user", content: task }];
for (;;) {
  const result = await agent.generate({ messages });
  const requests = result.content.filter((part) => part.type === "tool-approval-request");
  if (!requests.length) {
    console.log(result.text);
    break;
  }
  const content = [];
  for (const request of requests) {
    const approval = await approvalOf(request, session);
    console.error(`${approval?.tool}\n${approval?.description}\nAllow it? [y/N]`);
    const approved = (await answers.next()).value === "y";
    content.push({
      type: "tool-approval-response" as const,
      approvalId: request.approvalId,
      approved,
    });
  }
  messages.push(...result.response.messages, { role: "tool", content });
}
terminal.close();
await session.guard.close();
