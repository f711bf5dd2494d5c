"""What a guard reports: screened results, waiting calls and the ledger."""

import json
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any, Literal

from . import _values

Settled = tuple[str | None, int, int, bool, str | None]


@dataclass(frozen=True, slots=True)
class Finding:
    """Something that screening found. It holds none of the text."""

    kind: Literal["injection", "secret"]
    rule: str
    family: str | None = None
    """The kind of attack, such as `override`."""
    score: float | None = None
    span: tuple[int, int] | None = None
    """Where it is, in characters. Only `InjectionGuard` gives it."""


@dataclass(frozen=True, slots=True)
class Screened:
    """A result that is ready for the model."""

    content: Any
    """The very object that the tool returned, unless screening changed or cut it."""
    tokens: int
    total: int
    """The tokens that the session has read so far."""
    truncated: bool
    findings: tuple[Finding, ...]


@dataclass(frozen=True, slots=True)
class Approval:
    """A call that waits for a person. Secrets in it are redacted."""

    call: str
    session: str
    tool: str
    args: dict[str, Any]
    gate: str | None
    reason: str
    targets: tuple[str, ...]
    diff: str | None
    """For a file write, what would change."""
    asked: datetime
    expires: datetime
    description: str = field(repr=False)
    """All of it as text that is safe to print: invisible characters are spelled out."""


@dataclass(frozen=True, slots=True)
class Ledger:
    """What a session has read and spent."""

    turn: int
    results: int
    total: int
    """The tokens of all its results."""
    tools: dict[str, int]
    """Those tokens, by tool."""
    usd: Decimal
    """What its model requests have cost, as far as the proxy or `trace_locally` saw them."""
    requests: int


def screened(original: object, settled: Settled) -> Screened:
    changed, tokens, total, truncated, found = settled
    findings = tuple(
        Finding(it["kind"], it["rule"], it.get("family"), it.get("score"))
        for it in (json.loads(found) if found else ())
    )
    content = original if changed is None else _values.restore(original, changed)
    return Screened(content, tokens, total, truncated, findings)


def approvals(text: str) -> list[Approval]:
    return [
        Approval(
            **{key: it[key] for key in ("call", "session", "tool", "args", "gate", "reason")},
            targets=tuple(it["targets"]),
            diff=it["diff"],
            asked=datetime.fromisoformat(it["asked"]),
            expires=datetime.fromisoformat(it["expires"]),
            description=description,
        )
        for it, description in json.loads(text)
    ]


def ledger(text: str) -> Ledger:
    it = json.loads(text)
    usd, requests = Decimal(it["spent"]["usd"]), it["spent"]["requests"]
    return Ledger(it["turn"], it["results"], it["total"], it["tools"], usd, requests)
