"""Waking an event loop when a call has an event.

One daemon thread does it for all loops, since Rust's threads may run no Python code.
"""

import functools
import itertools
import os
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from ._native import Bell, Call

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

POLL_SECONDS = 0.005

_tickets = itertools.count()
_waiting: dict[int, Callable[[], object]] = {}
# By process, since a fork has none of its parent's threads, and may find a lock taken.
_starting: dict[int, threading.Lock] = {}


def _answer(bell: Bell, starter: int) -> None:
    if threading.get_native_id() == starter:
        return
    while (ticket := bell.wait()) is not None:
        # The wait may be over, or its loop closed. Other loops still need this thread.
        with suppress(Exception):
            _waiting.pop(ticket)()


@functools.lru_cache(maxsize=1)
def _bell_of(process: int) -> Bell | None:
    """None under gevent, whose threads are greenlets: one that waits in Rust would stop all."""
    bell = Bell()
    starter = threading.get_native_id()
    thread = threading.Thread(target=_answer, args=(bell, starter), name="sealroom", daemon=True)
    thread.start()
    return None if thread.native_id == starter else bell


def _bell() -> Bell | None:
    process = os.getpid()
    try:
        with _starting.setdefault(process, threading.Lock()):
            return _bell_of(process)
    except RuntimeError:
        # Python 3.12 starts no thread for a handler of `atexit`.
        return None


@contextmanager
def alarm(call: Call, loop: "AbstractEventLoop", wake: Callable[[], object]) -> Iterator[None]:
    """Within the block, `loop` runs `wake` once `call` has an event, or sooner."""
    with ExitStack() as undo:
        if bell := _bell():
            ticket = next(_tickets)
            _waiting[ticket] = functools.partial(loop.call_soon_threadsafe, wake)
            undo.callback(_waiting.pop, ticket, None)
            undo.callback(call.on_event(bell, ticket).cancel)
        else:
            undo.callback(loop.call_later(POLL_SECONDS, wake).cancel)
        yield
