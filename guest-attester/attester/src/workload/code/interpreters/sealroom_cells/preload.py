"""Imports an image's modules before the sandbox is claimed, and tells later whether that shows."""

from __future__ import annotations

import contextlib
import gc
import importlib
import os
import re
import sys
from collections.abc import Iterator
from typing import Any

# The starts of variables' names that Python, the C library or native modules read unseen.
READ_NATIVELY = (
    *("BLIS_", "CUDA_", "GCONV_", "GLIBC_", "GOMP_", "GOTO", "HOME", "KMP_", "LANG", "LC_", "LD_"),
    *("LOCPATH", "MALLOC_", "MKL_", "NPY_", "NUMPY_", "OMP_", "OPENBLAS_", "OPENSSL_", "PATH"),
    *("PYTHON", "TZ"),
)


class Preload:
    """What the imports depended on."""

    def __init__(self) -> None:
        self.read: set[str] = set()
        self.named: set[str] = set()
        self.packages: set[str] = set()
        # The attester's own folder changes with the rules, and holds nothing that is preloaded.
        self.folders = {it: changed_at(it) for it in sys.path if not it.startswith("/run/")}

    @contextlib.contextmanager
    def watching(self) -> Iterator[None]:
        """Notes the variables that are read meanwhile."""
        kind: Any = type(os.environ)
        look_up = kind.__getitem__

        def note(variables: object, name: str) -> object:
            self.read.add(os.fsdecode(name))
            return look_up(variables, name)

        # If memory runs out, nothing is lost with this process.
        set_oom_score(1000)
        kind.__getitem__ = note
        # A change to the system's files would have this interpreter replaced.
        before, sys.dont_write_bytecode = sys.dont_write_bytecode, True
        try:
            yield
        finally:
            kind.__getitem__, sys.dont_write_bytecode = look_up, before

    def load(self, modules: list[str]) -> None:
        before = set(sys.modules)
        for name in modules:
            __import__(name)
        self.named = {name.partition(".")[0] for name in modules if name not in before}
        self.packages = {name for name in sys.modules.keys() - before if "." not in name}
        # The first cell would otherwise wait for these.
        self.is_same({}, "import " + ",".join(modules))
        importlib.invalidate_caches()
        gc.collect()

    def take(self, kept: dict[str, str], once: dict[str, str], code: str) -> bool:
        if not self.is_same({**kept, **once}, code):
            return False
        os.environ.update(kept)
        set_oom_score(0)
        return True

    def is_same(self, variables: dict[str, str], code: str) -> bool:
        """Whether a new interpreter with these variables and this cell would import the same."""
        changed = [name for name, value in variables.items() if os.environ.get(name) != value]
        return not (
            # Any other code could install another version first.
            not self.named <= leading_imports(code)
            or any(name in self.read or name.startswith(READ_NATIVELY) for name in changed)
            or any(changed_at(folder) != time for folder, time in self.folders.items())
            or any(self.is_hidden_by(name) for name in os.listdir())
        )

    def is_hidden_by(self, name: str) -> bool:
        """Whether a cell would find this entry of the working folder in place of a package."""
        return name.partition(".")[0] in self.packages and (
            name.endswith((".py", ".pyc", ".so")) or os.path.isdir(name)
        )


def leading_imports(code: str) -> set[str]:
    """The words of the import statements that come before all other code."""
    words: set[str] = set()
    for line in code.splitlines():
        for statement in line.partition("#")[0].split(";"):
            found = re.findall(r"[\w%!]+", statement)
            if found and found[0] not in ("import", "from", "%matplotlib"):
                return words
            words.update(found)
    return words


def changed_at(folder: str) -> int | None:
    try:
        return os.stat(folder).st_mtime_ns
    except OSError:
        return None


def set_oom_score(score: int) -> None:
    with contextlib.suppress(OSError), open("/proc/self/oom_score_adj", "w") as file:
        file.write(str(score))
