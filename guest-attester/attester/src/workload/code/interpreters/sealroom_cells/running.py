"""What both shells do about indentation, shell commands and top-level `await`."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Coroutine
from typing import Any

# One for all cells, since a client or a task belongs to the loop that made it.
loop: Any = None


def dedent(lines: list[str]) -> list[str]:
    """Takes the first statement's indentation from each line that has it."""
    first = next((it for it in lines if it.strip() and not it.lstrip().startswith("#")), "")
    margin = first[: len(first) - len(first.lstrip())]
    return [it[len(margin) :] if it.startswith(margin) else it for it in lines]


def run_command(script: str) -> int:
    import shutil
    import subprocess

    sys.stdout.flush()
    code = subprocess.call([shutil.which("bash") or "/bin/sh", "-c", script])
    # It may have installed a package.
    importlib.invalidate_caches()
    return code


def run_coroutine(coroutine: Coroutine[Any, Any, Any]) -> Any:
    import asyncio

    global loop
    if loop is None or loop.is_closed():
        loop = asyncio.new_event_loop()
    task = loop.create_task(coroutine)
    try:
        return loop.run_until_complete(task)
    finally:
        # An interrupted cell would otherwise go on during the next one.
        if task.cancel():
            loop.run_until_complete(asyncio.wait([task]))
        elif not task.cancelled():
            task.exception()
