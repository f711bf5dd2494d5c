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


def rejected_calls(messages: Sequence[ModelMessage]) -> list[ToolCallPart]:
    """The calls of the model's latest reply that a `ToolDenied` has answered."""
    denied = set[str]()
    for message in reversed(messages):
        if isinstance(message, ModelResponse):
            return [call for call in message.tool_calls if call.tool_call_id in denied]
        returns = [part for part in message.parts if isinstance(part, ToolReturnPart)]
        denied |= {part.tool_call_id for part in returns if part.outcome == "denied"}
    return []


def pass_rejections(session: Session, rejected: Sequence[ToolCallPart]) -> None:
    """Takes them out of the queue, and uses up a yes from a terminal, which a retry would find."""
    links = answers.links(session)
    for call in rejected:
        if link := links.get(call.tool_call_id):
            answers.reject(session, link["call"], APPROVER)
            if answers.is_approved(session, link["call"]):
                answers.rejection(session, link["tool"], arguments(call), APPROVER)


def arguments(call: ToolCallPart) -> object:
    """As the model wrote them, so without the `RunContext`."""
    return calls.parse(call.args) if isinstance(call.args, str) else call.args or {}
