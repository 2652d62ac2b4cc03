"""Runs pieces of code in one namespace. `frames.rs` reads its output.

It imports little, since each module costs a fresh guest a read of its disk.
"""

from __future__ import annotations

import _thread
import ast
import builtins
import os
import select
import signal
import sys
from types import FrameType

MAX_RESULT_BYTES = 3 * 2**20 - 4096
MAX_TEXT = 64 * 2**10
FORMATS = {
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_svg_": "image/svg+xml",
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
}


class Interpreter:
    def __init__(self) -> None:
        self.requests = open(os.dup(0), "rb")
        self.frames = open(os.dup(1), "wb")
        self.write_lock = _thread.allocate_lock()
        self.module = type(sys)("__main__")
        self.pid = os.getpid()
        self.is_running = self.is_sending = self.is_interrupted = False
        os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
        # Real pipes, so that what subprocesses and C code print is caught too.
        self.outputs: dict[int, bytes] = {}
        for descriptor, kind in (1, b"o"), (2, b"e"):
            reader, writer = os.pipe()
            os.set_blocking(reader, False)
            os.dup2(writer, descriptor)
            self.outputs[reader] = kind
        sys.stdout = open(1, "w", buffering=1, errors="backslashreplace", closefd=False)

    def serve(self) -> None:
        sys.modules["__main__"] = self.module
        vars(builtins)["display"] = self.display
        os.environ.setdefault("MPLBACKEND", "Agg")
        signal.signal(signal.SIGINT, self.interrupt)
        _thread.start_new_thread(self.carry_output, ())
        count = 0
        while length := self.requests.read(8):
            count += 1
            code = self.requests.read(int.from_bytes(length, "big")).decode()
            error = self.run(code, f"<cell {count}>")
            if os.getpid() != self.pid:
                os._exit(0)
            self.send((b".", error))

    def interrupt(self, _signal: int, _frame: FrameType | None) -> None:
        self.is_interrupted = self.is_running and self.is_sending
        if self.is_running and not self.is_sending:
            raise KeyboardInterrupt

    def run(self, code: str, name: str) -> bytes:
        """Returns the error as JSON."""
        try:
            try:
                self.is_running = True
                self.send((b"b", b""))
                value = self.evaluate(code, name)
                if value is not None:
                    self.show(value, b"v")
                self.show_figures()
            finally:
                self.is_running = False
        except BaseException as error:
            return describe(error, code, name)
        return b"null"

    def evaluate(self, code: str, name: str) -> object:
        tree = ast.parse(code, name)
        last = tree.body[-1] if tree.body else None
        if not isinstance(last, ast.Expr):
            return self.execute(tree, name, "exec")
        tree.body.pop()
        self.execute(tree, name, "exec")
        return self.execute(ast.Expression(last.value), name, "eval")

    def execute(self, tree: ast.Module | ast.Expression, name: str, mode: str) -> object:
        return eval(compile(tree, name, mode, dont_inherit=True), vars(self.module))

    def display(self, *values: object) -> None:
        for value in values:
            self.show(value, b"d")

    def show(self, value: object, kind: bytes) -> None:
        formats = {"text/plain": encode(repr(value)[:MAX_TEXT])}
        for method, media_type in FORMATS.items():
            shown = getattr(value, method)() if hasattr(type(value), method) else None
            shown = shown[0] if isinstance(shown, tuple) else shown
            if isinstance(shown, str) or isinstance(shown, bytes):
                formats[media_type] = encode(shown) if isinstance(shown, str) else shown
        if hasattr(type(value), "savefig"):
            formats["image/png"] = render(value)
        while sum(map(len, formats.values())) > MAX_RESULT_BYTES:
            largest = max(formats, key=lambda media_type: len(formats[media_type]))
            size = len(formats.pop(largest))
            print(f"sealroom: {size} bytes of {largest} are left out", file=sys.stderr)
        parts = [(b"f", name.encode() + b"\n" + data) for name, data in formats.items()]
        self.send(*parts, (kind, b""))

    def show_figures(self) -> None:
        if pyplot := sys.modules.get("matplotlib.pyplot"):
            self.display(*map(pyplot.figure, pyplot.get_fignums()))
            pyplot.close("all")

    def send(self, *frames: tuple[bytes, bytes]) -> None:
        """Sends them whole, after all that was printed before."""
        for stream in sys.stdout, sys.stderr:
            try:
                stream.flush()
            except (AttributeError, OSError, ValueError):
                pass  # The code closed or replaced it.
        self.is_sending = True
        with self.write_lock:
            self.write(*self.printed(), *frames)
        self.is_sending = False
        if self.is_interrupted:
            self.interrupt(signal.SIGINT, None)

    def carry_output(self) -> None:
        signal.pthread_sigmask(signal.SIG_BLOCK, [signal.SIGINT])
        while True:
            select.select(list(self.outputs), [], [])
            with self.write_lock:
                self.write(*self.printed())

    def printed(self) -> list[tuple[bytes, bytes]]:
        ready, _, _ = select.select(list(self.outputs), [], [], 0)
        return [(self.outputs[reader], os.read(reader, 2**20)) for reader in ready]

    def write(self, *frames: tuple[bytes, bytes]) -> None:
        for kind, data in frames:
            self.frames.write(kind + len(data).to_bytes(4, "big") + data)
        self.frames.flush()


def encode(text: str) -> bytes:
    return text.encode(errors="backslashreplace")


def render(figure: object) -> bytes:
    import io

    image = io.BytesIO()
    getattr(figure, "savefig")(image, format="png", bbox_inches="tight")  # noqa: B009
    return image.getvalue()


def describe(error: BaseException, code: str, name: str) -> bytes:
    import json
    import linecache
    import traceback

    linecache.cache[name] = (len(code), None, code.splitlines(keepends=True), name)
    trace = error.__traceback__
    while trace and not trace.tb_frame.f_code.co_filename.startswith("<cell "):
        trace = trace.tb_next
    lines = traceback.format_exception(type(error), error, trace)
    parts = type(error).__name__, str(error)[:MAX_TEXT], "".join(lines)[-MAX_TEXT:]
    return json.dumps([encode(part).decode() for part in parts]).encode()


Interpreter().serve()
