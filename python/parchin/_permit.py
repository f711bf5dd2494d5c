"""The right to run one call, and how each way of ending it reaches the log."""

import json
from collections.abc import Callable
from types import TracebackType
from typing import Any, Self

from . import _native, _records, _values
from ._records import Screened
from .errors import Error, ToolFailed


class Permit:
    """The right to run one call. Give its result to `finish`, and the model what that returns.

    As a context manager it records a call that ends with no result.
    """

    __slots__ = ("_native",)

    def __init__(self, native: _native.Permit) -> None:
        self._native = native

    @property
    def call(self) -> str:
        """The call's id."""
        return self._native.call()

    @property
    def args(self) -> dict[str, Any]:
        """The arguments as they were judged, as JSON values."""
        args: dict[str, Any] = json.loads(self._native.args())
        return args

    def finish(self, result: object, *, failed: bool = False) -> Screened:
        """Screens the result, or with `failed` the error's text, charges it and cuts it to fit."""
        return _records.screened(result, self._native.finish(result, bool(failed), False))

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        if error is None:
            self._native.close("unknown", "the permit was given no result")
        else:
            abandon(self._native, error)

    def __repr__(self) -> str:
        return f"<parchin.Permit {self.call}>"


def deliver(permit: _native.Permit, result: Any) -> Any:
    """The result as the model may see it."""
    try:
        changed = permit.finish(result, False, False)[0]
    except (TypeError, ValueError):
        permit.close("succeeded", "its result could not be screened")
        raise
    return result if changed is None else _values.restore(result, changed)


def fail(permit: _native.Permit, error: BaseException) -> None:
    """Ends a call that raised. Agent loops show an error's text to the model, so it is screened,
    and if that changes it, `ToolFailed` is raised in the error's place."""
    if isinstance(error, Error) or not isinstance(error, Exception):
        abandon(permit, error)
    elif (changed := permit.finish(str(error), True, False)[0]) is not None:
        raise ToolFailed(f"{type(error).__name__}: {json.loads(changed)}") from None


def abandon(permit: _native.Permit, error: BaseException) -> None:
    outcome = "failed" if isinstance(error, Exception) else "interrupted"
    permit.close(outcome, f"it ended with {type(error).__name__}")


def unused(permit: _native.Permit) -> None:
    permit.close("interrupted", "the caller gave up before it ran")


Admit = Callable[[], _native.Permit]
