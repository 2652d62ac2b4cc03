"""Jobs: an image's entry command runs on files, and its outputs come back with a receipt."""

import os
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Literal, Self, Unpack

from . import _native
from ._launch import LaunchOptions, launch, open_client
from ._output import OnText, Output
from ._records import LocalPath, load
from ._waiting import BLOCKING, ON_LOOP, Blocking, Waiter, blocking, run
from .errors import SandboxException

A_DAY = 24 * 3600


@dataclass(frozen=True)
class JobStatus:
    """The state of a job."""

    state: Literal["running", "finished", "failed"]
    stage: Literal["uploading", "hashing", "running", "sealing"] | None = None
    problem: str | None = None
    """Why a running job cannot store its results yet."""
    exit_status: int | None = None
    cause: str | None = None
    """Why it has failed."""


@dataclass(frozen=True)
class JobResult:
    """A job's outputs, which have been checked against its receipt."""

    exit_status: int
    outputs: list[Path]
    receipt: Path
    simulated: bool


class AsyncJob:
    """`Job` for asyncio."""

    def __init__(self, waiter: Waiter, client: _native.Client, job_id: str) -> None:
        self._waiter = waiter
        self._client = client
        self.job_id = job_id

    @classmethod
    async def run(
        cls,
        workload: str,
        input: LocalPath,
        out: LocalPath,
        *,
        on_log: OnText = None,
        **options: Unpack[LaunchOptions],
    ) -> JobResult:
        """See `Job.run`."""
        return await cls._run(ON_LOOP, workload, input, out, on_log, options)

    @classmethod
    async def submit(
        cls, workload: str, input: LocalPath, **options: Unpack[LaunchOptions]
    ) -> Self:
        """Starts a job, and returns once the folder `input` is uploaded."""
        return await cls._submit(ON_LOOP, workload, input, options)

    @classmethod
    def connect(cls, job_id: str, *, config: LocalPath | None = None) -> Self:
        """Opens a job that was submitted with the same configuration."""
        return cls(ON_LOOP, open_client(config), job_id)

    @classmethod
    async def _submit(
        cls, waiter: Waiter, workload: str, input: LocalPath, options: LaunchOptions
    ) -> Self:
        options["timeout"] = options.get("timeout") or A_DAY
        client, _, info = await launch(waiter, workload, options, job_input=input)
        return cls(waiter, client, info["id"])

    @classmethod
    async def _run(
        cls,
        waiter: Waiter,
        workload: str,
        input: LocalPath,
        out: LocalPath,
        on_log: OnText,
        options: LaunchOptions,
    ) -> JobResult:
        _native.Client.prepare_job_folder(os.fspath(out))
        job = await cls._submit(waiter, workload, input, options)
        try:
            status = await job.wait(on_log)
            if status.state != "finished":
                raise SandboxException(f"the job has failed: {status.cause!r}")
            result = await job.fetch(out)
        except BaseException as error:
            # Even a failure may be a host that withholds the results for now.
            error.add_note(f"The job is kept; Job.connect({job.job_id!r}) resumes it.")
            raise
        # Results that stay on the host only take up room.
        with suppress(SandboxException):
            await job.remove()
        return result

    async def status(self) -> JobStatus:
        """The job's current state."""
        return load(JobStatus, (await self._waiter.finish(self._client.job_status(self.job_id)))[0])

    async def logs(self) -> str:
        """The last MiB of both outputs of the entry command."""
        log: bytes = (await self._waiter.finish(self._client.job_status(self.job_id)))[1]
        return log.decode(errors="replace")

    async def wait(self, on_log: OnText = None) -> JobStatus:
        """Waits until the job has finished or failed. Cancelling the wait leaves it running."""
        log = Output(self._waiter, on_log, keeps=False)
        status = await self._waiter.finish(
            self._client.follow_job(self.job_id), lambda _, piece: log.add(piece)
        )
        await log.end()
        return load(JobStatus, status)

    async def fetch(self, out: LocalPath) -> JobResult:
        """Writes its outputs and receipt.cose to a new or empty folder."""
        it = await self._waiter.finish(self._client.fetch_job(self.job_id, os.fspath(out)))
        return JobResult(
            it["exit_status"],
            [Path(out, name) for name in it["outputs"]],
            Path(out, "receipt.cose"),
            self._client.simulated,
        )

    async def remove(self) -> None:
        """Kills the job if it is running, and deletes its results and their key."""
        await self._waiter.finish(self._client.remove_job(self.job_id))


class Job(Blocking[AsyncJob]):
    """A job, whose results wait on the host until `remove`, encrypted to this client."""

    def __init__(self, inner: AsyncJob) -> None:
        super().__init__(inner)
        self.job_id = inner.job_id

    @staticmethod
    def run(
        workload: str,
        input: LocalPath,
        out: LocalPath,
        *,
        on_log: OnText = None,
        **options: Unpack[LaunchOptions],
    ) -> JobResult:
        """Submits, waits, fetches and removes. Ctrl-C or a failed wait keeps the job."""
        return run(AsyncJob._run(BLOCKING, workload, input, out, on_log, options))

    @classmethod
    def submit(cls, workload: str, input: LocalPath, **options: Unpack[LaunchOptions]) -> Self:
        """Starts a job, and returns once the folder `input` is uploaded."""
        return cls(run(AsyncJob._submit(BLOCKING, workload, input, options)))

    @classmethod
    def connect(cls, job_id: str, *, config: LocalPath | None = None) -> Self:
        """Opens a job that was submitted with the same configuration."""
        return cls(AsyncJob(BLOCKING, open_client(config), job_id))

    status = blocking(AsyncJob.status)
    logs = blocking(AsyncJob.logs)
    wait = blocking(AsyncJob.wait)
    fetch = blocking(AsyncJob.fetch)
    remove = blocking(AsyncJob.remove)
