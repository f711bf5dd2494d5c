"""A session: one conversation's budgets, labels and approvals."""

import functools
import json
from collections.abc import Callable, Iterable, Mapping
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Self, TypeVar, overload

from . import _cap, _checks, _native, _records
from ._checks import StrPath
from ._permit import Permit
from ._proposal import PROPOSED, Proposal
from ._records import Approval, Ledger, Screened
from ._tool import F, guarded
from ._waiting import after_answer
from .errors import ApprovalPending

if TYPE_CHECKING:
    from ._guard import Guard

C = TypeVar("C")

ENTERED: ContextVar[tuple["Session", ...]] = ContextVar("parchin_sessions", default=())
"""The sessions whose `with` blocks are open here, the innermost first."""


class Session:
    """One conversation. `Guard.session` makes it, and its state is all in the store.

    Inside `with session:`, the guard's tools belong to it, also in the tasks started there.
    """

    def __init__(self, guard: "Guard", id: str) -> None:
        self.guard = guard
        self._native: _native.Guard = guard._native
        self._id = _checks.name(id, "session")
        self._turn: int | None = None

    @property
    def id(self) -> str:
        return self._id

    @property
    def turn(self) -> int | None:
        """The agent's turn, if you count turns and set it. Otherwise each call is a turn."""
        return self._turn

    @turn.setter
    def turn(self, turn: int | None) -> None:
        self._turn = None if turn is None else _checks.count(turn, "turn")

    def prompt(self, text: str) -> None:
        """Notes what a person typed, which vouches for the destinations that it names.

        Never pass text that a model wrote.
        """
        self._native.prompt(self._id, _checks.text(text, "text"))

    @overload
    def tool(self, function: F, /, *, name: str | None = None, ignore: Iterable[str] = ()) -> F: ...
    @overload
    def tool(
        self, function: str | None = None, /, *, name: str | None = None, ignore: Iterable[str] = ()
    ) -> Callable[[F], F]: ...
    def tool(
        self, function: Any = None, /, *, name: str | None = None, ignore: Iterable[str] = ()
    ) -> Any:
        """Like `Guard.tool`, for a tool that belongs to this session wherever it is called."""
        return decorate(function, self._native, lambda: self, name, ignore)

    def cap(self, client: C, *, guarded: Iterable[str] = ()) -> C:
        """A copy of an `openai` or `anthropic` client that is under this session's budgets.

        Its requests pass a proxy in this process, and go on to its own base URL with its own key.
        The proxy judges calls to tools that the guard does not have. `guarded` names more to leave
        alone, because you put them to `admit` yourself.
        """
        copy: C = _cap.capped(self, client, guarded)
        return copy

    def base_url(
        self, api: _cap.Api = "openai", *, upstream: str | None = None, guarded: Iterable[str] = ()
    ) -> str:
        """Like `cap`, for any client that takes a base URL.

        `upstream` is the base URL that it would have had. By default it is the policy's provider.
        """
        return _cap.base_url(self, api, upstream, guarded)

    def admit(
        self,
        tool: str,
        args: Mapping[str, Any] | None = None,
        *,
        cwd: StrPath | None = None,
        schema: Mapping[str, Any] | None = None,
        traceparent: str | None = None,
    ) -> Permit:
        """Judges a call that you run yourself. Raises `Denied` or `ApprovalPending` if it may not.

        `cwd` is where the tool reads relative paths from, and `schema` its own input schema.
        """
        admit = functools.partial(
            self._admit,
            _checks.name(tool, "tool"),
            {} if args is None else _checks.mapping(args, "args"),
            None if cwd is None else _checks.path(cwd, "cwd"),
            None if schema is None else _native.Schema(_checks.mapping(schema, "schema")),
            _checks.optional_name(traceparent, "traceparent"),
        )
        try:
            return Permit(admit())
        except ApprovalPending as pending:
            return Permit(after_answer(self._native, pending, self.guard._wait, admit))

    def _admit(
        self,
        tool: str,
        args: object,
        cwd: str | None = None,
        schema: _native.Schema | None = None,
        traceparent: str | None = None,
    ) -> _native.Permit:
        turn, proposals = self._turn, PROPOSED.get()
        return self._native.admit(self._id, tool, args, turn, proposals, cwd, schema, traceparent)

    def propose(
        self,
        input: str,
        reply: str,
        *,
        actions: Iterable[str] = (),
        args: Mapping[str, Any] | None = None,
    ) -> Proposal:
        """Validates and logs a model's `reply` to `input`. Raises `InvalidProposal` if it is none.

        `actions` is what `Guard.proposal_schema` was given. `args` are more arguments for the call,
        which must agree with those that the reply states.
        """
        native = self._native.propose(
            self._id,
            _checks.text(input, "input"),
            _checks.text(reply, "reply"),
            _checks.names(actions, "actions"),
            None if args is None else _checks.mapping(args, "args"),
        )
        return Proposal(self, native)

    def trail(self, input: str) -> list[dict[str, Any]]:
        """The log's records of what came of `input`: its proposals, and all about their calls."""
        return list(json.loads(self._native.trail(self._id, _checks.text(input, "input"))))

    def more(
        self, call: str, *, offset: int = 0, lines: int | None = None, search: str = ""
    ) -> Screened:
        """The rest of a cut result, from the byte that its note names, or the matching lines."""
        args = {
            "call": _checks.name(call, "call"),
            "offset": _checks.count(offset, "offset"),
            "search": _checks.text(search, "search"),
        }
        if lines is not None:
            args["lines"] = _checks.count(lines, "lines")
        return _records.screened(None, self._native.page(self._id, args, self._turn, False))

    def ledger(self) -> Ledger:
        """What the session has read and spent."""
        return _records.ledger(self._native.ledger(self._id))

    def masked(self, *, cache_is_cold: bool = False) -> dict[str, str]:
        """For each call whose result is older than `recent_turns`, what to put in its place."""
        masked = json.loads(self._native.mask(self._id, self._turn, bool(cache_is_cold)))
        return {it["call"]: it["note"] for it in masked}

    def approvals(self) -> list[Approval]:
        """The session's calls that wait for a person, oldest first."""
        return _records.approvals(self._native.approvals(self._id))

    def log(
        self, *, kind: str | None = None, call: str | None = None, last: int = 1000
    ) -> list[dict[str, Any]]:
        """The session's `last` records, oldest first, as `parchin log --json` prints them."""
        call, kind = _checks.optional_name(call, "call"), _checks.optional_name(kind, "kind")
        records = self._native.log(self._id, call, kind, _checks.count(last, "last"))
        return list(json.loads(records))

    def __enter__(self) -> Self:
        ENTERED.set((self, *ENTERED.get()))
        self.guard._entered.append(None)
        return self

    def __exit__(self, *_: object) -> None:
        self.guard._entered.pop()
        entered = list(ENTERED.get())
        if self in entered:  # Not so if the block ends in another context than it began in.
            entered.remove(self)
            ENTERED.set(tuple(entered))

    def __repr__(self) -> str:
        return f"<parchin.Session {self._id!r}>"


def decorate(
    function: Any,
    native: _native.Guard,
    current: Callable[[], Session],
    name: str | None,
    ignore: Iterable[str],
) -> Any:
    """Serves `@tool`, `@tool("name")` and `@tool(name=…, ignore=…)`."""
    if function is None or isinstance(function, str):
        named = name if function is None else function
        return functools.partial(guarded, native=native, current=current, name=named, ignore=ignore)
    return guarded(function, native, current, name, ignore)
