// An agent that keeps notes. parchin.toml says what it may read, write and spend.

import { readFile, writeFile } from "node:fs/promises";
import { createInterface } from "node:readline";
import { Agent, run, setDefaultOpenAIClient, tool } from "@openai/agents";
import OpenAI from "openai";
import { Guard } from "parchin";
import { approvalOf, protect, traceLocally } from "parchin/agents";
import { z } from "zod";

const agent = new Agent({
  name: "Notes",
  instructions: "You keep the user's notes. Read them in notes/, and write only in notes/.",
  model: process.env.MODEL ?? "gpt-6-astra",
  tools: [
    tool({
      name: "read_note",
      description: "Reads a note.",
      parameters: z.object({ path: z.string() }),
      execute: ({ path }) => readFile(path, "utf8"),
    }),
    tool({
      name: "write_note",
      description: "Writes a note.",
      parameters: z.object({ path: z.string(), content: z.string() }),
      execute: ({ path, content }) => writeFile(path, content).then(() => "Written."),
    }),
  ],
});

const session = new Guard("parchin.toml").current();
protect(agent, session);
traceLocally(session.guard);
setDefaultOpenAIClient(new OpenAI({ baseURL: await session.baseURL() }));

const terminal = createInterface({ input: process.stdin });
const answers = terminal[Symbol.asyncIterator]();
let result = await run(agent, process.argv.slice(2).join(" ") || "Summarise notes/monday.md.");
while (result.interruptions.length) {
  for (const item of result.interruptions) {
    const approval = await approvalOf(item, session);
    console.error(`${approval?.tool}\n${approval?.description}\nAllow it? [y/N]`);
    if ((await answers.next()).value === "y") result.state.approve(item);
    else result.state.reject(item);
  }
  result = await run(agent, result.state);
}
console.log(result.finalOutput);
terminal.close();
await session.guard.close();
