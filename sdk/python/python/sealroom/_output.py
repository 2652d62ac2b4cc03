"""Gathering what a sandbox prints. The workload chooses how much, so it is bounded."""

import codecs
from collections.abc import Callable

from ._waiting import Waiter
from .errors import SandboxException

MAX_BYTES = 256 << 20
MAX_LINES = 100_000

OnText = Callable[[str], object] | None


class Output:
    """Past `MAX_BYTES` it raises, or with `drops_oldest` forgets the oldest bytes."""

    def __init__(
        self, waiter: Waiter, callback: OnText, keeps: bool = True, drops_oldest: bool = False
    ) -> None:
        self.callback = callback
        self.kept = bytearray()
        self.dropped_bytes = 0
        self._drops_oldest = drops_oldest
        self._waiter = waiter
        self._keeps = keeps
        # A character may be split between two pieces.
        self._decoder = codecs.getincrementaldecoder("utf-8")("replace")

    async def add(self, piece: bytes) -> None:
        if self._keeps:
            excess = len(self.kept) + len(piece) - MAX_BYTES
            if excess > 0 and not self._drops_oldest:
                raise SandboxException(
                    f"the output is larger than {MAX_BYTES} bytes; use a file and files.download"
                )
            self.kept += piece
            if excess > 0:
                del self.kept[:excess]
                self.dropped_bytes += excess
        await self._tell(piece)

    async def listen(self, callback: OnText) -> None:
        """Sets the callback, if one is given. The first one also gets what came before it."""
        missed = b"" if self.callback or not callback else self.kept
        self.callback = callback or self.callback
        await self._tell(missed)

    async def _tell(self, piece: bytes | bytearray) -> None:
        if self.callback and (text := self._decoder.decode(piece)):
            await self._waiter.call_back(self.callback, text)

    async def flush(self) -> None:
        if self.callback and (text := self._decoder.decode(b"", final=True)):
            await self._waiter.call_back(self.callback, text)

    async def end(self) -> str:
        await self.flush()
        return self.kept.decode(errors="replace")


def lines(text: str) -> list[str]:
    """Splits into at most `MAX_LINES` lines and a remainder, since each line costs memory."""
    *ended, rest = text.split("\n", MAX_LINES)
    return [line + "\n" for line in ended] + [rest] * bool(rest)
