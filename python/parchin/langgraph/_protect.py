"""Standing between a model's call and its tool, in a `ToolNode` or as an agent's middleware.

Both see a call before LangGraph adds the state, the store or the runtime to its arguments.
"""

import contextlib
import functools
from collections.abc import Awaitable, Callable, Iterable, Iterator, Mapping, Sequence
from contextvars import ContextVar
from typing import Any

from langchain.agents.middleware import AgentMiddleware, ModelRequest
from langchain_core.messages import ToolCall, ToolMessage
from langchain_core.runnables import RunnableConfig
from langchain_core.tools import BaseTool, StructuredTool
from langchain_core.utils.function_calling import convert_to_openai_function
from langgraph.config import get_config
from langgraph.errors import GraphBubbleUp, ParentCommand
from langgraph.prebuilt.tool_node import ToolCallRequest, ToolNode
from langgraph.runtime import Runtime

from .. import _native
from .._adapter import calls
from .._permit import fail
from .._session import Session
from .._waiting import off_loop
from ..errors import InvalidType, InvalidValue
from . import _interrupts, _outputs

SessionOf = Session | Callable[[RunnableConfig], Session]
Handler = Callable[[ToolCallRequest], Any]
AsyncHandler = Callable[[ToolCallRequest], Awaitable[Any]]
Batch = Sequence[tuple[ToolCall, BaseTool | None]]
Judged = tuple[Session, dict[int, _interrupts.Outcome]]
"""A task's session, and the outcome for each of its calls, by the identity of the call."""

JUDGED: ContextVar[Judged] = ContextVar("parchin_judged")


def middleware(
    session: SessionOf, *, names: Mapping[str, str] | None = None, unguarded: Iterable[str] = ()
) -> AgentMiddleware[Any, Any]:
    """Guards every tool of a `create_agent`. Put it last, so that it sees each call as it runs.

    `session` is a session, or a function from a run's config to one. A paused thread must be
    resumed in the same session. A tool's name in the policy is its own, unless `names` gives
    another. The tools in `unguarded` are neither judged nor screened.
    """
    return ParchinMiddleware(_Door(calls.Sessions(session), calls.Names(names, unguarded)))


def tool_node(
    tools: Sequence[BaseTool | Callable[..., Any]],
    session: SessionOf,
    *,
    names: Mapping[str, str] | None = None,
    unguarded: Iterable[str] = (),
    **options: Any,
) -> "GuardedToolNode":
    """A `ToolNode` that guards `tools`. Bind the model to its `tools`, which has the paging tool.

    `options` are those of `ToolNode`, and the rest is as for `middleware`.
    """
    if isinstance(tools, str) or not isinstance(tools, Sequence):
        raise InvalidType(f"`tools` must be a list of tools, not {type(tools).__name__}")
    if options.keys() & {"wrap_tool_call", "awrap_tool_call"}:
        raise InvalidValue("a wrapper could change a call after its verdict; wrap the tool instead")
    door = _Door(calls.Sessions(session), calls.Names(names, unguarded))
    node = GuardedToolNode(tools, door, options)
    if unknown := sorted(door.names.renamed.keys() - node.tools_by_name.keys()):
        raise InvalidValue(f"`names` has {unknown}, and there is no such tool")
    if isinstance(session, Session):
        door.names.note_guarded(session, node.tools_by_name)
    return node


class _Door:
    def __init__(self, sessions: calls.Sessions, names: calls.Names) -> None:
        self.sessions, self.names = sessions, names

    def pager(self) -> BaseTool:
        def more(**args: Any) -> str:
            return calls.page(self.sessions.of(get_config()), args)

        name, description = calls.PAGER, calls.PAGER_DESCRIPTION
        schema = calls.pager_schema()
        return StructuredTool(name=name, description=description, args_schema=schema, func=more)

    def judge(self, batch: Batch, config: RunnableConfig) -> Judged:
        session, task = self.sessions.of(config), config["configurable"].get("checkpoint_ns")
        self.names.note_guarded(session, (tool.name for _, tool in batch if tool))
        judged = [(call, tool) for call, tool in batch if self.names.is_judged(call["name"])]
        described = [
            _interrupts.Call(
                f"{task}/{position}/{call['id']}",
                call["name"],
                self.names.in_policy(call["name"]),
                call["args"],
                _native.Schema(convert_to_openai_function(tool)["parameters"]) if tool else None,
            )
            for position, (call, tool) in enumerate(judged)
        ]
        outcomes = _interrupts.judge(session, described)
        return session, {id(call): it for (call, _), it in zip(judged, outcomes, strict=True)}

    async def judge_async(self, batch: Batch, config: RunnableConfig) -> Judged:
        return await off_loop(lambda: self.judge(batch, config), _discard)

    def run(self, request: ToolCallRequest, handler: Handler) -> Any:
        if not self.names.is_judged(request.tool_call["name"]):
            return handler(request)
        session, permit = _outcome(request)
        if isinstance(permit, str):
            return _refusal(request, permit)
        try:
            with session:
                output = handler(request)
        except BaseException as error:
            _end(permit, request, error)
            raise
        _outputs.screen(permit, output, request.tool_call["id"])
        return output

    async def run_async(self, request: ToolCallRequest, handler: AsyncHandler) -> Any:
        if not self.names.is_judged(request.tool_call["name"]):
            return await handler(request)
        session, permit = _outcome(request)
        if isinstance(permit, str):
            return _refusal(request, permit)
        try:
            with session:
                output = await handler(request)
        except BaseException as error:
            await off_loop(functools.partial(_end, permit, request, error))
            raise
        await off_loop(lambda: _outputs.screen(permit, output, request.tool_call["id"]))
        return output


