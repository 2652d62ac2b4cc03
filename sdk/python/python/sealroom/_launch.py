"""Finding the client's configuration, and starting a guest."""

import logging
import os
from collections.abc import Mapping, Sequence
from contextlib import suppress
from types import SimpleNamespace
from typing import Any, TypedDict

from . import _native
from ._records import LocalPath, as_text
from ._waiting import Waiter
from .errors import InvalidArgumentException, SandboxException


class LaunchOptions(TypedDict, total=False):
    """The VM to ask for."""

    timeout: float | None
    """The sandbox's lifetime in seconds. The default is an hour, and for a job a day."""
    metadata: Mapping[str, str]
    """Labels to find the sandbox by. The host never sees them."""
    cpus: int
    memory_mib: int
    """The default is what the workspace was saved with, or else 512."""
    disk_mib: int
    """Puts /workspace on an encrypted disk. The default is what the workspace was saved with."""
    checkpoint_interval: float | None
    """How often a workspace is saved while it changes, in seconds. The default is 300."""
    image: LocalPath | None
    """An image to launch instead of the workload's. It must still meet the workload's policy."""
    request_id: str | None
    """A repeat with the same ID gets the same sandbox, while that lives."""
    data_labels: Sequence[str]
    """The sandbox then reaches only destinations that are cleared for these labels."""
    config: LocalPath | None
    """A client.toml, in place of the one that SEALROOM_CONFIG names."""


DEFAULTS: LaunchOptions = {
    "timeout": None,
    "metadata": {},
    "cpus": 1,
    "memory_mib": 0,
    "checkpoint_interval": None,
    "disk_mib": 0,
    "image": None,
    "request_id": None,
    "data_labels": [],
    "config": None,
}


def with_defaults(defaults: Mapping[str, object], given: Mapping[str, object]) -> SimpleNamespace:
    if unknown := sorted(given.keys() - defaults.keys()):
        raise TypeError(f"unexpected keyword {unknown[0]!r}; the options are {', '.join(defaults)}")
    return SimpleNamespace(
        **{**defaults, **{k: v for k, v in given.items() if v is not None or k == "timeout"}}
    )


def open_client(config: LocalPath | None) -> _native.Client:
    if not (path := config or os.environ.get("SEALROOM_CONFIG")):
        raise InvalidArgumentException(
            "set SEALROOM_CONFIG to a client.toml; `sealroom dev up --state DIR` writes one"
        )
    return _native.Client(os.fspath(path))


async def launch(
    waiter: Waiter,
    workload: str,
    options: LaunchOptions,
    *,
    workspace: str | None = None,
    job_input: LocalPath | None = None,
) -> tuple[_native.Client, _native.Sandbox, dict[str, Any]]:
    settings = with_defaults(DEFAULTS, options)
    settings.workspace = workspace
    settings.metadata = dict(settings.metadata)
    settings.image = as_text(settings.image)
    client = open_client(settings.config)
    call = client.create(workload, settings, as_text(job_input))
    try:
        sandbox, info = (await waiter.next(call))[1]
    except SandboxException:
        raise
    except BaseException:
        # Remove the sandbox: nobody would know its ID, and it may have its secrets by now.
        call.cancel()
        with suppress(SandboxException):
            _, info = (call.poll() or await waiter.next(call))[1]
            if not settings.request_id:
                await waiter.finish(
                    (client.kill if job_input is None else client.remove_job)(info["id"])
                )
        raise
    for notice in info.pop("notices"):
        logging.getLogger("sealroom").warning(notice)
    return client, sandbox, info
