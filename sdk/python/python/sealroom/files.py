"""Files in a sandbox. Calls have the rights of the image's user, or with `user="root"` of root.

A relative path starts at the working folder, by default /workspace, and `~` is the home folder.
"""

import builtins
import os
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import IO, Any, Literal, Self, overload

from . import _native
from ._output import Output
from ._records import LocalPath, as_bytes
from ._waiting import Blocking, Waiter, blocking, run
from .errors import FileNotFoundException, InvalidArgumentException, NotADirectoryException

Format = Literal["text", "bytes"]
User = str | None
EPOCH = datetime.fromtimestamp(0, UTC)
YEAR_10000 = 253_402_300_800


@dataclass(frozen=True)
class EntryInfo:
    """A file, a folder or a link, which is described and not followed."""

    name: str
    path: str
    type: Literal["file", "dir", "link", "other"]
    size: int
    mode: int
    modified_time: datetime
    symlink_target: str | None


def _entry(it: dict[str, Any]) -> EntryInfo:
    # The workload can set a time that no datetime holds.
    modified = EPOCH + timedelta(seconds=min(max(it["modified_at"], 0), YEAR_10000 - 1))
    kind = it["kind"].replace("folder", "dir")
    return EntryInfo(
        it["name"],
        it["path"],
        kind,
        it["size"],
        it["mode"],
        modified,
        it["link_target"],
    )


@dataclass(frozen=True)
class FilesystemEvent:
    """A change. A move is a removal and a creation, and `overflow` means that some were lost."""

    type: Literal["created", "written", "removed", "attributes", "overflow"]
    name: str
    """Its path from the watched folder."""


class AsyncWatchHandle:
    """The changes in a folder, until `stop`."""

    def __init__(self, waiter: Waiter, call: _native.Call) -> None:
        self._waiter = waiter
        self._call = call

    async def next(self, timeout: float | None = None) -> FilesystemEvent:
        """Waits for one change."""
        return FilesystemEvent(*(await self._waiter.next(self._call, timeout))[1])

    async def get_new_events(self) -> list[FilesystemEvent]:
        """Up to 256 of the changes that have arrived."""
        arrived = zip(range(256), iter(self._call.poll, None), strict=False)
        return [FilesystemEvent(*event[1]) for _, event in arrived]

    async def stop(self) -> None:
        """Ends the watch."""
        self._call.cancel()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop()


