"""One function tool behind the guard.

The SDK asks three times: whether a call needs approval, whether its guardrails pass, and then for
its result. The first of those to be asked gets the verdict and keeps it for the next. Only the last
can run the tool, and only with a permit for the very arguments that it was given.
"""

import copy
import functools
import inspect
import time
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from agents import (
    FunctionTool,
    RunContextWrapper,
    ToolGuardrailFunctionOutput,
    ToolInputGuardrail,
    ToolInputGuardrailData,
    ToolOutputGuardrail,
    ToolOutputGuardrailData,
    default_tool_error_function,
)
from agents.tool import (
    resolve_function_tool_failure_error_function,
    set_function_tool_failure_error_function,
)
from agents.tool_context import ToolContext

from .. import _native
from .._adapter import answers, calls
from .._adapter.calls import Sessions, Verdict
from .._permit import abandon, fail
from .._session import Session
from .._waiting import off_loop
from ..errors import ApprovalPending
from . import _outputs, _traces
from ._answers import APPROVER, pass_rejections

KEPT_SECONDS = 60
"""A permit that has waited longer than this for its call is stale, and the call is judged again."""
# Attributes of a call's context. The SDK sets the first when its default text replaces an error.
FAILED = ("_function_tool_default_failure_handled", "_parchin_failed")
SCREENED = "_parchin_screened"


@dataclass
class _Kept:
    args: object
    verdict: Verdict
    at: float


