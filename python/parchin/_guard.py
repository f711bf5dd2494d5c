"""The guard: a policy and a store, which it shares with the `parchin` command and its console."""

import json
import os
import threading
import warnings
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any, Literal, Self, TypeVar, overload

from . import _cap, _checks, _native, _records
from ._checks import StrPath
from ._gates import Adapter, Gate
from ._records import Approval, Ledger
from ._session import ENTERED, Session, decorate
from ._tool import F, is_async
from .errors import InvalidType, InvalidValue, UsageError

G = TypeVar("G", bound=Gate)

# A later hook runs earlier. `logging` has been imported, so a gate can still log while this waits.
if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_native.before_fork,
        after_in_parent=lambda: _native.after_fork(False),
        after_in_child=lambda: _native.after_fork(True),
    )


class Guard:
    """Judges calls and screens their results. Threads, tasks and forked processes can share one.

    `policy` is a policy file, taken as it stands; `text` is the TOML itself. With neither, it is
    the one applied for the project by `parchin policy apply`, and the guard follows later versions.

    `session` is for calls outside any `with guard.session(…)`. By default it is `$PARCHIN_SESSION`,
    or else new. `home` is the store's folder, in place of the one that the command uses. `wait` is
    how many seconds a call waits for a person before it raises `ApprovalPending`; by default that
    is the policy's `wait_seconds`, or 0.
    """

    def __init__(
        self,
        policy: StrPath | None = None,
        *,
        text: str | None = None,
        session: str | None = None,
        gates: Iterable[Gate] = (),
        home: StrPath | None = None,
        wait: float | None = None,
    ) -> None:
        if policy is not None and text is not None:
            raise InvalidValue("give the policy as a file or as `text`, not both")
        if isinstance(policy, str) and "\n" in policy:
            raise InvalidValue("`policy` is the name of a file; pass the TOML itself as `text=`")
        if not isinstance(gates, Iterable):
            raise InvalidType("`gates` must be a list of functions")
        hosted, folder = os.environ.get("PARCHIN_SESSION"), os.getcwd()
        self._native = _native.Guard(
            None if policy is None else _checks.path(policy, "policy"),
            None if text is None else _checks.text(text, "text").removeprefix("\ufeff"),
            folder,
            None if home is None else _checks.path(home, "home"),
            bool(hosted),
        )
        store, file, draft, patience = self._native.describe(folder)
        self.home: Path = store
        """The store's folder."""
        self._policy_file = None if policy is None else file
        self._variables = {
            "PARCHIN_HOME": str(store),
            "PARCHIN_STORE": os.environ.get("PARCHIN_STORE", "") if home is None else "",
        }
        """What makes the command use the same store."""
        self._is_from_text = text is not None
        self._wait = _checks.seconds((patience or 0) if wait is None else wait, "wait")
        self._gates: list[Adapter] = []
        # One item for each open `with session:`. Unlike a counter, a list needs no lock.
        self._entered: list[None] = []
        fresh = f"python-{os.urandom(6).hex()}"
        self._default = Session(self, (hosted or fresh) if session is None else session)
        for gate in gates:
            self.gate(gate)
        if draft:
            message = f"{draft} is not in force. Name it, or read it and run `parchin policy apply`"
            warnings.warn(message, stacklevel=2)

    def session(self, id: str, *, parent: str | None = None) -> Session:
        """The session of this id, which must come from your program and never from a model.

        With `parent` it is a sub-agent of that session, and shares its budget and labels.
        """
        session = Session(self, id)
        if parent is not None:
            self._native.adopt(session.id, _checks.name(parent, "parent"))
        return session

    def current(self) -> Session:
        """The session of the innermost `with` block, or else the guard's own."""
        for session in ENTERED.get():
            if session.guard is self:
                return session
        # In another session, the call would escape the limits and labels of the one that made it.
        if self._entered and threading.current_thread() is not threading.main_thread():
            raise UsageError(
                "a session is open in another thread, and threads do not inherit it. Use `with "
                "session:` in this thread too, or decorate the tool with `session.tool`"
            )
        return self._default

    @overload
    def tool(self, function: F, /, *, name: str | None = None, ignore: Iterable[str] = ()) -> F: ...
    @overload
    def tool(
        self, function: str | None = None, /, *, name: str | None = None, ignore: Iterable[str] = ()
    ) -> Callable[[F], F]: ...
    def tool(
        self, function: Any = None, /, *, name: str | None = None, ignore: Iterable[str] = ()
    ) -> Any:
        """Guards a function, sync or async: `@guard.tool`, or `@guard.tool("issue.comment")`.

        A call that may not run raises `Denied` or `ApprovalPending`, and a result is screened.
        `ignore` names parameters that no model can choose, such as a client, which are not judged.
        """
        return decorate(function, self._native, self.current, name, ignore)

    def gate(self, gate: G, *, name: str | None = None) -> G:
        """Adds a gate, after the built-in ones and before `approval`. Also a decorator.

        It returns None, `deny(…)` or `ask(…)`, and anything else, or an exception, denies. It runs
        while the store is locked, perhaps twice for one call: keep it quick and free of effects.
        """
        _checks.function(gate, "gate")
        if is_async(gate):
            raise InvalidType("a gate runs while the store is locked, so it cannot be async")
        own = getattr(gate, "__name__", type(gate).__name__)
        adapter = Adapter(_checks.name(own if name is None else name, "name"), gate)
        self._gates.append(adapter)
        self._native.add_gate(adapter.name, adapter.weakly())
        return gate

    def proposal_schema(self, actions: Iterable[str] = ()) -> dict[str, Any]:
        """The closed JSON Schema of a proposal, for a model API's strict structured outputs.

        It offers `actions`, or else every tool that the policy declares by name and could run.
        """
        return dict(json.loads(self._native.proposal_schema(_checks.names(actions, "actions"))))

    def ledger(self) -> Ledger:
        """What the current session has read and spent."""
        return self.current().ledger()

    def approvals(self) -> list[Approval]:
        """The calls that wait for a person, from every session and process, oldest first."""
        return _records.approvals(self._native.approvals(None))

    def approve(
        self,
        call: str,
        *,
        by: str | None = None,
        remember: Literal["session", "project"] | None = None,
    ) -> None:
        """Passes on a person's yes: the same call then runs once. Never let a model reach this.

        `remember` keeps the destinations that were asked about, like `parchin approve --remember`.
        """
        scope = _checks.optional_name(remember, "remember")
        self._native.approve(_checks.name(call, "call"), _approver(by), scope)

    def reject(self, call: str, message: str | None = None, *, by: str | None = None) -> None:
        """Passes on a person's no. When the call is sent again, it is denied with `message`."""
        message = None if message is None else _checks.text(message, "message")
        self._native.reject(_checks.name(call, "call"), _approver(by), message)

    def warm_up(self) -> None:
        """Loads the detector, which the first result would otherwise wait for."""
        self._native.warm_up()

    def close(self) -> None:
        """Ends the proxy of capped clients, and lets go of the store until a later call."""
        self._native.close()
        _cap.SERVING.discard(self)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


def _approver(by: str | None) -> str:
    user = next(filter(None, map(os.environ.get, ("USER", "LOGNAME", "USERNAME"))), "operator")
    return _checks.name(user if by is None else by, "by")
