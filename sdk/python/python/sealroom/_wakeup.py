"""Waking an event loop or a thread when a call has an event.

One daemon thread does it for all loops, since Rust's threads may run no Python code.
"""

import functools
import itertools
import os
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import TYPE_CHECKING

from ._native import Call, Notifier

if TYPE_CHECKING:
    from asyncio import AbstractEventLoop

POLL_SECONDS = 0.005

_wait_ids = itertools.count()
_waiting: dict[int, Callable[[], object]] = {}
# Keyed by process, since a fork has none of its parent's threads, and may find a lock taken.
_starting: dict[int, threading.Lock] = {}


def _dispatch(notifier: Notifier, starter: int) -> None:
    if threading.get_native_id() == starter:
        return
    while (wait_id := notifier.wait()) is not None:
        # The wait may be over, or its loop closed. Other loops still need this thread.
        with suppress(Exception):
            _waiting.pop(wait_id)()


@functools.lru_cache(maxsize=1)
def _notifier_of(process: int) -> Notifier | None:
    """None under gevent, whose threads are greenlets: one that waits in Rust would stop all."""
    notifier = Notifier()
    starter = threading.get_native_id()
    thread = threading.Thread(
        target=_dispatch, args=(notifier, starter), name="sealroom", daemon=True
    )
    thread.start()
    return None if thread.native_id == starter else notifier


def _notifier() -> Notifier | None:
    process = os.getpid()
    try:
        with _starting.setdefault(process, threading.Lock()):
            return _notifier_of(process)
    except RuntimeError:
        # Python 3.12 starts no thread for a handler of `atexit`.
        return None


@contextmanager
def _notified(notifier: Notifier, call: Call, wake: Callable[[], object]) -> Iterator[None]:
    with ExitStack() as undo:
        wait_id = next(_wait_ids)
        _waiting[wait_id] = wake
        undo.callback(_waiting.pop, wait_id, None)
        undo.callback(call.on_event(notifier, wait_id).cancel)
        yield


def sleep_until_event(call: Call) -> None:
    """Returns once `call` has an event, or sooner. It waits in Python, where gevent can switch."""
    if notifier := _notifier():
        woken = threading.Event()
        with _notified(notifier, call, woken.set):
            woken.wait()
    else:
        time.sleep(POLL_SECONDS)


@contextmanager
def wake_on_event(
    call: Call, loop: "AbstractEventLoop", wake: Callable[[], object]
) -> Iterator[None]:
    """Within the block, `loop` runs `wake` once `call` has an event, or sooner."""
    with ExitStack() as undo:
        if notifier := _notifier():
            wake_loop = functools.partial(loop.call_soon_threadsafe, wake)
            undo.enter_context(_notified(notifier, call, wake_loop))
        else:
            undo.callback(loop.call_later(POLL_SECONDS, wake).cancel)
        yield