class ParchinMiddleware(AgentMiddleware[Any, Any]):
    """`create_agent` makes a task of each call."""

    def __init__(self, door: _Door) -> None:
        self._door, self.tools = door, [door.pager()]

    def wrap_model_call(self, request: ModelRequest[Any], handler: Callable[[Any], Any]) -> Any:
        self._note_guarded(request)
        return handler(request)

    async def awrap_model_call(
        self, request: ModelRequest[Any], handler: Callable[[Any], Awaitable[Any]]
    ) -> Any:
        self._note_guarded(request)
        return await handler(request)

    def _note_guarded(self, request: ModelRequest[Any]) -> None:
        offered = (tool.name for tool in request.tools if isinstance(tool, BaseTool))
        self._door.names.note_guarded(self._door.sessions.of(get_config()), offered)

    def wrap_tool_call(self, request: ToolCallRequest, handler: Handler) -> Any:
        batch = [(request.tool_call, request.tool)]
        with _holding(self._door.judge(batch, request.runtime.config)):
            return self._door.run(request, handler)

    async def awrap_tool_call(self, request: ToolCallRequest, handler: AsyncHandler) -> Any:
        batch = [(request.tool_call, request.tool)]
        with _holding(await self._door.judge_async(batch, request.runtime.config)):
            return await self._door.run_async(request, handler)


class GuardedToolNode(ToolNode):
    """A node runs all of a reply's calls in one task, so it judges them all first."""

    def __init__(self, tools: Sequence[Any], door: _Door, options: dict[str, Any]) -> None:
        tools = [*tools, door.pager()]
        super().__init__(tools, wrap_tool_call=door.run, awrap_tool_call=door.run_async, **options)
        self._door = door

    @property
    def tools(self) -> list[BaseTool]:
        """What to give to the model's `bind_tools`."""
        return list(self.tools_by_name.values())

    def _func(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        with _holding(self._door.judge(self._batch(input), config)):
            return super()._func(input, config, runtime)

    async def _afunc(self, input: Any, config: RunnableConfig, runtime: Runtime) -> Any:
        with _holding(await self._door.judge_async(self._batch(input), config)):
            return await super()._afunc(input, config, runtime)

    def _batch(self, input: Any) -> Batch:
        return [
            (call, self.tools_by_name.get(call["name"])) for call in self._parse_input(input)[0]
        ]


@contextlib.contextmanager
def _holding(judged: Judged) -> Iterator[None]:
    token = JUDGED.set(judged)
    try:
        yield
    finally:
        JUDGED.reset(token)
        _discard(judged)


def _discard(judged: Judged) -> None:
    _interrupts.discard(list(judged[1].values()))


def _outcome(request: ToolCallRequest) -> tuple[Session, _interrupts.Outcome]:
    """Takes it, so that a permit is used once, and is not discarded while its tool runs."""
    session, outcomes = JUDGED.get()
    return session, outcomes.pop(id(request.tool_call), "parchin has not judged this call.")


def _refusal(request: ToolCallRequest, text: str) -> ToolMessage:
    call = request.tool_call
    return ToolMessage(text, name=call["name"], tool_call_id=call["id"], status="error")


def _end(permit: _native.Permit, request: ToolCallRequest, error: BaseException) -> None:
    """LangGraph also uses exceptions to steer a graph, and those must reach it as they are."""
    if isinstance(error, ParentCommand):
        _outputs.screen(permit, error.args[0], request.tool_call["id"])
    elif isinstance(error, GraphBubbleUp):
        permit.close("interrupted", "the tool paused the graph")
    else:
        fail(permit, error)
