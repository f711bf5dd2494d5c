"""A Pydantic AI agent that keeps notes. parchin.toml says what it may read, write and spend."""

import sys

import parchin
from parchin.pydantic_ai import approval_of, capability
from pydantic_ai import Agent, DeferredToolRequests, DeferredToolResults
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider
from tools import INSTRUCTIONS, read_note, write_note

session = parchin.Guard("parchin.toml").current()
agent = Agent[None, str | DeferredToolRequests](
    OpenAIResponsesModel("gpt-6-astra", provider=OpenAIProvider(base_url=session.base_url())),
    instructions=INSTRUCTIONS,
    tools=[read_note, write_note],
    output_type=[str, DeferredToolRequests],
    capabilities=[capability(session)],
)

result = agent.run_sync(" ".join(sys.argv[1:]) or "Summarise notes/monday.md.")
while isinstance(result.output, DeferredToolRequests):
    answers = DeferredToolResults()
    for call in result.output.approvals:
        approval = approval_of(call, session)
        print(call.tool_name, approval.description if approval else "", sep="\n")
        answers.approvals[call.tool_call_id] = input("Allow it? [y/N] ") == "y"
    result = agent.run_sync(message_history=result.all_messages(), deferred_tool_results=answers)
print(result.output)