class AsyncFilesystem:
    """`sandbox.files`."""

    def __init__(self, waiter: Waiter, guest: _native.Sandbox) -> None:
        self._waiter = waiter
        self._guest = guest

    @overload
    async def read(
        self, path: str, format: Literal["text"] = "text", *, user: User = None
    ) -> str: ...
    @overload
    async def read(self, path: str, format: Literal["bytes"], *, user: User = None) -> bytes: ...
    async def read(self, path: str, format: Format = "text", *, user: User = None) -> str | bytes:
        """Reads a whole file of up to 256 MiB. Text must be UTF-8."""
        return await self._read(path, format, user)

    async def _read(self, path: str, format: Format, user: User) -> str | bytes:
        if format not in ("text", "bytes"):
            raise InvalidArgumentException(
                f"expected the format 'text' or 'bytes', found {format!r}"
            )
        content = Output(self._waiter, None)
        await self._waiter.finish(
            self._guest.files_as(user).read_file(path), lambda _, piece: content.add(piece)
        )
        try:
            return content.kept.decode() if format == "text" else bytes(content.kept)
        except UnicodeDecodeError as error:
            raise InvalidArgumentException(f"{path!r} is not UTF-8; pass format='bytes'") from error

    async def write(
        self,
        path: str,
        data: str | bytes | IO[str] | IO[bytes],
        executable: bool = False,
        *,
        user: User = None,
    ) -> None:
        """Writes a file, creating missing folders. An existing file keeps its inode and mode."""
        content = data.read() if hasattr(data, "read") else data
        await self._waiter.finish(
            self._guest.files_as(user).write_file(path, as_bytes(content), executable)
        )

    async def upload(self, local: LocalPath, path: str = ".", *, user: User = None) -> None:
        """Copies a file or a folder in, as `cp -a`. A `path` that is a folder is copied into."""
        await self._waiter.finish(self._guest.files_as(user).upload(os.fspath(local), path))

    async def download(self, path: str, local: LocalPath, *, user: User = None) -> None:
        """Copies a file or a folder out, whole or not at all. Only you can read the copy."""
        await self._waiter.finish(self._guest.files_as(user).download(path, os.fspath(local)))

    async def list(self, path: str = ".", *, user: User = None) -> builtins.list[EntryInfo]:
        """Lists a folder's entries, in order of name."""
        entries = await self._waiter.finish(self._guest.files_as(user).list_folder(path))
        return [_entry(it) for it in entries]

    async def get_info(self, path: str, *, user: User = None) -> EntryInfo:
        """Describes one path."""
        return _entry(await self._waiter.finish(self._guest.files_as(user).stat(path)))

    async def exists(self, path: str, *, user: User = None) -> bool:
        """Whether `path` exists. A link exists even if its target does not."""
        try:
            await self.get_info(path, user=user)
        except (FileNotFoundException, NotADirectoryException):
            return False
        return True

    async def make_dir(self, path: str, *, user: User = None) -> None:
        """Creates a folder and its parents. An existing folder is not an error."""
        await self._waiter.finish(self._guest.files_as(user).make_folder(path))

    async def rename(self, old_path: str, new_path: str, *, user: User = None) -> None:
        """Renames a file or a folder, within one file system."""
        await self._waiter.finish(self._guest.files_as(user).move_file(old_path, new_path))

    async def remove(self, path: str, *, user: User = None) -> None:
        """Removes a file, a link, or a folder with all its contents."""
        await self._waiter.finish(self._guest.files_as(user).remove(path))

    async def watch_dir(
        self, path: str = ".", recursive: bool = False, *, user: User = None
    ) -> AsyncWatchHandle:
        """Watches a folder. Every change after this returns is reported."""
        call = self._guest.files_as(user).watch(path, recursive)
        await self._waiter.next(call)
        return AsyncWatchHandle(self._waiter, call)


class WatchHandle(Blocking[AsyncWatchHandle]):
    """The changes in a folder, until `stop`."""

    next = blocking(AsyncWatchHandle.next)
    get_new_events = blocking(AsyncWatchHandle.get_new_events)
    stop = blocking(AsyncWatchHandle.stop)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.stop()


class Filesystem(Blocking[AsyncFilesystem]):
    """`sandbox.files`."""

    @overload
    def read(self, path: str, format: Literal["text"] = "text", *, user: User = None) -> str: ...
    @overload
    def read(self, path: str, format: Literal["bytes"], *, user: User = None) -> bytes: ...
    def read(self, path: str, format: Format = "text", *, user: User = None) -> str | bytes:
        """Reads a whole file of up to 256 MiB. Text must be UTF-8."""
        return run(self._inner._read(path, format, user))

    def watch_dir(
        self, path: str = ".", recursive: bool = False, *, user: User = None
    ) -> WatchHandle:
        """Watches a folder. Every change after this returns is reported."""
        return WatchHandle(run(self._inner.watch_dir(path, recursive, user=user)))

    write = blocking(AsyncFilesystem.write)
    upload = blocking(AsyncFilesystem.upload)
    download = blocking(AsyncFilesystem.download)
    list = blocking(AsyncFilesystem.list)
    get_info = blocking(AsyncFilesystem.get_info)
    exists = blocking(AsyncFilesystem.exists)
    make_dir = blocking(AsyncFilesystem.make_dir)
    rename = blocking(AsyncFilesystem.rename)
    remove = blocking(AsyncFilesystem.remove)
