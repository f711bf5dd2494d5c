"""Judging the calls of one task of a graph, with one interrupt for all that need a person.

LangGraph resumes a task by running it again from its start. So no call of a task runs until each
has its answer: otherwise a call that had run would run again, or be asked about again.

The question and the answer have the form of LangChain's `HumanInTheLoopMiddleware`.
"""

from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, cast

from langgraph.errors import GraphInterrupt
from langgraph.types import Interrupt, interrupt
from pydantic import BaseModel, Field, StrictBool, create_model

from .. import _checks, _native
from .._adapter import answers, calls
from .._session import Session
from ..errors import ApprovalPending

APPROVER = "LangGraph's interrupt"

Outcome = _native.Permit | str
"""The right to run a call, or what the model is told in place of its result."""


@dataclass
class Call:
    id: str
    """Names the task as well, because a model may use an id again in a later turn."""
    name: str
    tool: str
    """Its name in the policy."""
    args: object
    schema: _native.Schema | None


class Decision(BaseModel):
    type: Literal["approve", "reject"]
    message: str | None = None


def judge(session: Session, batch: Sequence[Call]) -> list[Outcome]:
    """Raises the interrupt if a call needs a person, unless the task is being resumed from it."""
    links = answers.links(session)
    asked = [(call, links[call.id]["call"]) for call in batch if call.id in links]
    answered = zip(asked, _ask(session, asked), strict=True) if asked else ()
    decisions = {call.id: decision for (call, _), decision in answered}
    verdicts: list[calls.Verdict | str] = []
    try:
        for call in batch:
            if (decision := decisions.get(call.id)) is None:
                verdicts.append(calls.admit(session, call.tool, call.args, call.schema))
            else:
                verdicts.append(_follow(session, call, links[call.id]["call"], decision))
        if not asked:
            _pause(session, batch, verdicts)
    except BaseException:
        discard(verdicts)
        raise
    return [it if isinstance(it, _native.Permit) else str(it) for it in verdicts]


def discard(outcomes: Iterable[calls.Verdict | str]) -> None:
    """Ends the calls that have not ended."""
    for outcome in outcomes:
        if not isinstance(outcome, str):
            calls.discard(outcome)


def _pause(session: Session, batch: Sequence[Call], verdicts: Sequence[object]) -> None:
    judged = zip(batch, verdicts, strict=True)
    pending = [(call, it) for call, it in judged if isinstance(it, ApprovalPending)]
    try:
        if pending:
            # If this returns, the answer was to some other question, and it approves nothing.
            _ask(session, [(call, it.call) for call, it in pending])
    except GraphInterrupt:
        for call, it in pending:
            answers.note(session, it, call.tool, call.id)
        raise


def _ask(session: Session, asked: Sequence[tuple[Call, str]]) -> list[Decision]:
    descriptions = {it.call: it.description for it in session.approvals()}
    question = {
        "action_requests": [
            {"name": it.name, "args": it.args, "description": descriptions.get(id, ""), "call": id}
            for it, id in asked
        ],
        "review_configs": [
            {"action_name": it.name, "allowed_decisions": ["approve", "reject"]} for it, _ in asked
        ],
    }
    # LangGraph refuses an answer that does not fit the schema, and the question stays open.
    one_each = Annotated[list[Decision], Field(min_length=len(asked), max_length=len(asked))]
    schema = cast(type[Any], StrictBool | create_model("Decisions", decisions=one_each))
    answer = interrupt(question, response_schema=schema)
    if isinstance(answer, bool):
        return [Decision(type="approve" if answer else "reject")] * len(asked)
    return list(answer.decisions)


def _follow(session: Session, call: Call, asked: str, decision: Decision) -> calls.Verdict | str:
    if decision.type == "approve":
        return answers.admit_approved(session, call.tool, call.args, call.schema, call.id, APPROVER)
    answers.reject(session, asked, APPROVER, decision.message)
    return answers.rejection(session, call.tool, call.args, APPROVER, decision.message)


def take_answers(interrupts: Iterable[Interrupt], session: Session) -> dict[str, Any]:
    """The answers given in the console, or with `parchin approve`, for `Command(resume=…)`.

    It leaves out each interrupt that still has a call with no answer, or that is not parchin's.
    """
    own, found = {link["call"] for link in answers.links(session).values()}, {}
    for each in interrupts:
        question = _checks.instance(each, Interrupt, "interrupts").value
        requests = question.get("action_requests", ()) if isinstance(question, dict) else ()
        ids = [request.get("call") for request in requests]
        given = [answers.is_approved(session, id) if id in own else None for id in ids]
        if given and None not in given:
            decisions = [{"type": "approve" if yes else "reject"} for yes in given]
            found[each.id] = {"decisions": decisions}
    return found
