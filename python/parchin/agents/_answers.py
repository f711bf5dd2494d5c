"""Carrying a person's answer between the SDK's interruptions and parchin's approvals.

The log links the two, so the link survives with a saved run. A yes in the SDK counts only for the
approval that its interruption was made for. If that has expired, or a file has changed since, the
call has a new approval, which nobody has seen.
"""

import contextlib
import json
from typing import Any

from agents import FunctionTool, RunContextWrapper, RunState, ToolApprovalItem

from .. import _checks
from .._permit import unused
from .._records import Approval
from .._session import Session
from ..errors import ApprovalPending, Denied, NotPending, UsageError

APPROVER = "the Agents SDK's interruption"
REJECTED = "A person rejected this call. Do not try it again; ask the user what they want."


def approval_of(item: ToolApprovalItem, session: Session) -> Approval | None:
    """Why parchin asks about an interruption, and what the call would do. None if it does not."""
    link = _link(item, session)
    return next((it for it in session.approvals() if link and it.call == link["call"]), None)


def take_answers(state: RunState[Any, Any], session: Session) -> list[ToolApprovalItem]:
    """Puts the answers given in the console, or with `parchin approve`, into a paused run's state.

    Returns the interruptions that have no answer there.
    """
    unanswered = []
    for item in _checks.instance(state, RunState, "state").get_interruptions():
        link = _link(item, session)
        answers = session.log(call=link["call"], kind="approval") if link else []
        if not (link and answers):
            unanswered.append(item)
        elif answers[-1]["answer"] == "approved":
            state.approve(item)
        else:
            state.reject(item, rejection_message=_rejection(session, link["tool"], item))
    return unanswered


def pass_approval(session: Session, call: str, call_id: str) -> bool:
    """Approves `call` if it is what the SDK asked about under `call_id`."""
    if call_id not in _ids(session, call):
        return False
    try:
        session.guard.approve(call, by=APPROVER)
    except NotPending:  # Someone has answered in a terminal too, and their answer stands.
        pass
    except UsageError:  # An agent started this process, so only the user's terminal can approve.
        return False
    return True


def pass_rejections(
    session: Session, name: str, tool: FunctionTool, context: RunContextWrapper[Any]
) -> None:
    """Takes what was rejected in the SDK out of the queue, where it could still be approved."""
    for waiting in session.approvals():
        ids = _ids(session, waiting.call) if waiting.tool == name else []
        if any(context.is_tool_approved(tool.qualified_name, id) is False for id in ids):
            with contextlib.suppress(NotPending):
                session.guard.reject(waiting.call, by=APPROVER)


def _ids(session: Session, call: str) -> list[str]:
    return [record["call_id"] for record in session.log(call=call, kind="interruption")]


def _link(item: ToolApprovalItem, session: Session) -> dict[str, Any] | None:
    call_id = _checks.instance(item, ToolApprovalItem, "item").call_id
    links = _checks.instance(session, Session, "session").log(kind="interruption")
    return next((link for link in reversed(links) if link["call_id"] == call_id), None)


def _rejection(session: Session, tool: str, item: ToolApprovalItem) -> str:
    """Sending the call again is what gets the person's message, and logs the denial."""
    try:
        args = json.loads(item.arguments or "{}")
        unused(session._admit(tool, args))
    except Denied as denial:
        return str(denial)
    except ApprovalPending as again:  # The answer had expired.
        session.guard.reject(again.call, by=APPROVER)
    return REJECTED