class GuardedTool:
    """`tool` is a copy of the original that stands in for it."""

    def __init__(self, original: FunctionTool, name: str, sessions: Sessions) -> None:
        self.name, self.sessions = name, sessions
        self.original = _reporting_failures(original)
        self.schema = _native.Schema(_without_required(original.params_json_schema))
        self.kept: dict[tuple[str, str], _Kept] = {}
        tool = self.tool = copy.copy(original)
        tool.is_enabled, tool.needs_approval = self.is_enabled, self.needs_approval
        tool.on_invoke_tool = self.invoke
        # Last, so that no approval is used up on a call that another guardrail then stops.
        before: ToolInputGuardrail[Any] = ToolInputGuardrail(self.check_input, "parchin")
        after: ToolOutputGuardrail[Any] = ToolOutputGuardrail(self.report_output, "parchin")
        tool.tool_input_guardrails = [*(original.tool_input_guardrails or ()), before]
        tool.tool_output_guardrails = [after, *(original.tool_output_guardrails or ())]

    @staticmethod
    def of(tool: object) -> "GuardedTool | None":
        owner = getattr(getattr(tool, "on_invoke_tool", None), "__self__", None)
        return owner if isinstance(owner, GuardedTool) else None

    async def is_enabled(self, context: RunContextWrapper[Any], agent: Any) -> bool:
        """Asked at the start of each turn, which is the only sign of a rejection in the SDK."""
        session = self.sessions.of(context)
        _traces.note_session(session)
        session._native.note_guarded({self.tool.name: self.name})
        await off_loop(lambda: pass_rejections(session, self.name, self.tool, context))
        return await _setting(self.original.is_enabled, context, agent)

    async def needs_approval(
        self, context: RunContextWrapper[Any], args: dict[str, Any], call_id: str
    ) -> bool:
        session = self.sessions.of(context)
        asks_anyway = await _setting(self.original.needs_approval, context, args, call_id)

        def decide() -> bool:
            verdict = self.admit(session, args)
            if isinstance(verdict, ApprovalPending):
                answers.note(session, verdict, self.name, call_id)
                return True
            if asks_anyway and isinstance(verdict, _native.Permit):
                verdict.close("interrupted", "the agent asks a person first")
                return True
            self.keep(session, call_id, args, verdict)
            return False

        return await off_loop(decide)

    async def check_input(self, data: ToolInputGuardrailData) -> ToolGuardrailFunctionOutput:
        context, session = data.context, self.sessions.of(data.context)
        call_id = context.tool_call_id
        if (session.id, call_id) not in self.kept and self.answer(context) is None:
            # A run can be set to check before it asks. The call is judged once it is answered.
            return ToolGuardrailFunctionOutput.allow()

        def decide() -> Verdict:
            args, verdict = self.verdict(session, context, context.tool_arguments)
            if isinstance(verdict, _native.Permit):
                self.keep(session, call_id, args, verdict)
            return verdict

        verdict = await off_loop(decide)
        if isinstance(verdict, _native.Permit):
            return ToolGuardrailFunctionOutput.allow(verdict.call())
        return ToolGuardrailFunctionOutput.reject_content(str(verdict), verdict)

    async def invoke(self, context: ToolContext[Any], arguments: str) -> Any:
        session = self.sessions.of(context)
        permit = await off_loop(lambda: self.verdict(session, context, arguments)[1], calls.discard)
        if not isinstance(permit, _native.Permit):
            return str(permit)
        try:
            with session:
                output = await self.original.on_invoke_tool(context, arguments)
        except Exception as error:
            await off_loop(functools.partial(fail, permit, error))
            raise
        except BaseException as error:
            abandon(permit, error)
            raise
        failed = any(getattr(context, name, False) for name in FAILED)
        screened = await off_loop(lambda: _outputs.screen(permit, output, failed))
        setattr(context, SCREENED, screened)
        return screened.content

    def report_output(self, data: ToolOutputGuardrailData) -> ToolGuardrailFunctionOutput:
        """A guardrail can only replace a result with text, so `invoke` has screened it already."""
        return ToolGuardrailFunctionOutput.allow(getattr(data.context, SCREENED, None))

    def verdict(
        self, session: Session, context: ToolContext[Any], arguments: str
    ) -> tuple[object, Verdict]:
        """The verdict that was kept for this call, or a new one that takes in the SDK's answer."""
        kept, args = self.kept.pop((session.id, context.tool_call_id), None), calls.parse(arguments)
        if kept and kept.args == args and time.monotonic() - kept.at < KEPT_SECONDS:
            return args, kept.verdict
        if kept:
            calls.discard(kept.verdict)
        if self.answer(context) is not True:
            return args, self.admit(session, args)
        call_id = context.tool_call_id
        return args, answers.admit_approved(
            session, self.name, args, self.schema, call_id, APPROVER
        )

    def answer(self, context: ToolContext[Any]) -> bool | None:
        return context.is_tool_approved(self.tool.qualified_name, context.tool_call_id)

    def admit(self, session: Session, args: object) -> Verdict:
        return calls.admit(session, self.name, args, self.schema)

    def keep(self, session: Session, call_id: str, args: object, verdict: Verdict) -> None:
        now, key = time.monotonic(), (session.id, call_id)
        # A run can end, or another guardrail can object, between a verdict and its use.
        for other, kept in self.kept.copy().items():
            is_stale = other == key or now - kept.at >= KEPT_SECONDS
            if is_stale and self.kept.pop(other, None) is not None:
                calls.discard(kept.verdict)
        self.kept[key] = _Kept(args, verdict, now)


async def _setting(setting: bool | Callable[..., Any], *args: object) -> bool:
    answer = setting(*args) if callable(setting) else setting
    return bool(await answer if inspect.isawaitable(answer) else answer)


def _without_required(schema: Any) -> Any:
    """The SDK lists even optional parameters as required, and itself reports a missing one."""
    if isinstance(schema, list):
        return [_without_required(item) for item in schema]
    if not isinstance(schema, dict):
        return schema
    listed = isinstance(schema.get("required"), list) and "properties" in schema
    return {k: _without_required(v) for k, v in schema.items() if not (listed and k == "required")}


def _reporting_failures(tool: FunctionTool) -> FunctionTool:
    """A copy that says so when it returns an error's text, which must vouch for nothing."""
    explain, tool = resolve_function_tool_failure_error_function(tool), copy.copy(tool)
    if explain is None or explain is default_tool_error_function:
        return tool

    def report(context: RunContextWrapper[Any], error: Exception) -> Any:
        setattr(context, FAILED[1], True)
        return explain(context, error)

    return set_function_tool_failure_error_function(tool, report)
