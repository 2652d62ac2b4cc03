"""Commands in a sandbox."""

import builtins
import weakref
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack, overload

from . import _native
from ._launch import with_defaults
from ._output import OnText
from ._reader import Reader
from ._records import as_bytes
from ._waiting import Blocking, Waiter, blocking, run
from .errors import NotFoundException, SandboxException, TimeoutException

SIGKILL = 9
Line = str | Sequence[str]


class RunOptions(TypedDict, total=False):
    """How to run a command."""

    envs: Mapping[str, str] | None
    cwd: str | None
    user: str | None
    """A name or an ID, such as "root", with an optional ":GROUP"."""
    timeout: float | None
    """Seconds until the command is killed, or 0 for no limit. Default: 60, in the background 0."""
    stdin: str | bytes | bool | None
    """The command's whole input. In the background, True keeps it open for `send_stdin`."""
    on_stdout: OnText
    on_stderr: OnText
    check: bool
    """With False, a failure or a timeout returns a result instead of raising."""
    manifest: str | None
    """Restricts the command to one of the workload's command manifests."""
    terminal: tuple[int, int] | None
    """Rows and columns of a terminal, on which both outputs arrive as stdout."""


@dataclass(frozen=True)
class CommandResult:
    """How a command ended. Bytes that are not UTF-8 are replaced."""

    stdout: str
    stderr: str
    exit_code: int
    timed_out: bool = False
    out_of_memory: bool = False
    dropped_bytes: int = 0
    """The oldest output of a background command, beyond the last 256 MiB of each stream."""


class CommandExitException(SandboxException):
    """A command exited with a code other than 0."""

    def __init__(self, result: CommandResult) -> None:
        super().__init__(result)
        self.result = result
        self.stdout = result.stdout
        self.stderr = result.stderr
        self.exit_code = result.exit_code

    def __str__(self) -> str:
        cause = ", out of memory" if self.result.out_of_memory else ""
        return f"exit code {self.exit_code}{cause}; its stderr ends {self.stderr[-500:]!r}"


class CommandTimeoutException(CommandExitException, TimeoutException):
    """A command was killed at its timeout."""

    def __str__(self) -> str:
        return "the command was killed at its timeout; pass a longer one, or timeout=0"


@dataclass(frozen=True)
class ProcessInfo:
    """A running command, or a background command that ended recently."""

    pid: int
    """The command's number in the sandbox. It is not a Linux process ID."""
    cmd: str
    background: bool
    exit_code: int | None


class AsyncCommandHandle:
    """A running command. A task reads its output, and runs its callbacks, until `wait` does."""

    pid: int
    missed_bytes: int
    """How many bytes of output had already been dropped when this handle connected."""

    def __init__(
        self,
        commands: "AsyncCommands",
        call: _native.Call,
        on_stdout: OnText,
        on_stderr: OnText,
        check: bool,
        background: bool,
    ) -> None:
        self._commands = commands
        self._waiter = commands._waiter
        self._call = call
        self._check = check
        self._reader = Reader(self._waiter, call, on_stdout, on_stderr, background)
        self._result: CommandResult | None = None

    async def _start(self) -> None:
        self.pid, self.missed_bytes = (await self._waiter.next(self._call))[1]

    def _read_meanwhile(self) -> None:
        reader = self._reader
        if not reader.stdout.callback and not reader.stderr.callback:
            # Without this handle, nobody could get the output.
            weakref.finalize(self, reader.stop).atexit = False  # type: ignore[misc]
        reader.start()

    async def wait(self, on_stdout: OnText = None, on_stderr: OnText = None) -> CommandResult:
        """Reads the output until the command ends. An interrupted wait can be resumed."""
        exit = await self._reader.wait(on_stdout, on_stderr)
        stdout, stderr = self._reader.stdout, self._reader.stderr
        self._result = self._result or CommandResult(
            await stdout.end(),
            await stderr.end(),
            exit["code"],
            exit["timed_out"],
            exit["out_of_memory"],
            stdout.dropped_bytes + stderr.dropped_bytes,
        )
        if self._check and self._result.exit_code != 0:
            raise (CommandTimeoutException if self._result.timed_out else CommandExitException)(
                self._result
            )
        return self._result

    async def disconnect(self) -> None:
        """Leaves the command running. `commands.connect` gets its latest 128 KiB of output."""
        self._reader.stop()

    async def kill(self) -> bool:
        """Kills the command and every process that it started. False if it does not exist."""
        return await self._commands.kill(self.pid)

    async def send_stdin(self, data: str | bytes) -> None:
        """Writes to the command's input, and waits while that is full."""
        await self._commands.send_stdin(self.pid, data)

    async def close_stdin(self) -> None:
        """Closes the command's input."""
        await self._commands.close_stdin(self.pid)

    async def resize(self, rows: int, columns: int) -> None:
        """Changes the size of its terminal."""
        await self._waiter.finish(self._commands._guest.resize(self.pid, rows, columns))


