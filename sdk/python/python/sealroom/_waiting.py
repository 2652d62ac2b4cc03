"""Each call is written once, as a coroutine. Its waiter makes it blocking or asynchronous."""

import functools
import inspect
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any, Concatenate, Generic, ParamSpec, TypeVar

from ._native import Call
from ._wakeup import wake_on_event
from .errors import TimeoutException, _Refusal

Inner = TypeVar("Inner")
Value = TypeVar("Value")
Arguments = ParamSpec("Arguments")
Event = tuple[str, Any]


class Waiter:
    """Blocks without the GIL, and so never suspends its coroutine."""

    async def wait(self, call: Call, timeout: float | None) -> Event | None:
        return call.wait(timeout)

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

    async def wait(self, call: Call, timeout: float | None) -> Event | None:
        import asyncio

        # A flood of events must not starve other tasks.
        await asyncio.sleep(0)
        loop = asyncio.get_running_loop()
        deadline = None if timeout is None else loop.time() + timeout
        while (event := call.poll()) is None:
            woken = asyncio.Event()
            try:
                with wake_on_event(call, loop, woken.set):
                    async with asyncio.timeout_at(deadline):
                        await woken.wait()
            except TimeoutError:
                return None
        return event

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
