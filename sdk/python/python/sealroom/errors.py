"""The exceptions. Every one of them is a `SandboxException`."""

from collections.abc import Sequence
from dataclasses import dataclass

from ._records import load


@dataclass(frozen=True)
class Check:
    """One check of an appraisal."""

    name: str
    outcome: str
    expected: str
    actual: str


class SandboxException(Exception):
    """A call failed."""


class InvalidArgumentException(SandboxException, ValueError):
    """An argument, the configuration or a local file is at fault."""


class NotFoundException(SandboxException):
    """There is no such workload, sandbox, file, command or job."""


class ConflictException(SandboxException):
    """The resource exists already, or is in use."""


class AuthenticationException(SandboxException):
    """This client may not do that, or the other side did not accept it."""


class UnavailableException(SandboxException):
    """The verifier, the host or the sandbox is out of reach, or too busy."""


class TimeoutException(SandboxException, TimeoutError):
    """The timeout has passed."""


class FileException(SandboxException):
    """A call failed on a file in the sandbox."""


class FileNotFoundException(FileException, NotFoundException, FileNotFoundError):
    """There is no such file or folder."""


class FileExistsException(FileException, ConflictException, FileExistsError):
    """The path is taken."""


class FilePermissionException(FileException, PermissionError):
    """The file's mode, a read-only file system, a locked sandbox or a rule forbids the call."""


class NotEnoughSpaceException(FileException):
    """The file system is full."""


class IsADirectoryException(FileException, IsADirectoryError):
    """The path is a folder, and the call needs a file."""


class NotADirectoryException(FileException, NotADirectoryError):
    """The path, or a part of it, is not a folder."""


class AttestationException(SandboxException):
    """Evidence was refused. `failed_checks` has what was expected, and what was found."""

    def __init__(self, message: str, failed_checks: Sequence[Check] = ()) -> None:
        super().__init__(message)
        self.failed_checks = list(failed_checks)


class _Refusal(SandboxException):
    """What the native part raises in place of an `AttestationException`, which it cannot build."""

    def explained(self) -> AttestationException:
        message, checks = self.args
        return AttestationException(message, [load(Check, check) for check in checks])
