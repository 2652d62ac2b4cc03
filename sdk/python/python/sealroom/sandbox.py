"""A sandbox that this client has attested."""

import builtins
import warnings
from collections.abc import Mapping
from datetime import datetime
from typing import Any, Self, Unpack

from . import _native
from ._launch import LaunchOptions, launch, open_client
from ._output import OnText, Output, lines
from ._records import LocalPath, load
from ._waiting import BLOCKING, ON_LOOP, Blocking, Waiter, blocking, run
from .commands import AsyncCommands, Commands
from .errors import SandboxException
from .execution import Execution, ExecutionError, Logs, Result
from .files import AsyncFilesystem, Filesystem
from .info import Attestation, Identity, Metrics, SandboxInfo, Unsaved

Names = Mapping[str, str] | None


class PortForward:
    """A port on this machine's loopback that leads into a sandbox, while this object lives.

    On Linux only this user can connect to it.
    """

    def __init__(self, call: _native.Call, port: int) -> None:
        self._call = call
        self.host = "127.0.0.1"
        self.port = port

    def close(self) -> None:
        """Stops forwarding, and resets the open connections."""
        self._call.cancel()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncSandbox:
    """`Sandbox` for asyncio. Cancelling a call stops its work in the sandbox."""

    def __init__(
        self,
        waiter: Waiter,
        client: _native.Client,
        guest: _native.Sandbox,
        info: dict[str, Any],
        envs: Names,
    ) -> None:
        self._waiter = waiter
        self._client = client
        self._guest = guest
        self._has_workspace = info["workspace"] is not None
        self._has_ended = False
        self._envs = dict(envs or {})
        self.sandbox_id: str = info["id"]
        self.attestation = Attestation._load(info)
        self.commands = AsyncCommands(waiter, guest, self._envs)
        self.files = AsyncFilesystem(waiter, guest)

    @classmethod
    async def create(
        cls,
        workload: str,
        *,
        envs: Names = None,
        workspace: str | None = None,
        **options: Unpack[LaunchOptions],
    ) -> Self:
        """See `Sandbox.create`."""
        return cls(ON_LOOP, *await launch(ON_LOOP, workload, options, workspace=workspace), envs)

    @classmethod
    async def connect(
        cls, sandbox_id: str, *, envs: Names = None, config: LocalPath | None = None
    ) -> Self:
        """Attests a sandbox that this client created."""
        return await cls._connect(ON_LOOP, sandbox_id, envs, config)

    @classmethod
    async def _connect(
        cls, waiter: Waiter, sandbox_id: str, envs: Names, config: LocalPath | None
    ) -> Self:
        client = open_client(config)
        guest, info = await waiter.finish(client.connect(sandbox_id))
        return cls(waiter, client, guest, info, envs)

    @staticmethod
    async def list(
        metadata: Names = None, *, include_ended: bool = False, config: LocalPath | None = None
    ) -> builtins.list[SandboxInfo]:
        """The sandboxes that have all of `metadata`, oldest first."""
        return await _list(ON_LOOP, metadata, include_ended, config)

    async def run_code(
        self,
        code: str,
        language: str | None = None,
        *,
        context: str = "default",
        envs: Names = None,
        timeout: float | None = 300,
        on_stdout: OnText = None,
        on_stderr: OnText = None,
    ) -> Execution:
        """Runs a cell in a context that keeps its variables. The result has any exception.

        `language` is "python", "javascript" or "bash". `envs` are set for this cell alone.
        """
        outputs = {
            "stdout": Output(self._waiter, on_stdout),
            "stderr": Output(self._waiter, on_stderr),
        }
        call = self._guest.run_code(
            code, language or "python", context, timeout or None, self._envs, dict(envs or {})
        )
        results, end = await self._waiter.finish(call, lambda name, piece: outputs[name].add(piece))
        return load(
            Execution,
            end,
            results=[Result(*it) for it in results],
            logs=Logs(*[lines(await it.end()) for it in outputs.values()]),
            error=end["error"] and load(ExecutionError, end["error"]),
        )

    async def list_code_contexts(self) -> builtins.list[str]:
        """The names of the contexts. There are at most 8."""
        return list(await self._waiter.finish(self._guest.code_contexts()))

    async def remove_code_context(self, context: str = "default") -> None:
        """Ends a context, in every language. The next call that names it starts afresh."""
        await self._waiter.finish(self._guest.remove_code_context(context))

    async def forward(self, port: int, local_port: int = 0) -> PortForward:
        """Forwards connections from this machine's loopback to the sandbox's `port`."""
        call = self._guest.forward(port, local_port)
        return PortForward(call, (await self._waiter.next(call))[1])

    async def add_data_labels(self, *labels: str) -> None:
        """Limits the sandbox to destinations cleared for `labels`. Call it before sending data."""
        await self._waiter.finish(self._guest.add_data_labels(labels))

    async def get_info(self) -> SandboxInfo:
        """Returns what the verifier knows of the sandbox."""
        return SandboxInfo._load(await self._waiter.finish(self._client.info(self.sandbox_id)))

    async def is_running(self) -> bool:
        """Whether the verifier counts it as running. A dead VM shows after up to 10 minutes."""
        return (await self.get_info()).state == "running"

    async def get_metrics(self) -> Metrics:
        """The sandbox's current resource usage."""
        return load(Metrics, await self._waiter.finish(self._guest.usage()))

    async def get_identity(self) -> Identity:
        """The latest identity that the verifier has issued to the sandbox."""
        it = await self._waiter.finish(self._client.identity(self.sandbox_id))
        return load(Identity, it, expires_at=datetime.fromisoformat(it["expires_at"]))

    async def set_timeout(self, timeout: float) -> None:
        """Lets the sandbox live at least this many seconds from now. It never shortens its life."""
        await self._waiter.finish(self._client.extend(self.sandbox_id, timeout))

    async def checkpoint(self) -> int:
        """Saves the workspace and keeps running. Returns the workspace's new version."""
        version: int = await self._waiter.finish(self._client.checkpoint(self.sandbox_id))
        return version

    async def pause(self) -> int:
        """Seals the workspace and ends the sandbox. Returns the workspace's new version."""
        version: int = await self._waiter.finish(self._client.pause(self.sandbox_id))
        self._has_ended = True
        return version

    async def kill(self) -> Unsaved | None:
        """Revokes the sandbox and stops its VM. Returns the workspace changes that were lost."""
        info = await self._waiter.finish(self._client.kill(self.sandbox_id))
        self._has_ended = True
        return load(Unsaved, info["unsaved"]) if "unsaved" in info else None

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, _: object, error: BaseException | None, __: object) -> None:
        try:
            if not self._has_ended:
                await (self.pause() if self._has_workspace else self.kill())
        except SandboxException as failure:
            (error or failure).add_note(self._left_running(failure))
            if error is None:
                raise
        except BaseException as interruption:
            # asyncio replaces a cancellation by an exception of its own, which would lose a note.
            warnings.warn(self._left_running(repr(interruption)), RuntimeWarning, stacklevel=2)
            raise

    def _left_running(self, cause: object) -> str:
        advice = f"\nSandbox.connect({self.sandbox_id!r}).pause() saves its workspace."
        return f"Sandbox {self.sandbox_id} may still run: {cause}" + advice * self._has_workspace

    def __repr__(self) -> str:
        return f"<sandbox {self.sandbox_id}{', simulated' * self.attestation.simulated}>"


