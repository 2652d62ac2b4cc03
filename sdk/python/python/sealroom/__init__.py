"""Confidential sandboxes in measured SEV-SNP microVMs.

    with Sandbox.create(workload="study") as sandbox:
        print(sandbox.commands.run("ls").stdout)

It reads the client.toml that SEALROOM_CONFIG names. The handshake is in `sealroom.peer`.
"""

from ._launch import LaunchOptions
from .commands import (
    AsyncCommandHandle,
    CommandExitException,
    CommandHandle,
    CommandResult,
    CommandTimeoutException,
    ProcessInfo,
    RunOptions,
)
from .errors import (
    AttestationException,
    AuthenticationException,
    Check,
    ConflictException,
    FileException,
    FileExistsException,
    FileNotFoundException,
    FilePermissionException,
    InvalidArgumentException,
    IsADirectoryException,
    NotADirectoryException,
    NotEnoughSpaceException,
    NotFoundException,
    SandboxException,
    TimeoutException,
    UnavailableException,
)
from .execution import Execution, ExecutionError, Logs, Result
from .files import AsyncWatchHandle, EntryInfo, FilesystemEvent, WatchHandle
from .info import Attestation, Identity, Metrics, SandboxInfo, Unsaved
from .jobs import AsyncJob, Job, JobResult, JobStatus
from .sandbox import AsyncSandbox, PortForward, Sandbox
from .verifying import Expectations, RefusedException, Verdict, verify, verify_receipt

__all__ = [
    "AsyncCommandHandle",
    "AsyncJob",
    "AsyncSandbox",
    "AsyncWatchHandle",
    "Attestation",
    "AttestationException",
    "AuthenticationException",
    "Check",
    "CommandExitException",
    "CommandHandle",
    "CommandResult",
    "CommandTimeoutException",
    "ConflictException",
    "EntryInfo",
    "Execution",
    "ExecutionError",
    "Expectations",
    "FileException",
    "FileExistsException",
    "FileNotFoundException",
    "FilePermissionException",
    "FilesystemEvent",
    "Identity",
    "InvalidArgumentException",
    "IsADirectoryException",
    "Job",
    "JobResult",
    "JobStatus",
    "LaunchOptions",
    "Logs",
    "Metrics",
    "NotADirectoryException",
    "NotEnoughSpaceException",
    "NotFoundException",
    "PortForward",
    "ProcessInfo",
    "RefusedException",
    "Result",
    "RunOptions",
    "Sandbox",
    "SandboxException",
    "SandboxInfo",
    "TimeoutException",
    "UnavailableException",
    "Unsaved",
    "Verdict",
    "WatchHandle",
    "verify",
    "verify_receipt",
]
