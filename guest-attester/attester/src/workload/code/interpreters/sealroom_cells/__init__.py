"""Runs cells of Python in one namespace: with IPython if there is one, or else by itself.

It imports little, since each module costs a fresh guest a read of its disk. It runs on Python 3.8.
"""

from __future__ import annotations

import builtins
import importlib
import os
import site
import sys
from collections.abc import Callable

from . import figures, plain
from .channel import Channel
from .results import describe, encode_formats


def serve() -> None:
    """Any arguments are modules to preload."""
    # A file such as random.py in the working folder must not replace what IPython imports.
    sys.path[:] = [folder for folder in sys.path[1:] if folder]
    add_user_packages()
    sys.stdout = open(1, "w", buffering=1, errors="backslashreplace", closefd=False)
    channel = Channel()

    def show(formats: dict[str, object], is_value: bool) -> None:
        channel.send(*encode_formats(formats), (b"v" if is_value else b"d", b""))

    modules = sys.argv[1:]
    sys.argv[:] = [""]
    run = start_ahead(show, modules, channel) if modules else start_shell(show)
    sys.path.insert(0, "")
    process = os.getpid()
    for code, variables in channel.cells():
        before = {name: os.environ.get(name) for name in variables}
        os.environ.update(variables)
        # A package may have been installed since the last cell.
        importlib.invalidate_caches()
        error = b"null"
        try:
            with channel:
                try:
                    run(code)
                finally:
                    figures.end_cell()
        except BaseException as raised:
            error = describe(raised)
        if os.getpid() != process:
            os._exit(0)
        for name, value in before.items():
            os.environ.pop(name, None)
            os.environ.update({} if value is None else {name: value})
        channel.send((b".", error))


def add_user_packages() -> None:
    """Python leaves this folder out if it is missing, and the first `pip install` makes it."""
    folder = site.getusersitepackages()
    if site.ENABLE_USER_SITE and folder not in sys.path:
        later = [sys.path.index(it) for it in site.getsitepackages() if it in sys.path]
        sys.path.insert(min(later, default=len(sys.path)), folder)


def start_ahead(
    show: Callable[[dict[str, object], bool], None], modules: list[str], channel: Channel
) -> Callable[[str], None]:
    """Returns once the attester takes this interpreter, or exits if a new one would differ."""
    from .preload import Preload

    preload = Preload()
    with preload.watching():
        run = start_shell(show, rehearse=True)
        preload.load(modules)
    if not preload.take(*channel.await_taking()):
        os._exit(0)
    channel.send((b".", b"null"))
    return run


def start_shell(
    show: Callable[[dict[str, object], bool], None], rehearse: bool = False
) -> Callable[[str], None]:
    try:
        from . import ipython

        run = ipython.start(show, rehearse)
    except Exception as error:
        if not (isinstance(error, ModuleNotFoundError) and error.name == "IPython"):
            print(f"sealroom: cells run without IPython, which failed: {error!r}", file=sys.stderr)
        run = plain.Shell(show).run
    figures.install(vars(builtins)["display"])
    return run
