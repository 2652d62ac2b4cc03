"""The shell of an image that has no IPython. It knows `await`, `!`, `%pip` and `%matplotlib`."""

from __future__ import annotations

import ast
import builtins
import sys
from collections.abc import Callable

from .results import added_formats
from .running import dedent, run_command, run_coroutine

CO_COROUTINE = 0x80
FORMATS = {
    "_repr_png_": "image/png",
    "_repr_jpeg_": "image/jpeg",
    "_repr_svg_": "image/svg+xml",
    "_repr_html_": "text/html",
    "_repr_markdown_": "text/markdown",
    "_repr_latex_": "text/latex",
    "_repr_json_": "application/json",
}


class Shell:
    def __init__(self, show: Callable[[dict[str, object], bool], None]) -> None:
        self.show = show
        self.count = 0
        self.module = sys.modules["__main__"] = type(sys)("__main__")
        vars(builtins).update(display=self.display, _sealroom_command=self.command)

    def run(self, code: str) -> None:
        self.count += 1
        name = f"<cell {self.count}>"
        lines = dedent(code.replace("\r\n", "\n").split("\n"))
        try:
            tree = parse(lines.copy(), name)
            last = tree.body[-1] if tree.body else None
            if not isinstance(last, ast.Expr):
                self.execute(tree, name, "exec")
                return
            tree.body.pop()
            self.execute(tree, name, "exec")
            if (value := self.execute(ast.Expression(last.value), name, "eval")) is not None:
                self.show(formats_of(value), True)
        except BaseException:
            import linecache

            linecache.cache[name] = (len(code), None, [f"{it}\n" for it in lines], name)
            raise

    def execute(self, tree: ast.Module | ast.Expression, name: str, mode: str) -> object:
        code = compile(tree, name, mode, ast.PyCF_ALLOW_TOP_LEVEL_AWAIT, dont_inherit=True)
        value = eval(code, vars(self.module))
        return run_coroutine(value) if code.co_flags & CO_COROUTINE else value

    def display(self, *values: object) -> None:
        for value in values:
            self.show(formats_of(value), False)

    def command(self, script: str) -> None:
        vars(self.module)["_exit_code"] = run_command(script)


def parse(lines: list[str], name: str) -> ast.Module:
    """Only a line that Python refuses is translated, so none inside a string is."""
    while True:
        try:
            return ast.parse("\n".join(lines), name)
        except SyntaxError as error:
            index = min(error.lineno or 1, len(lines)) - 1
            line = lines[index].lstrip()
            magic, _, rest = line.partition(" ")
            if line.startswith("!"):
                statement = f"_sealroom_command({line[1:]!r})"
            elif magic == "%pip":
                statement = f"_sealroom_command({f'{sys.executable} -m pip {rest}'!r})"
            elif magic == "%matplotlib":
                statement = "pass"
            elif line.startswith("%"):
                error.msg = f"{magic} needs IPython, which was missing when this context began"
                raise
            else:
                raise
            lines[index] = lines[index][: -len(line)] + statement


def formats_of(value: object) -> dict[str, object]:
    formats: dict[str, object] = {"text/plain": repr(value)}
    for method, media_type in FORMATS.items():
        shown = getattr(value, method)() if hasattr(type(value), method) else None
        shown = shown[0] if isinstance(shown, tuple) else shown
        if shown is not None:
            formats[media_type] = shown
    return {**formats, **added_formats(value)}
