"""One run of a Python agent, for tests/test_frameworks.py. Its twin is typescript/test/scenario.ts.

Each framework has its own OpenAI client, and is guarded and capped as the manual says.
"""

import asyncio
import os
import sqlite3
import sys
from pathlib import Path

import agents
import openai
import pydantic_ai
from langchain.agents import create_agent
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.sqlite import SqliteSaver
from langgraph.types import Command
from pydantic_ai.models.openai import OpenAIResponsesModel
from pydantic_ai.providers.openai import OpenAIProvider

from support.frameworks import graph_builder

MODEL = "gpt-6-astra"
REASON = "Not on a Friday."
NAMES = {"remove": "notes.remove"}
SAVED = Path("saved.json")


def read(path: str) -> str:
    """Reads."""
    note(f"read {path}")
    return Path(path).read_text()


def remove(path: str) -> str:
    """Removes."""
    note(f"remove {path}")
    return "Removed."


def note(line):
    with open("ran.txt", "a") as journal:
        print(line, file=journal)


def langchain(session, base_url, step):
    from parchin.langgraph import middleware

    guarded = [middleware(session, names=NAMES)]
    model = ChatOpenAI(model=MODEL, base_url=base_url, max_retries=0)
    graph = create_agent(model, [read, remove], middleware=guarded, checkpointer=saver())
    return run_graph(graph, session, step)


def langgraph(session, base_url, step):
    from parchin.langgraph import tool_node

    node = tool_node([read, remove], session, names=NAMES)
    model = ChatOpenAI(model=MODEL, base_url=base_url, max_retries=0, streaming=True)
    builder = graph_builder(model.bind_tools(node.tools)).add_node("tools", node)
    return run_graph(builder.compile(saver()), session, step)


def saver():
    return SqliteSaver(sqlite3.connect("graph.db", check_same_thread=False))


def run_graph(graph, session, step):
    from parchin.langgraph import take_answers

    config = {"configurable": {"thread_id": "t"}}
    if step == "start":
        given = {"messages": "Tidy up."}
    elif step == "console":
        given = Command(resume=take_answers(graph.get_state(config).interrupts, session))
    else:
        given = Command(resume={"decisions": [{"type": step, "message": REASON}]})
    result = graph.invoke(given, config)
    return "paused" if result.get("__interrupt__") else result["messages"][-1].text


def pydantic(session, base_url, step):
    from parchin.pydantic_ai import capability, take_answers

    agent = pydantic_ai.Agent(
        OpenAIResponsesModel(MODEL, provider=OpenAIProvider(base_url=base_url)),
        tools=[read, remove],
        output_type=[str, pydantic_ai.DeferredToolRequests],
        capabilities=[capability(session, names=NAMES)],
    )
    if step == "start":
        result = agent.run_sync("Tidy up.")
    else:
        history = pydantic_ai.ModelMessagesTypeAdapter.validate_json(SAVED.read_bytes())
        requests = pydantic_ai.DeferredToolRequests(approvals=history[-1].tool_calls)
        if step == "console":
            answers = take_answers(requests, session)
        else:
            answer = step == "approve" or pydantic_ai.ToolDenied(REASON)
            approvals = {call.tool_call_id: answer for call in requests.approvals}
            answers = requests.build_results(approvals=approvals)
        result = agent.run_sync(message_history=history, deferred_tool_results=answers)
    SAVED.write_bytes(result.all_messages_json())
    return result.output if isinstance(result.output, str) else "paused"


def agents_sdk(session, base_url, step):
    from parchin.agents import protect, take_answers, trace_locally

    tools = [agents.function_tool(read), agents.function_tool(remove)]
    agent = protect(agents.Agent("Files", model=MODEL, tools=tools), session, names=NAMES)
    trace_locally(session.guard)
    agents.set_default_openai_client(openai.AsyncOpenAI(base_url=base_url), use_for_tracing=False)

    async def run():
        if step == "start":
            return await agents.Runner.run(agent, "Tidy up.")
        state = await agents.RunState.from_string(agent, SAVED.read_text())
        for item in (
            take_answers(state, session) if step == "console" else state.get_interruptions()
        ):
            if step == "approve":
                state.approve(item)
            elif step == "reject":
                state.reject(item, rejection_message=REASON)
        return await agents.Runner.run(agent, state)

    result = asyncio.run(run())
    SAVED.write_text(result.to_state().to_string())
    return "paused" if result.interruptions else result.final_output


FRAMEWORKS = {
    "langchain": langchain,
    "langgraph": langgraph,
    "pydantic-ai": pydantic,
    "openai-agents": agents_sdk,
}


def main(folder, variables, framework, step):
    """Makes this new process the project's. Returns the last answer, "paused", or the error."""
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(variables)
    sys.path.insert(0, variables["PYTHONPATH"])
    import parchin

    with parchin.Guard("parchin.toml") as guard:
        session = guard.session("s")
        base_url = os.environ.get("UNCAPPED") or session.base_url()
        try:
            return FRAMEWORKS[framework](session, base_url, step)
        except (openai.APIStatusError, pydantic_ai.ModelHTTPError) as error:
            return f"failed: {error}"
