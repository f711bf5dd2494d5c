// An agent with no guard code of its own. Its model and its tools are both reached through
// `parchin serve`, which meters the one and judges the other.

import { randomUUID } from "node:crypto";
import { Agent, MCPServerStreamableHttp, OpenAIProvider, Runner } from "@openai/agents";
import OpenAI from "openai";

const url = process.env.PARCHIN_URL ?? "http://127.0.0.1:8787";
const token = process.env.PARCHIN_TOKEN;
const task = process.argv.slice(2).join(" ");
if (!token || !task) {
  console.error('Usage: PARCHIN_TOKEN=… npm start -- "TASK". `parchin token create NAME` makes a token.');
  process.exit(2);
}

// One session for both doors, so that a call is approved and charged once.
const session = process.env.PARCHIN_SESSION ?? randomUUID();
const headers = { "x-parchin-session": session };

// parchin holds the provider's key. The agent has only its parchin token.
const openAIClient = new OpenAI({ baseURL: `${url}/v1`, apiKey: token, defaultHeaders: headers });
const tools = new MCPServerStreamableHttp({
  name: "parchin",
  url: `${url}/mcp`,
  requestInit: { headers: { ...headers, authorization: `Bearer ${token}` } },
  // The first request waits for the servers to start.
  clientSessionTimeoutSeconds: 60,
});

await tools.connect();
try {
  const agent = new Agent({
    name: "Notes",
    instructions: "You keep the user's notes. Read them in notes/, and write only in notes/.",
    model: process.env.MODEL ?? "gpt-6-astra",
    mcpServers: [tools],
  });
  // The SDK would send its traces straight to OpenAI, past the guard.
  const runner = new Runner({ modelProvider: new OpenAIProvider({ openAIClient }), tracingDisabled: true });
  const result = await runner.run(agent, task);
  console.log(result.finalOutput);
} finally {
  await tools.close();
}
