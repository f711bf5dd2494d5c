"""Waiting: for a person, and for work that must not hold up an event loop."""

import contextvars
import logging
import time
from collections.abc import Callable, Iterator
from typing import TypeVar

from . import _native
from ._permit import Admit, unused
from .errors import ApprovalPending

T = TypeVar("T")
POLL_SECONDS = 0.1

log = logging.getLogger("parchin")


def after_answer(
    guard: _native.Guard, pending: ApprovalPending, seconds: float, admit: Admit
) -> _native.Permit:
    """Sends the call again once a person has answered, if they do so in time."""
    for pause in _pauses(pending, seconds):
        time.sleep(pause)
        if not guard.is_pending(pending.call):
            return admit()
    raise pending


async def admit_async(guard: _native.Guard, seconds: float, admit: Admit) -> _native.Permit:
    import asyncio

    try:
        return await off_loop(admit, unused)
    except ApprovalPending as pending:
        call = pending.call
        for pause in _pauses(pending, seconds):
            await asyncio.sleep(pause)
            if not await off_loop(lambda: guard.is_pending(call)):
                break
        else:
            raise
    return await off_loop(admit, unused)


def _pauses(pending: ApprovalPending, seconds: float) -> Iterator[float]:
    deadline = time.monotonic() + seconds
    if seconds:
        log.warning("A call waits for you: `parchin approvals`, `parchin approve %s`", pending.call)
    while (left := deadline - time.monotonic()) > 0:
        yield min(left, POLL_SECONDS)


async def off_loop(work: Callable[[], T], discard: Callable[[T], None] | None = None) -> T:
    """Runs `work` in a thread, since it may wait for a disk or scan megabytes.

    It runs to its end even if the task is cancelled, and its result then goes to `discard`.
    """
    import asyncio  # A program with no event loop need not load it.

    try:
        loop = asyncio.get_running_loop()
    except RuntimeError:  # Another kind of loop, such as Trio's.
        return work()
    future = loop.run_in_executor(None, contextvars.copy_context().run, work)

    def clean_up(done: "asyncio.Future[T]") -> None:
        if not done.cancelled() and done.exception() is None and discard:
            discard(done.result())

    try:
        return await asyncio.shield(future)
    except asyncio.CancelledError:
        future.add_done_callback(clean_up)
        raise
