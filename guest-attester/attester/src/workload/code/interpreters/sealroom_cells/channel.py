"""The socket to the attester, whose two directions `frames.rs` describes."""

from __future__ import annotations

import _thread
import os
import signal
import sys
from collections.abc import Iterator
from types import FrameType


class Channel:
    """A `with` block is a running cell, which is the only time that an interrupt counts."""

    def __init__(self) -> None:
        self.requests = open(os.dup(0), "rb")
        self.frames = open(os.dup(0), "wb")
        self.write_lock = _thread.allocate_lock()
        self.is_running = self.is_sending = self.is_interrupted = False
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        signal.signal(signal.SIGINT, self.interrupt)
        self.main_thread = _thread.get_ident()

    def fields(self) -> Iterator[tuple[bytes, str]]:
        while header := self.requests.readline():
            kind, length = header.split()
            yield kind, self.requests.read(int(length)).decode()

    def await_taking(self) -> tuple[dict[str, str], dict[str, str], str]:
        """The variables for good, those for the first cell alone, and that cell's code."""
        kept: dict[str, str] = {}
        once: dict[str, str] = {}
        for kind, text in self.fields():
            if kind == b"take":
                return kept, once, text
            name, _, value = text.partition("=")
            (kept if kind == b"keep" else once)[name] = value
        raise SystemExit

    def cells(self) -> Iterator[tuple[str, dict[str, str]]]:
        """Each cell's code, with the variables that are for it alone."""
        variables: dict[str, str] = {}
        for kind, text in self.fields():
            if kind == b"code":
                yield text, variables
                variables = {}
            else:
                name, _, value = text.partition("=")
                (os.environ if kind == b"keep" else variables)[name] = value

    def __enter__(self) -> None:
        self.is_running = True
        try:
            self.send((b"b", b""))
        except BaseException:
            self.is_running = False
            raise

    def __exit__(self, *_: object) -> None:
        self.is_running = False

    def interrupt(self, _signal: int, _frame: FrameType | None) -> None:
        self.is_interrupted = self.is_running and self.is_sending
        if self.is_running and not self.is_sending:
            raise KeyboardInterrupt

    def send(self, *frames: tuple[bytes, bytes]) -> None:
        """Sends them whole, after all that was printed before."""
        for stream in sys.stdout, sys.stderr:
            try:
                stream.flush()
            except (AttributeError, OSError, ValueError):
                pass  # The code closed or replaced it.
        if _thread.get_ident() != self.main_thread:
            return self.write(frames)
        self.is_sending = True
        self.write(frames)
        self.is_sending = False
        if self.is_interrupted:
            self.interrupt(signal.SIGINT, None)

    def write(self, frames: tuple[tuple[bytes, bytes], ...]) -> None:
        with self.write_lock:
            for kind, data in frames:
                self.frames.write(kind + len(data).to_bytes(4, "big") + data)
            self.frames.flush()
