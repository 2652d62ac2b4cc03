"""Each call is written once, as a coroutine. Its waiter makes it blocking or asynchronous."""

import functools
import inspect
import threading
from collections.abc import Awaitable, Callable, Coroutine
from contextlib import AbstractAsyncContextManager, suppress
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ._native import Call
from ._wakeup import sleep_until_event, wake_on_event
from .errors import TimeoutException, _Refusal

Inner = TypeVar("Inner")
Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")
Event = tuple[str, Any]


class ThreadLock:
    """A callback that holds it may take it again."""

    def __init__(self) -> None:
        self._lock = threading.RLock()

    async def __aenter__(self) -> None:
        self._lock.acquire()

    async def __aexit__(self, *_: object) -> None:
        self._lock.release()

    def await_release(self, timeout: float) -> None:
        if self._lock.acquire(timeout=timeout):
            self._lock.release()


class Waiter:
    """Blocks without the GIL, and so never suspends its coroutine."""

    async def wait(self, call: Call, timeout: float | None) -> Event | None:
        return call.wait(timeout)

    async def pause_for(self, call: Call) -> None:
        """Returns once `call` has an event, or sooner, and leaves the event there."""
        sleep_until_event(call)

    def lock(self) -> AbstractAsyncContextManager[None]:
        return ThreadLock()

    def start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        """Runs `work` beside the caller."""
        # Python 3.12 starts no thread for a handler of `atexit`.
        with suppress(RuntimeError):
            name = "sealroom-reader"
            threading.Thread(target=lambda: run(work()), name=name, daemon=True).start()

    async def call_back(self, callback: Callable[[Value], object], value: Value) -> None:
        if inspect.iscoroutine(outcome := callback(value)):
            outcome.close()
            raise TypeError("an async callback needs the Async classes")

    async def next(self, call: Call, timeout: float | None = None) -> Event:
        """Returns the next event. Abandoning the wait leaves the call running and loses nothing."""
        try:
            event = await self.wait(call, timeout)
        except _Refusal as refusal:
            raise refusal.explained() from None
        if event is None:
            raise TimeoutException(f"nothing came within {timeout} s")
        return event

    async def finish(
        self, call: Call, handle: Callable[[str, Any], Awaitable[None]] | None = None
    ) -> Any:
        """Returns the call's result. Abandoning the wait cancels the call."""
        try:
            while (event := await self.next(call))[0] != "end":
                if handle:
                    await handle(*event)
            return event[1]
        finally:
            call.cancel()


class LoopWaiter(Waiter):
    """Waits on the running asyncio loop, and ties up no thread of its own."""

    def __init__(self) -> None:
        # A loop does not keep its tasks alive.
        self._tasks: set[object] = set()

    async def wait(self, call: Call, timeout: float | None) -> Event | None:
        import asyncio

        # A flood of events must not starve other tasks.
        await asyncio.sleep(0)
        loop = asyncio.get_running_loop()
        deadline = None if timeout is None else loop.time() + timeout
        while (event := call.poll()) is None:
            try:
                async with asyncio.timeout_at(deadline):
                    await self.pause_for(call)
            except TimeoutError:
                return None
        return event

    async def pause_for(self, call: Call) -> None:
        import asyncio

        woken = asyncio.Event()
        with wake_on_event(call, asyncio.get_running_loop(), woken.set):
            await woken.wait()

    def lock(self) -> AbstractAsyncContextManager[None]:
        import asyncio

        return asyncio.Lock()

    def start(self, work: Callable[[], Coroutine[Any, Any, None]]) -> None:
        import asyncio

        task = asyncio.create_task(work())
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def call_back(self, callback: Callable[[Value], object], value: Value) -> None:
        if inspect.isawaitable(outcome := callback(value)):
            await outcome


BLOCKING = Waiter()
ON_LOOP = LoopWaiter()


def run(coroutine: Coroutine[Any, Any, Value]) -> Value:
    """Runs a coroutine whose waiter is `BLOCKING` to its end."""
    try:
        coroutine.send(None)
    except StopIteration as end:
        value: Value = end.value
        return value
    raise RuntimeError("a blocking call tried to wait for an event loop")


class Blocking(Generic[Inner]):
    """The blocking form of a class whose methods are coroutines."""

    def __init__(self, inner: Inner) -> None:
        self._inner = inner


def blocking(
    method: Callable[Concatenate[Inner, Arguments], Coroutine[Any, Any, Value]],
) -> Callable[Concatenate[Blocking[Inner], Arguments], Value]:
    @functools.wraps(method)
    def wrapper(
        self: Blocking[Inner], /, *args: Arguments.args, **kwargs: Arguments.kwargs
    ) -> Value:
        return run(method(self._inner, *args, **kwargs))

    return wrapper
