"""Carrying a person's answer between a framework's interruptions and parchin's approvals.

The log links the two, so the link survives with a saved run. A yes in the framework counts only for
the approval that its interruption was made for. If that has expired, or a file has changed since,
the call has a new approval, which nobody has seen.

`call` is parchin's id for a call, and `call_id` is the framework's.
"""

import contextlib
import json
from collections.abc import Callable
from typing import Any

from .. import _checks, _native
from .._records import Approval
from .._session import Session
from ..errors import ApprovalPending, Denied, NotPending, UsageError
from . import calls

REJECTED = "A person rejected this call. Do not try it again; ask the user what they want."

Link = dict[str, Any]
"""The log's record of an interruption, with `call`, `call_id` and `tool`."""


def note(session: Session, pending: ApprovalPending, tool: str, call_id: str) -> None:
    session._native.note_interruption(session.id, pending.call, tool, call_id)


def links(session: Session) -> dict[str, Link]:
    """The latest link of each of the framework's ids."""
    records = _checks.instance(session, Session, "session").log(kind="interruption")
    return {link["call_id"]: link for link in records}


def waiting(session: Session, call: str | None) -> Approval | None:
    return next((it for it in session.approvals() if it.call == call), None)


def is_approved(session: Session, call: str) -> bool | None:
    """The answer that a person has given in any place. None if there is none."""
    answers = session.log(call=call, kind="approval")
    return answers[-1]["answer"] == "approved" if answers else None


def admit_approved(
    session: Session, tool: str, args: object, schema: _native.Schema | None, call_id: str, by: str
) -> calls.Verdict:
    """Judges a call to which a person has said yes in the framework."""
    verdict = calls.admit(session, tool, args, schema)
    if not isinstance(verdict, ApprovalPending) or call_id not in _call_ids(session, verdict.call):
        return verdict
    try:
        session.guard.approve(verdict.call, by=by)
    except NotPending:  # Someone has answered in a terminal too, and their answer stands.
        pass
    except UsageError:  # An agent started this process, so only the user's terminal can approve.
        return verdict
    return calls.admit(session, tool, args, schema)


def pass_rejections(
    session: Session, by: str, message_for: Callable[[str, str], str | None]
) -> None:
    """Takes what was rejected in the framework out of the queue, with any yes from the console.

    `message_for(tool, call_id)` is None unless that call was rejected.
    """
    for call, tool in json.loads(session._native.declinable(session.id)):
        messages = (message_for(tool, call_id) for call_id in _call_ids(session, call))
        if (message := next((it for it in messages if it is not None), None)) is not None:
            session._native.decline(call, by, message)


def reject(session: Session, call: str, by: str, message: str | None = None) -> None:
    with contextlib.suppress(NotPending):
        session.guard.reject(call, message, by=by)


def rejection(
    session: Session, tool: str, args: object, by: str, message: str | None = None
) -> str:
    """Sending a rejected call again is what gets the person's message, and logs the denial."""
    verdict = calls.admit(session, tool, args, None)
    calls.discard(verdict)
    if isinstance(verdict, ApprovalPending):  # The answer had expired.
        reject(session, verdict.call, by)
    if isinstance(verdict, Denied):
        return str(verdict)
    return f"A person rejected this call: {message}" if message else REJECTED


def _call_ids(session: Session, call: str) -> list[str]:
    return [record["call_id"] for record in session.log(call=call, kind="interruption")]
