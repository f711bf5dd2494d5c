"""Judging a call that a model has written, where a refusal is a value and not an exception."""

import json
from collections.abc import Callable, Iterable, Mapping
from typing import Any

from .. import _checks, _native, _values
from .._permit import unused
from .._session import Session
from ..errors import InvalidType, InvalidValue, Refused

Verdict = _native.Permit | Refused | InvalidValue
"""Unless it is a permit, its text is for the model."""

PAGER = "parchin__more"
PAGER_DESCRIPTION = "Reads on in a tool result that was cut, or searches the rest of it."


class Sessions:
    """Finds the session of a run."""

    def __init__(self, given: Session | Callable[[Any], Session]) -> None:
        if not (isinstance(given, Session) or callable(given)):
            raise InvalidType(
                'pass a session, such as `guard.session("issue-12")`: a saved run must be resumed '
                "in the one that knows what it has read"
            )
        self.given = given
        self.key = (given.guard, given.id) if isinstance(given, Session) else given

    def of(self, context: object) -> Session:
        found = self.given if isinstance(self.given, Session) else self.given(context)
        return _checks.instance(found, Session, "session")

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Sessions) and self.key == other.key


class Names:
    """Which tools are judged, and what the policy calls them."""

    def __init__(self, names: Mapping[str, str] | None, unguarded: Iterable[str]) -> None:
        given = _checks.mapping(names or {}, "names")
        self.renamed = {tool: _checks.name(name, "names") for tool, name in given.items()}
        self.unguarded = set(_checks.names(unguarded, "unguarded"))

    def is_judged(self, tool: str) -> bool:
        """The paging tool goes through the gates by itself."""
        return tool != PAGER and tool not in self.unguarded

    def in_policy(self, tool: str) -> str:
        return self.renamed.get(tool, tool)

    def note_guarded(self, session: Session, offered: Iterable[str]) -> None:
        """Has the proxy of a capped client leave calls to these tools to the adapter."""
        judged = filter(self.is_judged, offered)
        session._native.note_guarded({tool: self.in_policy(tool) for tool in judged})


def admit(session: Session, tool: str, args: object, schema: _native.Schema | None) -> Verdict:
    try:
        return session._admit(tool, args, schema=schema)
    except (Refused, InvalidValue, InvalidType) as refusal:
        return refusal if isinstance(refusal, Refused) else _naming_argument(args, refusal)


def _naming_argument(args: object, error: Exception) -> InvalidValue:
    for name, value in args.items() if isinstance(args, Mapping) else ():
        try:
            _values.dump_arguments(value)
        except (InvalidValue, InvalidType) as own:
            return InvalidValue(f"parchin refused the argument {name!a}: {own}")
    return InvalidValue(str(error))


def discard(verdict: Verdict) -> None:
    if isinstance(verdict, _native.Permit):
        unused(verdict)


def parse(arguments: str) -> object:
    """None, which the guard denies, unless every parser would read `arguments` the same way."""

    def members(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
        if len(found := dict(pairs)) < len(pairs):
            raise ValueError("a key comes twice")
        return found

    try:
        return json.loads(arguments.strip() or "{}", object_pairs_hook=members)
    except (ValueError, RecursionError):
        return None


def page(session: Session, args: object) -> str:
    """What the paging tool returns."""
    try:
        found = session._native.page(session.id, args, session.turn, True)
    except (Refused, ValueError) as refusal:
        return str(refusal)
    return "".join(block["text"] for block in json.loads(found[0] or "")["content"])


def pager_schema() -> dict[str, Any]:
    return dict(json.loads(_native.pager_schema()))
