"""A LangChain agent that keeps notes. parchin.toml says what it may read, write and spend."""

import sys
from typing import Any

import parchin
from langchain.agents import create_agent
from langchain_core.runnables import RunnableConfig
from langchain_openai import ChatOpenAI
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.types import Command
from parchin.langgraph import middleware
from tools import INSTRUCTIONS, read_note, write_note

session = parchin.Guard("parchin.toml").current()
agent: Any = create_agent(
    ChatOpenAI(model="gpt-6-astra", base_url=session.base_url()),
    [read_note, write_note],
    system_prompt=INSTRUCTIONS,
    middleware=[middleware(session)],
    checkpointer=InMemorySaver(),
)

config: RunnableConfig = {"configurable": {"thread_id": session.id}}
result = agent.invoke({"messages": " ".join(sys.argv[1:]) or "Summarise notes/monday.md."}, config)
while pauses := result.get("__interrupt__"):
    answers = {}
    for pause in pauses:
        [request] = pause.value["action_requests"]
        print(request["name"], request["description"], sep="\n")
        answers[pause.id] = input("Allow it? [y/N] ") == "y"
    result = agent.invoke(Command(resume=answers), config)
print(result["messages"][-1].text)
