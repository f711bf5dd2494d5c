"""The SDK's interruptions, as parchin's approvals."""

from typing import Any

from agents import FunctionTool, RunContextWrapper, RunState, ToolApprovalItem

from .. import _checks
from .._adapter import answers, calls
from .._records import Approval
from .._session import Session

APPROVER = "the Agents SDK's interruption"


def approval_of(item: ToolApprovalItem, session: Session) -> Approval | None:
    """Why parchin asks about an interruption, and what the call would do. None if it does not."""
    link = _link(item, session)
    return answers.waiting(session, link["call"]) if link else None


def take_answers(state: RunState[Any, Any], session: Session) -> list[ToolApprovalItem]:
    """Puts the answers given in the console, or with `parchin approve`, into a paused run's state.

    Returns the interruptions that have no answer there.
    """
    unanswered = []
    for item in _checks.instance(state, RunState, "state").get_interruptions():
        link = _link(item, session)
        if link is None or (is_approved := answers.is_approved(session, link["call"])) is None:
            unanswered.append(item)
        elif is_approved:
            state.approve(item)
        else:
            args = calls.parse(item.arguments or "")
            message = answers.rejection(session, link["tool"], args, APPROVER)
            state.reject(item, rejection_message=message)
    return unanswered


def pass_rejections(
    session: Session, name: str, tool: FunctionTool, context: RunContextWrapper[Any]
) -> None:
    def message_for(policy_name: str, call_id: str) -> str | None:
        own = tool.qualified_name
        if policy_name != name or context.is_tool_approved(own, call_id) is not False:
            return None
        return context.get_rejection_message(own, call_id) or ""

    answers.pass_rejections(session, APPROVER, message_for)


def _link(item: ToolApprovalItem, session: Session) -> answers.Link | None:
    call_id = _checks.instance(item, ToolApprovalItem, "item").call_id
    return answers.links(session).get(call_id or "")