class AsyncCommands:
    """`sandbox.commands`."""

    def __init__(self, waiter: Waiter, guest: _native.Sandbox, envs: Mapping[str, str]) -> None:
        self._waiter = waiter
        self._guest = guest
        self._envs = dict(envs)

    @overload
    async def run(
        self, cmd: Line, background: Literal[False] = False, **options: Unpack[RunOptions]
    ) -> CommandResult: ...
    @overload
    async def run(
        self, cmd: Line, background: Literal[True], **options: Unpack[RunOptions]
    ) -> AsyncCommandHandle: ...
    async def run(
        self, cmd: Line, background: bool = False, **options: Unpack[RunOptions]
    ) -> CommandResult | AsyncCommandHandle:
        """Runs a script with bash, or a list of arguments with no shell. Cancelling kills it."""
        return await self._run(cmd, background, options)

    async def _run(
        self, cmd: Line, background: bool, options: RunOptions
    ) -> CommandResult | AsyncCommandHandle:
        defaults: dict[str, Any] = dict.fromkeys(RunOptions.__annotations__)
        defaults |= {
            "envs": {},
            "timeout": None if background else 60,
            "stdin": False,
            "check": True,
        }
        settings = with_defaults(defaults, options)
        settings.envs = {**self._envs, **settings.envs}
        settings.timeout = settings.timeout or None
        if settings.stdin is not False and (settings.stdin is True) != background:
            raise TypeError(
                "stdin is data for a command that is waited for, or True in the background"
            )
        stdin = as_bytes(b"" if isinstance(settings.stdin, bool) else settings.stdin)
        call = self._guest.run(cmd, settings, None if background else stdin, background)
        handle = AsyncCommandHandle(
            self, call, settings.on_stdout, settings.on_stderr, settings.check, background
        )
        try:
            await handle._start()
            if not background:
                return await handle.wait()
            if not settings.stdin and not settings.terminal:
                # It may have ended already. Any other fault shows when it is waited for.
                with suppress(SandboxException):
                    await handle.close_stdin()
        except BaseException:
            call.cancel()
            raise
        handle._read_meanwhile()
        return handle

    async def connect(
        self, pid: int, on_stdout: OnText = None, on_stderr: OnText = None, check: bool = True
    ) -> AsyncCommandHandle:
        """Attaches to a background command, replacing any earlier reader."""
        call = self._guest.attach(pid, 0)
        handle = AsyncCommandHandle(self, call, on_stdout, on_stderr, check, background=True)
        await handle._start()
        handle._read_meanwhile()
        return handle

    async def list(self) -> builtins.list[ProcessInfo]:
        """The commands that run, and the latest 16 background ones that have ended."""
        return [
            ProcessInfo(
                it["id"], it["command"], it["background"], it["exit"] and it["exit"]["code"]
            )
            for it in await self._waiter.finish(self._guest.commands())
        ]

    async def kill(self, pid: int, signal: int = SIGKILL) -> bool:
        """Sends a signal by Linux's number. False if there is no such command."""
        try:
            await self._waiter.finish(self._guest.signal(pid, signal))
        except NotFoundException:
            return False
        return True

    async def send_stdin(self, pid: int, data: str | bytes) -> None:
        """Writes to a command's input, and waits while that is full."""
        await self._waiter.finish(self._guest.send_input(pid, as_bytes(data)))

    async def close_stdin(self, pid: int) -> None:
        """Ends the command's input."""
        await self._waiter.finish(self._guest.close_input(pid))


class CommandHandle(Blocking[AsyncCommandHandle]):
    """A running command. A thread reads its output, and runs its callbacks, until `wait` does."""

    def __init__(self, inner: AsyncCommandHandle) -> None:
        super().__init__(inner)
        self.pid = inner.pid
        self.missed_bytes = inner.missed_bytes

    wait = blocking(AsyncCommandHandle.wait)
    disconnect = blocking(AsyncCommandHandle.disconnect)
    kill = blocking(AsyncCommandHandle.kill)
    send_stdin = blocking(AsyncCommandHandle.send_stdin)
    close_stdin = blocking(AsyncCommandHandle.close_stdin)
    resize = blocking(AsyncCommandHandle.resize)


class Commands(Blocking[AsyncCommands]):
    """`sandbox.commands`."""

    @overload
    def run(
        self, cmd: Line, background: Literal[False] = False, **options: Unpack[RunOptions]
    ) -> CommandResult: ...
    @overload
    def run(
        self, cmd: Line, background: Literal[True], **options: Unpack[RunOptions]
    ) -> CommandHandle: ...
    def run(
        self, cmd: Line, background: bool = False, **options: Unpack[RunOptions]
    ) -> CommandResult | CommandHandle:
        """Runs a script with bash, or a list of arguments with no shell. Ctrl-C kills it."""
        outcome = run(self._inner._run(cmd, background, options))
        return outcome if isinstance(outcome, CommandResult) else CommandHandle(outcome)

    def connect(
        self, pid: int, on_stdout: OnText = None, on_stderr: OnText = None, check: bool = True
    ) -> CommandHandle:
        """Attaches to a background command, replacing any earlier reader."""
        return CommandHandle(run(self._inner.connect(pid, on_stdout, on_stderr, check)))

    list = blocking(AsyncCommands.list)
    kill = blocking(AsyncCommands.kill)
    send_stdin = blocking(AsyncCommands.send_stdin)
    close_stdin = blocking(AsyncCommands.close_stdin)