async def _list(
    waiter: Waiter, metadata: Names, include_ended: bool, config: LocalPath | None
) -> list[SandboxInfo]:
    call = open_client(config).list(dict(metadata or {}), include_ended)
    return [SandboxInfo._load(it) for it in await waiter.finish(call)]


class Sandbox(Blocking[AsyncSandbox]):
    """A sandbox that this client has attested. Threads may share it.

    Leaving a `with` block in any way pauses a sandbox that has a workspace, and kills any other.
    """

    def __init__(self, inner: AsyncSandbox) -> None:
        super().__init__(inner)
        self.sandbox_id = inner.sandbox_id
        self.attestation = inner.attestation
        self.commands = Commands(inner.commands)
        self.files = Filesystem(inner.files)

    @classmethod
    def create(
        cls,
        workload: str,
        *,
        envs: Names = None,
        workspace: str | None = None,
        **options: Unpack[LaunchOptions],
    ) -> Self:
        """Launches, attests and claims a VM. A refusal raises `AttestationException`.

        `envs` go to this object's commands and cells, and `workspace` names a sealed workspace.
        `LaunchOptions` has the rest.
        """
        return cls(
            AsyncSandbox(
                BLOCKING, *run(launch(BLOCKING, workload, options, workspace=workspace)), envs
            )
        )

    @classmethod
    def connect(
        cls, sandbox_id: str, *, envs: Names = None, config: LocalPath | None = None
    ) -> Self:
        """Attests a sandbox that this client created."""
        return cls(run(AsyncSandbox._connect(BLOCKING, sandbox_id, envs, config)))

    @staticmethod
    def list(
        metadata: Names = None, *, include_ended: bool = False, config: LocalPath | None = None
    ) -> builtins.list[SandboxInfo]:
        """The sandboxes that have all of `metadata`, oldest first."""
        return run(_list(BLOCKING, metadata, include_ended, config))

    run_code = blocking(AsyncSandbox.run_code)
    list_code_contexts = blocking(AsyncSandbox.list_code_contexts)
    remove_code_context = blocking(AsyncSandbox.remove_code_context)
    forward = blocking(AsyncSandbox.forward)
    add_data_labels = blocking(AsyncSandbox.add_data_labels)
    get_info = blocking(AsyncSandbox.get_info)
    is_running = blocking(AsyncSandbox.is_running)
    get_metrics = blocking(AsyncSandbox.get_metrics)
    get_identity = blocking(AsyncSandbox.get_identity)
    set_timeout = blocking(AsyncSandbox.set_timeout)
    checkpoint = blocking(AsyncSandbox.checkpoint)
    pause = blocking(AsyncSandbox.pause)
    kill = blocking(AsyncSandbox.kill)
    __exit__ = blocking(AsyncSandbox.__aexit__)

    def __enter__(self) -> Self:
        return self

    def __repr__(self) -> str:
        return repr(self._inner)
