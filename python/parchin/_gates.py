"""Gates written in Python. One can only make a verdict stricter, and one that fails denies."""

import json
import logging
import weakref
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal

from . import _checks
from .errors import InvalidType

log = logging.getLogger("parchin")


@dataclass(frozen=True, slots=True)
class Call:
    """What a gate is shown."""

    session: str
    tool: str
    args: dict[str, Any]
    """A copy, as JSON values. Changing it changes nothing."""
    effect: Literal["read", "fetch", "write", "destructive"]
    turn: int
    tokens: int
    """The tokens that the session has read so far."""
    paths: dict[str, list[Path]]
    """For each path argument, the files that it leads to, with `..` and links resolved."""


@dataclass(frozen=True, slots=True)
class Objection:
    """What a gate returns to stop a call. `deny` and `ask` make one."""

    verdict: Literal["ask", "deny"]
    reason: str


Gate = Callable[[Call], Objection | None]


def deny(reason: str) -> Objection:
    """The call must not run. The model reads `reason`, and the log keeps it."""
    return Objection("deny", _checks.text(reason, "reason"))


def ask(reason: str) -> Objection:
    """The call needs a person's approval. They read `reason`."""
    return Objection("ask", _checks.text(reason, "reason"))


class Adapter:
    """Lets the compiled module call a gate."""

    def __init__(self, name: str, gate: Gate) -> None:
        self.name = name
        self.gate = gate

    def weakly(self) -> Callable[[str], tuple[str, str] | None]:
        """The collector cannot see into the compiled module, and a gate may refer to its guard."""
        reference = weakref.ref(self)
        return lambda seen: it.judge(seen) if (it := reference()) else ("deny", "the gate is gone")

    def judge(self, seen: str) -> tuple[str, str] | None:
        try:
            fields = json.loads(seen)
            fields["paths"] = {key: list(map(Path, all)) for key, all in fields["paths"].items()}
            answer = self.gate(Call(**fields))
            if answer is None:
                return None
            # Neither True nor False says plainly which of the two is meant.
            if not isinstance(answer, Objection):
                kind = type(answer).__name__
                raise InvalidType(f"a gate returns None, deny(…) or ask(…), not {kind}")
            return answer.verdict, answer.reason
        except Exception as error:
            log.exception("the gate `%s` failed, so the call is denied", self.name)
            return "deny", f"the gate raised {type(error).__name__}, so the call was not judged"
