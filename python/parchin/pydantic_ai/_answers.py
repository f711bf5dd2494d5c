"""Pydantic AI's deferred approvals, as parchin's approvals."""

from collections.abc import Sequence

from pydantic_ai import (
    DeferredToolRequests,
    DeferredToolResults,
    ModelMessage,
    ModelResponse,
    ToolCallPart,
    ToolDenied,
    ToolReturnPart,
)

from .. import _checks
from .._adapter import answers, calls
from .._records import Approval
from .._session import Session

APPROVER = "Pydantic AI's deferred approval"


def approval_of(call: ToolCallPart, session: Session) -> Approval | None:
    """Why parchin asks about a deferred call, and what it would do. None if it does not."""
    link = answers.links(session).get(_checks.instance(call, ToolCallPart, "call").tool_call_id)
    return answers.waiting(session, link["call"]) if link else None


def take_answers(requests: DeferredToolRequests, session: Session) -> DeferredToolResults | None:
    """The answers given in the console, or with `parchin approve`, as `deferred_tool_results`.

    It is None until each call that parchin asks about has one. Other requests are left to you.
    """
    links = answers.links(session)
    deferred = _checks.instance(requests, DeferredToolRequests, "requests").approvals
    asked = [(call, links[call.tool_call_id]) for call in deferred if call.tool_call_id in links]
    given = [answers.is_approved(session, link["call"]) for _, link in asked]
    if not given or None in given:
        return None
    approvals = {
        call.tool_call_id: is_approved
        or ToolDenied(answers.rejection(session, link["tool"], arguments(call), APPROVER))
        for (call, link), is_approved in zip(asked, given, strict=True)
    }
    return requests.build_results(approvals=approvals)


def rejections(messages: Sequence[ModelMessage]) -> dict[str, str]:
    """The message of each `ToolDenied` that answers the model's latest reply, by the call's id."""
    found = {}
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            break
        for part in message.parts:
            if isinstance(part, ToolReturnPart) and part.outcome == "denied":
                found[part.tool_call_id] = str(part.content)
    return found


def arguments(call: ToolCallPart) -> object:
    """As the model wrote them, so without the `RunContext`."""
    return calls.parse(call.args) if isinstance(call.args, str) else call.args or {}
