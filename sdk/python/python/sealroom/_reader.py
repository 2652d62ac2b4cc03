"""Reading a command's events, whether or not anyone waits for it."""

import atexit
import logging
from typing import Any

from ._native import Call
from ._output import OnText, Output
from ._waiting import Event, ThreadLock, Waiter
from .errors import SandboxException, _Refusal

# After this many events in a row, other tasks and `wait` get a turn.
BATCH = 64

_reading: set["Reader"] = set()


@atexit.register
def _settle_all() -> None:
    for reader in _reading.copy():
        reader._settle()


class Reader:
    """`wait` reads in its caller's thread or task. At other times, after `start`, another does."""

    def __init__(
        self, waiter: Waiter, call: Call, on_stdout: OnText, on_stderr: OnText, background: bool
    ) -> None:
        self.stdout = Output(waiter, on_stdout, drops_oldest=background)
        self.stderr = Output(waiter, on_stderr, drops_oldest=background)
        self._waiter = waiter
        self._call = call
        self._turn = waiter.lock()
        self._is_stopped = False
        self._exit: dict[str, Any] | None = None
        self._failure: BaseException | None = None
        self._callback_failure: BaseException | None = None

    def start(self) -> None:
        self._waiter.start(self._read_meanwhile)

    def _settle(self) -> None:
        """Python aborts if it exits while a callback in a daemon thread prints."""
        self._is_stopped = True
        if isinstance(self._turn, ThreadLock):
            self._turn.await_release(1)

    def stop(self) -> None:
        self._is_stopped = True
        self._call.cancel()

    async def wait(self, on_stdout: OnText, on_stderr: OnText) -> dict[str, Any]:
        async with self._turn:
            raised, self._callback_failure = self._callback_failure, None
            if raised:
                raise raised
            await self.stdout.listen(on_stdout)
            await self.stderr.listen(on_stderr)
            while self._exit is None:
                if self._failure:
                    raise self._failure
                try:
                    event = await self._waiter.next(self._call)
                except SandboxException as failure:
                    self._failure = failure
                    raise
                await self._take(event)
            return self._exit

    async def _read_meanwhile(self) -> None:
        _reading.add(self)
        try:
            while self._is_open():
                await self._waiter.pause_for(self._call)
                async with self._turn:
                    for _ in range(BATCH):
                        if not await self._read_one():
                            break
        finally:
            _reading.discard(self)

    def _is_open(self) -> bool:
        return self._exit is None and self._failure is None and not self._is_stopped

    async def _read_one(self) -> bool:
        try:
            event = self._call.poll() if self._is_open() else None
        except SandboxException as failure:
            self._failure = failure.explained() if isinstance(failure, _Refusal) else failure
            return False
        try:
            if event:
                await self._take(event)
        except Exception as failure:
            # The command must not stall on a faulty callback, and `wait` may never be called.
            if self._callback_failure is None:
                self._callback_failure = failure
                logging.getLogger("sealroom").exception("a command's callback failed")
        return event is not None

    async def _take(self, event: Event) -> None:
        name, value = event
        if name == "end":
            self._exit = value
            await self.stdout.flush()
            await self.stderr.flush()
        else:
            await (self.stdout if name == "stdout" else self.stderr).add(value)
