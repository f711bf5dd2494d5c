"""The decorator that puts a function behind the guard.

A call's arguments are named after the function's parameters, with its defaults filled in, so that
what is judged is what the function gets.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from inspect import Parameter
from typing import TYPE_CHECKING, Any, TypeVar, cast

from . import _checks, _values
from ._permit import abandon, deliver, fail
from ._waiting import admit_async, after_answer, off_loop
from .errors import ApprovalPending, Error, InvalidType, InvalidValue

if TYPE_CHECKING:
    from ._session import Session

F = TypeVar("F", bound=Callable[..., Any])


def guarded(
    function: F, current: Callable[[], "Session"], name: str | None, ignore: Iterable[str]
) -> F:
    _checks.function(function, "function")
    if isinstance(function, type | staticmethod) or _is(function, _is_generator):
        raise InvalidType(
            "only a function that returns its whole result can be guarded. Put the decorator "
            "directly on the function, and collect a generator's items in a list"
        )
    if name is None and not hasattr(function, "__name__"):
        raise InvalidValue("this tool has no name of its own; give it one with `name=`")
    tool = _checks.name(function.__name__ if name is None else name, "name")
    bind = _Parameters(function, _checks.names(ignore, "ignore")).bind

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        session, given = current(), bind(args, kwargs)
        guard = session._native
        try:
            permit = guard.admit(session._id, tool, given, session._turn)
        except ApprovalPending as pending:
            again = functools.partial(guard.admit, session._id, tool, given, session._turn)
            permit = after_answer(guard, pending, session.guard._wait, again)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            fail(permit, error)
            raise
        return deliver(permit, result)

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        session, given = current(), bind(args, kwargs)
        guard = session._native
        admit = functools.partial(guard.admit, session._id, tool, given, session._turn)
        permit = await admit_async(guard, session.guard._wait, admit)
        try:
            result = await function(*args, **kwargs)
        except Exception as error:
            await off_loop(functools.partial(fail, permit, error))
            raise
        except BaseException as error:
            abandon(permit, error)
            raise
        return await off_loop(functools.partial(deliver, permit, result))

    return cast(F, call_async if is_async(function) else call)


def is_async(function: object) -> bool:
    return _is(function, inspect.iscoroutinefunction)


def _is(function: object, test: Callable[[object], bool]) -> bool:
    return test(function) or test(type(function).__call__)


def _is_generator(function: object) -> bool:
    return inspect.isgeneratorfunction(function) or inspect.isasyncgenfunction(function)


class _Parameters:
    def __init__(self, function: Callable[..., Any], ignore: list[str]) -> None:
        try:
            self.signature = inspect.signature(function)
        except (TypeError, ValueError):
            raise InvalidType("this tool's parameters have no names; wrap it in a def") from None
        every = self.signature.parameters
        if unknown := [name for name in ignore if name not in every]:
            raise InvalidValue(f"`ignore` names `{unknown[0]}`, which is not a parameter")
        self.ignored = {*ignore, *(name for name in list(every)[:1] if name in ("self", "cls"))}
        self.defaults = {name: it.default for name, it in every.items() if _has_plain_default(it)}
        self.positional = [it.name for it in every.values() if it.kind < Parameter.VAR_POSITIONAL]
        is_simple = all(
            it.kind in (Parameter.POSITIONAL_OR_KEYWORD, Parameter.KEYWORD_ONLY)
            for it in every.values()
        )
        self.names = set(every) if is_simple else None

    def bind(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        # `Signature.bind` costs several microseconds, so it is kept for the unusual cases.
        given = dict(zip(self.positional, args, strict=False), **kwargs)
        is_plain = len(given) == len(args) + len(kwargs)
        if self.defaults:
            given = self.defaults | given
        if not is_plain or given.keys() != self.names:
            return self.bind_any(args, kwargs)
        for name in self.ignored:
            del given[name]
        return given

    def bind_any(self, args: tuple[Any, ...], kwargs: dict[str, Any]) -> dict[str, Any]:
        try:
            bound = self.defaults | self.signature.bind(*args, **kwargs).arguments
        except TypeError as error:
            raise InvalidType(str(error)) from None
        given, rest = {}, {}
        for name, value in bound.items():
            if name in self.ignored:
                continue
            if self.signature.parameters[name].kind is Parameter.VAR_KEYWORD:
                rest = value
            else:
                given[name] = value
        if twice := given.keys() & rest.keys():
            raise InvalidType(f"multiple values for argument {min(twice)!r}")
        return given | rest


def _has_plain_default(parameter: Parameter) -> bool:
    """A default such as a sentinel or a client is the author's choice, and no rule reads it."""
    if parameter.default is Parameter.empty:
        return False
    try:
        _values.dump_arguments(parameter.default)
    except Error:
        return False
    return True
