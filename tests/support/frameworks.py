"""Real LangChain, LangGraph and Pydantic AI agents with a scripted model, behind one interface.

A script is a list of replies, and a reply is a list of `(tool, arguments)` or a function from the
results so far to one. The model picks its reply from the history, so it can go on in a new process.
"""

import asyncio
import os

import pydantic_ai
from langchain.agents import create_agent
from langchain_core.language_models import BaseChatModel
from langchain_core.messages import AIMessage, ToolMessage
from langchain_core.outputs import ChatGeneration, ChatResult
from langgraph.checkpoint.memory import InMemorySaver
from langgraph.graph import START, MessagesState, StateGraph
from langgraph.prebuilt import ToolRuntime, tools_condition
from langgraph.types import Command
from pydantic_ai.models.function import FunctionModel

os.environ |= {"LANGSMITH_TRACING": "false", "LANGCHAIN_TRACING_V2": "false", "DO_NOT_TRACK": "1"}


def reply(script, turn, told):
    calls = script[turn] if turn < len(script) else []
    calls = calls(told) if callable(calls) else calls
    return [(name, args, f"call_{turn}_{n}") for n, (name, args) in enumerate(calls)]


class ChatModel(BaseChatModel):
    script: list
    told: list = []  # noqa: RUF012 (Pydantic copies it.)
    offered: list = []  # noqa: RUF012
    _llm_type = "scripted"

    def bind_tools(self, tools, **_):
        self.offered = [tool.name for tool in tools]
        return self

    def _generate(self, messages, *_, **__):
        self.told = [it.content for it in messages if isinstance(it, ToolMessage)]
        turn = sum(isinstance(it, AIMessage) for it in messages)
        calls = [{"name": n, "args": a, "id": i} for n, a, i in reply(self.script, turn, self.told)]
        message = AIMessage("" if calls else "Done.", tool_calls=calls)
        return ChatResult(generations=[ChatGeneration(message=message)])


def function_model(script, seen):
    def respond(messages, info):
        parts = [part for message in messages for part in message.parts]
        seen.told = [it.content for it in parts if isinstance(it, pydantic_ai.ToolReturnPart)]
        seen.offered, seen.messages = [it.name for it in info.function_tools], messages
        turn = sum(isinstance(it, pydantic_ai.ModelResponse) for it in messages)
        calls = [pydantic_ai.ToolCallPart(*call) for call in reply(script, turn, seen.told)]
        return pydantic_ai.ModelResponse(calls or [pydantic_ai.TextPart("Done.")])

    return FunctionModel(respond)


def graph_builder(model):
    """A graph that lacks only its node of tools."""
    builder = StateGraph(MessagesState)
    builder.add_node("model", lambda state: {"messages": model.invoke(state["messages"])})
    builder.add_edge(START, "model").add_edge("tools", "model")
    return builder.add_conditional_edges("model", tools_condition)


class LangChain:
    """`waiting` is how many calls wait for a person, and `seen` is what the model was given."""

    Context = ToolRuntime

    def __init__(self, script, tools, session, is_async=False, **options):
        import parchin.langgraph

        self.adapter, self.session, self.is_async = parchin.langgraph, session, is_async
        self.seen = ChatModel(script=script)
        self.graph = self.build(tools, options)

    def build(self, tools, options):
        guarded = [self.adapter.middleware(self.session, **options)]
        return create_agent(self.seen, tools, middleware=guarded, checkpointer=InMemorySaver())

    def run(self, input):
        config = {"configurable": {"thread_id": "t"}}
        if self.is_async:
            self.result = asyncio.run(self.graph.ainvoke(input, config))
        else:
            self.result = self.graph.invoke(input, config)
        self.pauses = self.result.get("__interrupt__", [])
        self.waiting = sum(len(it.value["action_requests"]) for it in self.pauses)
        return self

    def start(self):
        return self.run({"messages": "Go."})

    def answer(self, decide):
        """`decide` is given a call's arguments, and returns True or a rejection's message."""

        def decision(request):
            answer = decide(request["args"])
            return {"type": "approve"} if answer is True else {"type": "reject", "message": answer}

        decisions = {it.id: list(map(decision, it.value["action_requests"])) for it in self.pauses}
        return self.run(Command(resume={id: {"decisions": it} for id, it in decisions.items()}))

    def take_answers(self):
        if answers := self.adapter.take_answers(self.pauses, self.session):
            self.run(Command(resume=answers))


class LangGraph(LangChain):
    def build(self, tools, options):
        node = self.adapter.tool_node(tools, self.session, **options)
        builder = graph_builder(self.seen.bind_tools(node.tools)).add_node("tools", node)
        return builder.compile(InMemorySaver())


class PydanticAI:
    Context = pydantic_ai.RunContext

    def __init__(self, script, tools, session, is_async=False, **options):
        import parchin.pydantic_ai

        self.adapter, self.session, self.seen = parchin.pydantic_ai, session, self
        self.agent = pydantic_ai.Agent(
            function_model(script, self),
            tools=tools,
            output_type=[str, pydantic_ai.DeferredToolRequests],
            capabilities=[self.adapter.capability(session, **options)],
        )

    def run(self, *prompt, **options):
        self.result = asyncio.run(self.agent.run(*prompt, **options))
        self.waiting = len(getattr(self.result.output, "approvals", ()))
        return self

    def start(self):
        return self.run("Go.")

    def resume(self, answers):
        return self.run(message_history=self.result.all_messages(), deferred_tool_results=answers)

    def answer(self, decide):
        given = {it.tool_call_id: decide(it.args_as_dict()) for it in self.result.output.approvals}
        approvals = {id: it is True or pydantic_ai.ToolDenied(it) for id, it in given.items()}
        return self.resume(pydantic_ai.DeferredToolResults(approvals=approvals))

    def take_answers(self):
        if answers := self.adapter.take_answers(self.result.output, self.session):
            self.resume(answers)
