"""Structured proposals: a model's statement of what it wants to do, in a form from the policy."""

import json
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any, Literal, Self

from . import _native

if TYPE_CHECKING:
    from ._session import Session

PROPOSED: ContextVar[tuple[_native.Proposal, ...]] = ContextVar("parchin_proposals", default=())
"""The proposals whose `with` blocks are open here, the innermost first."""


class Proposal:
    """A valid reply. It grants nothing: its call meets every gate, and `risk` can only add an ask.

    Inside `with proposal:`, a call to its tool is in its session, and counts as the proposed one.
    """

    def __init__(self, session: "Session", native: _native.Proposal) -> None:
        self._session, self._native = session, native
        stated, args = json.loads(native.fields())
        self.id: int = stated["id"]
        """The number of its record in the log."""
        self.action: str | None = None if stated["action"] == "none" else stated["action"]
        """The tool's name in the policy, or None if the model chose to do nothing."""
        self.resource: str = stated["resource"]
        self.risk: Literal["low", "medium", "high"] = stated["risk"]
        self.rationale: str = stated["rationale"]
        """The model's own words, which a planted instruction may have dictated."""
        self.args: dict[str, Any] = args
        """The arguments to call the tool with."""

    def __enter__(self) -> Self:
        self._session.__enter__()
        PROPOSED.set((self._native, *PROPOSED.get()))
        return self

    def __exit__(self, *_: object) -> None:
        PROPOSED.set(tuple(it for it in PROPOSED.get() if it is not self._native))
        self._session.__exit__()

    def __repr__(self) -> str:
        return f"<parchin.Proposal {self.action!r} on {self.resource!r}, {self.risk} risk>"
