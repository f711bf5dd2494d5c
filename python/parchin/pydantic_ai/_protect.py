"""The capability that stands in front of every tool that an agent runs, from any toolset."""

import functools
from collections.abc import Awaitable, Callable, Iterable, Mapping
from dataclasses import dataclass
from typing import Any

from pydantic_ai import (
    ApprovalRequired,
    DeferredToolRequests,
    DeferredToolResults,
    FunctionToolset,
    RunContext,
    Tool,
    ToolCallPart,
    ToolDefinition,
    ToolDenied,
)
from pydantic_ai.capabilities import AbstractCapability, CapabilityOrdering
from pydantic_ai.exceptions import ToolFailed
from pydantic_ai.models import ModelRequestContext

from .. import _native
from .._adapter import answers, calls
from .._session import Session
from .._waiting import off_loop
from ..errors import ApprovalPending
from . import _outputs
from ._answers import APPROVER, arguments, rejections

MARK = "parchin"
"""The key of parchin's call in the metadata of a request that the guard has raised itself."""


def capability(
    session: Session | Callable[[RunContext[Any]], Session],
    *,
    names: Mapping[str, str] | None = None,
    unguarded: Iterable[str] = (),
) -> AbstractCapability[Any]:
    """Guards the tools of the agent, or of the run, that has it among its `capabilities`.

    `session` is a session, or a function from a run's context to one. A paused run must be resumed
    in the same session. A tool's name in the policy is its own, unless `names` gives another. The
    tools in `unguarded` are neither judged nor screened.
    """
    return Parchin(calls.Sessions(session), calls.Names(names, unguarded))


@dataclass
class Parchin(AbstractCapability[Any]):
    sessions: calls.Sessions
    names: calls.Names

    @classmethod
    def get_serialization_name(cls) -> None:
        """An agent's spec cannot hold a session."""

    def get_ordering(self) -> CapabilityOrdering:
        """It must see a deferred call before a handler answers it, and screen what others add."""
        return CapabilityOrdering(position="outermost")

    def get_toolset(self) -> FunctionToolset[Any]:
        async def more(context: RunContext[Any], /, **args: Any) -> str:
            session = self.sessions.of(context)
            return await off_loop(lambda: calls.page(session, args))

        name, description = calls.PAGER, calls.PAGER_DESCRIPTION
        pager = Tool.from_schema(more, name, description, calls.pager_schema(), takes_ctx=True)
        return FunctionToolset([pager])

    async def wrap_tool_execute(
        self,
        ctx: RunContext[Any],
        *,
        call: ToolCallPart,
        tool_def: ToolDefinition,
        args: dict[str, Any],
        handler: Callable[[dict[str, Any]], Awaitable[Any]],
    ) -> Any:
        if not self.names.is_judged(call.tool_name):
            return await handler(args)
        session, is_approved = self.sessions.of(ctx), ctx.tool_call_approved
        judge = functools.partial(self.judge, session, call, tool_def, is_approved)
        permit = await off_loop(judge, calls.discard)
        if isinstance(permit, ApprovalPending) and not is_approved:
            raise ApprovalRequired({MARK: permit.call})
        if not isinstance(permit, _native.Permit):
            raise ToolFailed(str(permit))  # Unlike `ModelRetry`, it uses up none of the retries.
        try:
            with session:
                output = await handler(args)
        except BaseException as error:
            await off_loop(functools.partial(_outputs.end, permit, error))
            raise
        return await off_loop(lambda: _outputs.screen(permit, output))

    async def handle_deferred_tool_calls(
        self, ctx: RunContext[Any], *, requests: DeferredToolRequests
    ) -> DeferredToolResults | None:
        """Judges the calls that the agent asks about by itself, so that one answer serves both."""
        session, denied = self.sessions.of(ctx), DeferredToolResults()
        for call in requests.approvals:
            is_own = MARK in requests.metadata.get(call.tool_call_id, {})
            if is_own or not self.names.is_judged(call.tool_name):
                continue
            tool_def = ctx.tool_manager.get_tool_def(call.tool_name) if ctx.tool_manager else None
            judge = functools.partial(self.judge, session, call, tool_def, False)
            verdict = await off_loop(judge, calls.discard)
            if isinstance(verdict, _native.Permit):
                cause = "the agent asks a person first"
                await off_loop(functools.partial(verdict.close, "interrupted", cause))
            elif not isinstance(verdict, ApprovalPending):
                denied.approvals[call.tool_call_id] = ToolDenied(str(verdict))
        return denied if denied.approvals else None

    async def before_model_request(
        self, ctx: RunContext[Any], request_context: ModelRequestContext
    ) -> ModelRequestContext:
        """A rejected call reaches no tool hook, so its result is the only sign of the answer."""
        offered = request_context.model_request_parameters.function_tools
        run_here = (tool.name for tool in offered if tool.kind != "external")
        session = self.sessions.of(ctx)
        self.names.note_guarded(session, run_here)
        if rejected := rejections(ctx.messages):
            await off_loop(
                lambda: answers.pass_rejections(session, APPROVER, lambda _, id: rejected.get(id))
            )
        return request_context

    def judge(
        self, session: Session, call: ToolCallPart, tool_def: ToolDefinition | None, approved: bool
    ) -> calls.Verdict:
        tool, args = self.names.in_policy(call.tool_name), arguments(call)
        schema = _native.Schema(tool_def.parameters_json_schema) if tool_def else None
        if approved:
            return answers.admit_approved(session, tool, args, schema, call.tool_call_id, APPROVER)
        verdict = calls.admit(session, tool, args, schema)
        if isinstance(verdict, ApprovalPending):
            answers.note(session, verdict, tool, call.tool_call_id)
        return verdict
