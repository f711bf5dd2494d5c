"""What a model's reply cost, in the figures of `parchin cost`."""

import datetime
import json
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from . import _checks, _native, _values
from ._guard import Guard


@dataclass(frozen=True, slots=True)
class Usage:
    """Every token is in exactly one of the first five."""

    input: int
    cache_read: int
    cache_write: int
    cache_write_long: int
    output: int
    reasoning: int
    """The part of `output` that was reasoning."""
    web_searches: int
    file_searches: int


@dataclass(frozen=True, slots=True)
class Cost:
    usd: Decimal
    uncached_usd: Decimal
    """What it would have cost with no cache."""
    model: str
    usage: Usage
    note: str | None
    """What had to be assumed. With a note, `usd` is an estimate."""


def cost(
    response: object,
    *,
    guard: Guard | None = None,
    date: datetime.date | None = None,
    tier: str | None = None,
) -> Cost:
    """Prices a response of the OpenAI or Anthropic SDK, or the same as a dict or as JSON text.

    `guard` adds its policy's `[prices]`. `date` and `tier` stand in for the response's own. Raises
    `Unpriced` if the model has no known price or the response no usage.
    """
    native = None if guard is None else _checks.instance(guard, Guard, "guard")._native
    day = None if date is None else _checks.instance(date, datetime.date, "date").isoformat()[:10]
    it = json.loads(
        _native.cost(as_json(response), native, day, _checks.optional_name(tier, "tier"))
    )
    usd, uncached = Decimal(it["usd"]), Decimal(it["uncached_usd"])
    return Cost(usd, uncached, it["model"], Usage(**it["usage"]), it["note"])


def as_json(response: Any) -> str:
    if isinstance(response, bytes):
        return response.decode(errors="replace")
    if isinstance(response, str):
        return _checks.text(response, "response")
    return _values.dump_result(response)
