"""parchin for LangGraph and LangChain's agents, which `pip install "parchin[langgraph]"` brings.

    agent = create_agent(model, tools, middleware=[middleware(session)], checkpointer=saver)
    builder.add_node("tools", tool_node(tools, session))  # in a graph of your own

A call that needs a person interrupts the graph. Answer with `Command(resume=True)`, or in parchin's
console and then with `take_answers`.
"""

try:
    import langchain.agents  # noqa: F401 (It needs LangGraph, so this finds out about both.)
except ModuleNotFoundError as error:
    raise ModuleNotFoundError(f'{error}. Run `pip install "parchin[langgraph]"`') from error

from ._interrupts import take_answers
from ._protect import middleware, tool_node

__all__ = ["middleware", "take_answers", "tool_node"]
