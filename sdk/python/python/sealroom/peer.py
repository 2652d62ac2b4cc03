"""Mutually attested connections between two programs in SEV-SNP VMs.

Inside a Sealroom sandbox the attester does this for you. No byte passes before both sides have
accepted, and they attest again every 5 minutes.
"""

import logging
import time
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self, Unpack

from . import _native
from ._launch import with_defaults
from ._records import as_bytes, load
from ._waiting import BLOCKING, ON_LOOP, Blocking, Waiter, blocking, run
from .errors import SandboxException, UnavailableException
from .verifying import File, GuestExpectations, _expected

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class SimulatedChip:
    """A simulated chip, whose reports prove nothing. Both sides need the same one."""

    keys: bytes = field(default_factory=_native.simulated_chip, repr=False)

    def running(self, measurement: str) -> "SimulatedGuest":
        """A guest that reports this launch digest: 96 hex digits."""
        return SimulatedGuest(self, measurement)


@dataclass(frozen=True)
class SimulatedGuest:
    """An endpoint's stand-in for hardware. It then accepts only peers on the same chip."""

    chip: SimulatedChip
    measurement: str


@dataclass(frozen=True)
class Peer:
    """The other side, as its evidence proved it."""

    sandbox_id: str
    did: str
    measurement: str
    product: str
    simulated: bool


class AsyncConnection:
    """Bytes to and from a peer. Data that stays unread for 5 minutes ends the connection."""

    def __init__(self, waiter: Waiter, stream: _native.Stream, peer: dict[str, Any]) -> None:
        self._waiter = waiter
        self._stream: _native.Stream | None = stream
        self._receiving: _native.Call | None = None
        self.peer = load(Peer, peer)

    def _open(self) -> _native.Stream:
        if self._stream is None:
            raise SandboxException("the connection is closed")
        return self._stream

    async def send(self, data: str | bytes) -> None:
        """Sends all of `data`."""
        await self._waiter.finish(self._open().send(as_bytes(data)))

    async def recv(self, timeout: float | None = None) -> bytes:
        """Receives up to 64 KiB, or b"" at the end. Truncation raises; a timeout loses no data."""
        call = self._receiving = self._receiving or self._open().receive()
        try:
            data: bytes = (await self._waiter.next(call, timeout))[1]
        except UnavailableException:
            self._receiving = None
            raise
        self._receiving = None
        return data

    async def shutdown(self) -> None:
        """Tells the peer that no more data follows. It can still send."""
        await self._waiter.finish(self._open().shutdown())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        # After an exception the peer must see a truncated stream, and not a clean end.
        try:
            with suppress(SandboxException):
                if error is None:
                    await self.shutdown()
        finally:
            self._stream = self._receiving = None


class AsyncListener:
    """A port at which peers are attested, many at a time."""

    def __init__(self, waiter: Waiter, call: _native.Call, port: int) -> None:
        self._waiter = waiter
        self._call = call
        self.port = port

    async def accept(self, timeout: float | None = None) -> AsyncConnection:
        """The next peer that was accepted. Refusals go to the logger `sealroom.peer`."""
        deadline = None if timeout is None else time.monotonic() + timeout
        while True:
            name, value = await self._waiter.next(
                self._call, deadline and max(deadline - time.monotonic(), 0)
            )
            if name == "accepted":
                return AsyncConnection(self._waiter, *value)
            _log.warning("no connection with a peer: %s", value)

    async def close(self) -> None:
        """Stops listening. Connections that were accepted stay open."""
        self._call.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()


class AsyncEndpoint:
    """`Endpoint` for asyncio."""

    def __init__(
        self,
        *,
        simulate: SimulatedGuest | None = None,
        show: Sequence[File] = (),
        **peers: Unpack[GuestExpectations],
    ) -> None:
        with_defaults(GuestExpectations.__annotations__, peers)
        self._waiter: Waiter = ON_LOOP
        self._native = _native.Endpoint(
            _expected({**peers, "certs": show}),
            (simulate.chip.keys, simulate.measurement) if simulate else None,
        )

    async def connect(self, host: str, port: int, sandbox_id: str | None = None) -> AsyncConnection:
        """A peer that is refused, or is not `sandbox_id`, raises `AttestationException`."""
        return AsyncConnection(
            self._waiter, *await self._waiter.finish(self._native.connect(host, port, sandbox_id))
        )

    async def listen(self, host: str, port: int = 0) -> AsyncListener:
        """Listens for peers. Port 0 picks a free port."""
        call = self._native.listen(host, port)
        return AsyncListener(self._waiter, call, (await self._waiter.next(call))[1])


class Connection(Blocking[AsyncConnection]):
    """Bytes to and from a peer. Data that stays unread for 5 minutes ends the connection."""

    def __init__(self, inner: AsyncConnection) -> None:
        super().__init__(inner)
        self.peer = inner.peer

    send = blocking(AsyncConnection.send)
    recv = blocking(AsyncConnection.recv)
    shutdown = blocking(AsyncConnection.shutdown)
    __exit__ = blocking(AsyncConnection.__aexit__)

    def __enter__(self) -> Self:
        return self


class Listener(Blocking[AsyncListener]):
    """A port at which peers are attested, many at a time."""

    def __init__(self, inner: AsyncListener) -> None:
        super().__init__(inner)
        self.port = inner.port

    def accept(self, timeout: float | None = None) -> Connection:
        """The next peer that was accepted. Refusals go to the logger `sealroom.peer`."""
        return Connection(run(self._inner.accept(timeout)))

    close = blocking(AsyncListener.close)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class Endpoint(Blocking[AsyncEndpoint]):
    """This side's keys, and what its peers must prove.

    Its reports come from the VM's security processor, unless it is given `simulate`. `show`
    has certificates and CRLs to send with them. Only a policy can demand a CRL of a peer.
    """

    def __init__(
        self,
        *,
        simulate: SimulatedGuest | None = None,
        show: Sequence[File] = (),
        **peers: Unpack[GuestExpectations],
    ) -> None:
        super().__init__(AsyncEndpoint(simulate=simulate, show=show, **peers))
        self._inner._waiter = BLOCKING

    def connect(self, host: str, port: int, sandbox_id: str | None = None) -> Connection:
        """A peer that is refused, or is not `sandbox_id`, raises `AttestationException`."""
        return Connection(run(self._inner.connect(host, port, sandbox_id)))

    def listen(self, host: str, port: int = 0) -> Listener:
        """Listens for peers. Port 0 picks a free port."""
        return Listener(run(self._inner.listen(host, port)))
