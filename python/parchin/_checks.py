"""Checks on arguments, so that a mistake is named here and not in the compiled module."""

import os
import re
from collections.abc import Iterable, Mapping
from typing import Any, TypeVar

from .errors import InvalidType, InvalidValue

T = TypeVar("T")
StrPath = str | os.PathLike[str]

SURROGATE = re.compile("[\ud800-\udfff]")
"""Python's strings can hold half a character, which UTF-8 cannot."""


def instance(value: object, kind: type[T], what: str) -> T:
    if not isinstance(value, kind):
        raise InvalidType(f"`{what}` must be {kind.__name__}, not {type(value).__name__}")
    return value


def text(value: object, what: str) -> str:
    """Prose. Half a character is replaced by a whole one, so that positions stay."""
    return SURROGATE.sub("\ufffd", instance(value, str, what))


def name(value: object, what: str) -> str:
    """An identifier, which must reach the store exactly as it is."""
    given = instance(value, str, what)
    if not given or "\0" in given or SURROGATE.search(given):
        raise InvalidValue(f"`{what}` must be text that is not empty, with no NUL or surrogate")
    return given


def optional_name(value: object, what: str) -> str | None:
    return None if value is None else name(value, what)


def names(values: object, what: str) -> list[str]:
    if isinstance(values, str) or not isinstance(values, Iterable):
        raise InvalidType(f"`{what}` must be a list of strings, not {type(values).__name__}")
    return [name(value, what) for value in values]


def mapping(value: object, what: str) -> Mapping[str, Any]:
    if not isinstance(value, Mapping):
        raise InvalidType(f"`{what}` must be a mapping, not {type(value).__name__}")
    return value


def path(value: object, what: str) -> str:
    return name(os.fspath(value) if isinstance(value, os.PathLike) else value, what)


def count(value: object, what: str) -> int:
    number = instance(value, int, what)
    if isinstance(number, bool) or not 0 <= number < 2**32:
        raise InvalidValue(f"`{what}` must be a whole number from 0 to {2**32 - 1}")
    return number


def seconds(value: object, what: str) -> float:
    if isinstance(value, bool) or not isinstance(value, int | float):
        raise InvalidType(f"`{what}` must be a number of seconds, not {type(value).__name__}")
    if not value >= 0:
        raise InvalidValue(f"`{what}` must be 0 or more seconds")
    return min(value, 1e9)


def function(value: object, what: str) -> None:
    if not callable(value):
        raise InvalidType(f"`{what}` must be a function, not {type(value).__name__}")
