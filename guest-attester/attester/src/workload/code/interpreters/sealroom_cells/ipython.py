"""IPython's shell, with its results and errors sent to the attester."""

# IPython is the image's, so its types are not there to check.
# mypy: disable-error-code="import-not-found,misc"

from __future__ import annotations

import contextlib
import importlib
import sys
import tempfile
import warnings
from collections.abc import Callable
from types import SimpleNamespace
from typing import Any

from .results import added_formats
from .running import dedent, run_command, run_coroutine

# Cells complete no names, and jedi is much of what IPython would import.
sys.modules["jedi"] = None  # type: ignore[assignment]
# So is its terminal, which the package imports for `embed` alone.
TERMINAL = "IPython.terminal.embed"
sys.modules[TERMINAL] = SimpleNamespace(embed=None)  # type: ignore[assignment]
try:
    import IPython.core.completer
    from IPython.core.compilerop import CachingCompiler
    from IPython.core.displayhook import DisplayHook
    from IPython.core.displaypub import DisplayPublisher
    from IPython.core.interactiveshell import InteractiveShell
    from traitlets.config import Config
finally:
    del sys.modules["jedi"], sys.modules[TERMINAL]


def import_embed(name: str) -> object:
    if name != "embed":
        raise AttributeError(f"module 'IPython' has no attribute {name!r}")
    return importlib.import_module(TERMINAL).embed


# Later versions do this themselves.
if "embed" in vars(IPython) and IPython.embed is None:
    del IPython.embed
    IPython.__getattr__ = import_embed


class Compiler(CachingCompiler):
    def get_code_name(self, raw_code: str, transformed_code: str, number: int) -> str:
        return f"<cell {number}>"


class Values(DisplayHook):
    def write_output_prompt(self) -> None:
        pass

    def write_format_data(self, format_dict: dict[str, object], md_dict: object = None) -> None:
        self.shell.show(format_dict, True)


class Displays(DisplayPublisher):
    def publish(self, data: dict[str, object], *_: object, **__: object) -> None:
        self.shell.show(data, False)

    def clear_output(self, wait: bool = False) -> None:
        pass


class Shell(InteractiveShell):
    show: Callable[[dict[str, object], bool], None]
    # What IPython would have printed. Magics such as `%run` raise nothing.
    failure: BaseException | None = None

    def run(self, code: str) -> None:
        self.failure = None
        result = self.run_cell(code, store_history=True)
        for error in result.error_before_exec, result.error_in_exec, self.failure:
            if error is not None:
                raise error

    def showtraceback(self, exc_tuple: Any = None, *_: object, **__: object) -> None:
        self.failure = (exc_tuple or sys.exc_info())[1]

    def showsyntaxerror(self, *_: object, **__: object) -> None:
        self.showtraceback()

    showindentationerror = showsyntaxerror

    def system(self, cmd: str) -> None:
        self.user_ns["_exit_code"] = run_command(self.var_expand(cmd, depth=1))

    def ask_exit(self) -> None:
        raise SystemExit

    def enable_gui(self, gui: object = None) -> None:
        pass

    def enable_matplotlib(self, gui: object = None) -> tuple[str, str]:
        """Figures are always inline: see `figures.py`."""
        return "inline", "inline"

    def _tee(self, channel: str) -> contextlib.nullcontext[None]:
        """IPython 9 would keep all that is ever printed."""
        return contextlib.nullcontext()


def start(show: Callable[[dict[str, object], bool], None], rehearse: bool) -> Callable[[str], None]:
    config = Config()
    config.HistoryManager.enabled = False
    # Text is `repr()`: one line, and no items left out.
    config.PlainTextFormatter.pprint = False
    shell = Shell.instance(
        config=config,
        # The default is in the home folder, which is the user's work.
        ipython_dir=tempfile.mkdtemp(prefix="ipython-"),
        colors="nocolor",
        compiler_class=Compiler,
        display_page=True,
        display_pub_class=Displays,
        displayhook_class=Values,
        loop_runner=run_coroutine,
        separate_out2="",
    )
    shell.show = show
    # IPython's own step is misled by a leading comment, and some versions change string literals.
    steps = shell.input_transformer_manager.cleanup_transforms
    steps[:] = [dedent if getattr(it, "__name__", "") == "leading_indent" else it for it in steps]
    own_formats = shell.display_formatter.format

    def all_formats(value: object, *arguments: object, **options: object) -> tuple[Any, Any]:
        formats, metadata = own_formats(value, *arguments, **options)
        return {**formats, **added_formats(value)}, metadata

    shell.display_formatter.format = all_formats
    warnings.filterwarnings("ignore", "To exit: use")
    if rehearse:
        # IPython sets much up at its first cell. This one gets no number, and leaves no name.
        shell.run_cell("import sys as _it\ndel _it")
        all_formats(0)
    return shell.run  # type: ignore[no-any-return]
