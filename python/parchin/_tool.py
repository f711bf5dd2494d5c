"""The decorator that puts a function behind the guard.

A call's arguments are named after the function's parameters, with its defaults filled in, so that
what is judged is what the function gets.
"""

import functools
import inspect
from collections.abc import Callable, Iterable
from inspect import Parameter
from typing import TYPE_CHECKING, Any, TypeVar, cast

from . import _checks, _native, _values
from ._permit import abandon, deliver, fail
from ._proposal import PROPOSED
from ._waiting import admit_async, after_answer, off_loop
from .errors import ApprovalPending, Error, InvalidType, InvalidValue

if TYPE_CHECKING:
    from ._session import Session

F = TypeVar("F", bound=Callable[..., Any])

_UNSEEN = object()
"""Stands for a default such as a sentinel or a client: the author's choice, which no rule reads."""


def guarded(
    function: F,
    native: _native.Guard,
    current: Callable[[], "Session"],
    name: str | None,
    ignore: Iterable[str],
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
    bind = _binder(function, _checks.names(ignore, "ignore"))
    # Frameworks offer a function to the model under its own name.
    native.note_guarded({tool: tool, getattr(function, "__name__", tool): tool})

    @functools.wraps(function)
    def call(*args: Any, **kwargs: Any) -> Any:
        session, given = current(), bind(*args, **kwargs)
        try:
            permit = session._native.admit(session._id, tool, given, session._turn, PROPOSED.get())
        except ApprovalPending as pending:
            again = functools.partial(session._admit, tool, given)
            permit = after_answer(session._native, pending, session.guard._wait, again)
        try:
            result = function(*args, **kwargs)
        except BaseException as error:
            fail(permit, error)
            raise
        return deliver(permit, result)

    @functools.wraps(function)
    async def call_async(*args: Any, **kwargs: Any) -> Any:
        session, given = current(), bind(*args, **kwargs)
        admit = functools.partial(session._admit, tool, given)
        permit = await admit_async(session._native, session.guard._wait, admit)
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


def _binder(function: Callable[..., Any], ignore: list[str]) -> Callable[..., dict[str, Any]]:
    """A function with the same parameters, which returns its arguments by name.

    It is compiled, as `dataclasses` compiles an `__init__`, so that the interpreter's own rules do
    the binding. `Signature.bind` takes longer than all else that Python adds to a call.
    """
    try:
        every = inspect.signature(function).parameters
    except (TypeError, ValueError):
        raise InvalidType("this tool's parameters have no names; wrap it in a def") from None
    if unknown := [name for name in ignore if name not in every]:
        raise InvalidValue(f"`ignore` names `{unknown[0]}`, which is not a parameter")
    ignored = {*ignore, *(name for name in list(every)[:1] if name in ("self", "cls"))}
    judged = [it for it in every.values() if it.name not in ignored]
    named = ", ".join(f"{it.name!r}: {it.name}" for it in judged if it.kind != it.VAR_KEYWORD)
    rest = next((it.name for it in judged if it.kind == it.VAR_KEYWORD), "{}")
    optional = [it for it in every.values() if it.default is not it.empty]
    defaults = [(it, it.default if _is_plain(it.default) else _UNSEEN) for it in optional]
    is_simple = rest == "{}" and all(value is not _UNSEEN for _, value in defaults)
    header = inspect.Signature([Parameter(it.name, it.kind) for it in every.values()])
    body = f"{{{named}}}" if is_simple else f"__merged({{{named}}}, {rest})"

    scope: dict[str, Any] = {"__merged": _merged}
    exec(f"def bind{header}: return {body}", scope)  # `Parameter` takes only identifiers.
    bind = scope["bind"]
    bind.__qualname__ = getattr(function, "__qualname__", "tool")
    bind.__defaults__ = tuple(v for it, v in defaults if it.kind != it.KEYWORD_ONLY)
    bind.__kwdefaults__ = {it.name: v for it, v in defaults if it.kind == it.KEYWORD_ONLY}
    return cast(Callable[..., dict[str, Any]], bind)


def _merged(named: dict[str, Any], rest: dict[str, Any]) -> dict[str, Any]:
    if twice := named.keys() & rest.keys():
        raise InvalidType(f"multiple values for argument {min(twice)!r}")
    return {name: value for name, value in named.items() if value is not _UNSEEN} | rest


def _is_plain(value: object) -> bool:
    try:
        _values.dump_arguments(value)
    except Error:
        return False
    return True
