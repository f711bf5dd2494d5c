"""Python values as JSON, and back, for what the compiled module does not read by itself.

An object whose content cannot be seen is refused, because what is not judged must not get through.
"""

import copy
import dataclasses
import datetime
import decimal
import enum
import json
import math
import os
import uuid
from collections import deque
from collections.abc import Mapping, Set
from typing import Any

from ._checks import SURROGATE
from .errors import InvalidType, InvalidValue

# The same limits as in the compiled module.
MAX_DEPTH = 128
MAX_BYTES = 64 * 1024 * 1024
VALUE_BYTES = 16

LISTS = (list, tuple, Set, deque, range)


def dump_arguments(value: object) -> str:
    return _dump(_Reader(exact=True).read(value))


def dump_result(value: object) -> str:
    return _dump(_Reader(exact=False).read(value))


def restore(original: Any, screened: str) -> Any:
    """The screened JSON, in the types of `original` wherever it still has their shape."""
    return _graft(original, _Reader(exact=False).read(original), json.loads(screened))


def _dump(value: object) -> str:
    try:
        return json.dumps(value, ensure_ascii=False, separators=(",", ":"))
    except ValueError as error:  # An integer with thousands of digits.
        raise InvalidValue(str(error)) from None


class _Reader:
    """Arguments are read `exact`ly, since the tool gets the original and not what was judged."""

    def __init__(self, *, exact: bool) -> None:
        self.exact = exact
        self.size = 0

    def read(self, value: Any, depth: int = 1) -> Any:
        self.size += VALUE_BYTES + (len(value) if isinstance(value, str) else 0)
        if self.size > MAX_BYTES:
            limit = f"{MAX_BYTES >> 20} MiB or {MAX_BYTES // VALUE_BYTES} values"
            raise InvalidValue(f"this is over the limit of {limit}; use less")
        if depth > MAX_DEPTH:
            raise InvalidValue(f"this holds itself, or has over {MAX_DEPTH} levels of nesting")
        if isinstance(value, enum.Enum):
            return self.read(value.value, depth + 1)
        if isinstance(value, str):
            if self.exact and SURROGATE.search(value):
                raise InvalidValue("an argument holds a lone surrogate, which is not valid text")
            return SURROGATE.sub("\ufffd", value)
        if isinstance(value, float) and not math.isfinite(value):
            if self.exact:
                raise InvalidValue(f"an argument is {value}, which JSON cannot hold")
            return str(value)
        if value is None or isinstance(value, int | float):
            return value
        if (members := self.members(value)) is not None:
            return {key: self.read(member, depth + 1) for key, (_, member) in members.items()}
        if isinstance(value, LISTS):
            return [self.read(item, depth + 1) for item in value]
        return self.read(self.simpler(value), depth + 1)

    def members(self, value: Any) -> dict[str, tuple[Any, Any]] | None:
        """For each key in JSON, the key or attribute in Python, and its value."""
        if isinstance(value, Mapping):
            members = {self.key(key): (key, member) for key, member in value.items()}
            if len(members) < len(value):
                raise InvalidValue("two keys of a mapping are the same once they are text")
            return members
        if _is_model(value):
            # As on the wire, so that an MCP result is known for one.
            aliases = {name: field.alias for name, field in type(value).model_fields.items()}
            given = {name: member for name, member in value if member is not None}
            members = {aliases.get(name) or name: (name, given[name]) for name in given}
            return members if len(members) == len(given) else self.members(given)
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            names = [field.name for field in dataclasses.fields(value)]
            return {name: (name, getattr(value, name)) for name in names if hasattr(value, name)}
        return None

    def key(self, key: object) -> str:
        plain = self.read(key, MAX_DEPTH - 8)
        return plain if isinstance(plain, str) else _dump(plain)

    def simpler(self, value: Any) -> object:
        package = type(value).__module__.partition(".")[0]
        if isinstance(value, os.PathLike):
            return os.fspath(value)
        if isinstance(value, bytes | bytearray):
            return value.decode(errors="surrogateescape")
        if isinstance(value, datetime.date | datetime.time):
            return value.isoformat()
        if isinstance(value, decimal.Decimal | uuid.UUID | datetime.timedelta):
            return str(value)
        if package in ("ipaddress", "pydantic", "pydantic_core"):
            return str(value)
        if package == "numpy" and hasattr(value, "tolist"):
            return value.tolist()
        remedy = (
            "Pass JSON values, or name the parameter in `ignore=` if no model can choose it"
            if self.exact
            else "Return text, JSON values, dataclasses or pydantic models"
        )
        raise InvalidType(f"parchin cannot see what a {type(value).__name__} holds. {remedy}")


def _is_model(value: object) -> bool:
    return hasattr(type(value), "__pydantic_fields__") and hasattr(value, "model_copy")


def _graft(original: Any, before: Any, after: Any) -> Any:
    if before == after:
        return original
    if isinstance(original, bytes | bytearray) and isinstance(after, str):
        return after.encode()
    if isinstance(original, LISTS) and isinstance(after, list):
        items = [_graft(*each) for each in zip(original, before, after, strict=False)]
        items += after[len(items) :]
        if hasattr(original, "_make") and len(items) == len(before):
            return original._make(items)
        return tuple(items) if isinstance(original, tuple) else items
    members = _Reader(exact=False).members(original)
    if members is None or not isinstance(before, dict) or not isinstance(after, dict):
        return after
    changed = {}
    for key, new in after.items():
        name, member = members.get(key, (key, None))
        changed[name] = _graft(member, before[key], new) if key in members else new
    if isinstance(original, Mapping) or after.keys() != members.keys():
        return changed
    if _is_model(original):
        return original.model_copy(update=changed)
    record = copy.copy(original)
    for name, member in changed.items():
        object.__setattr__(record, name, member)
    return record
