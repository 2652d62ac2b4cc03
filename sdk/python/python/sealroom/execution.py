"""The results of code that ran in a sandbox."""

import base64
import json
from dataclasses import dataclass
from typing import Any


@dataclass(frozen=True)
class Result:
    """A figure, an argument of `display()`, or the value of the last expression."""

    formats: dict[str, bytes]
    """The content by media type."""
    is_main_result: bool
    """Whether it is the value of the last expression."""

    def _text(self, kind: str) -> str | None:
        return self.formats[kind].decode(errors="replace") if kind in self.formats else None

    def _base64(self, kind: str) -> str | None:
        return base64.b64encode(self.formats[kind]).decode() if kind in self.formats else None

    def _json(self, kind: str) -> Any:
        return json.loads(self.formats[kind]) if kind in self.formats else None

    @property
    def text(self) -> str | None:
        return self._text("text/plain")

    @property
    def data(self) -> dict[str, list[Any]] | None:
        """A DataFrame or Series of up to 100,000 cells, as a list of values for each column."""
        table: dict[str, list[Any]] | None = self._json("application/vnd.sealroom.table+json")
        return table

    @property
    def json(self) -> Any:
        return self._json("application/json")

    @property
    def markdown(self) -> str | None:
        return self._text("text/markdown")

    @property
    def latex(self) -> str | None:
        return self._text("text/latex")

    @property
    def html(self) -> str | None:
        """The HTML form. The workload wrote it, so never serve it as your own page."""
        return self._text("text/html")

    @property
    def svg(self) -> str | None:
        return self._text("image/svg+xml")

    @property
    def png(self) -> str | None:
        """The image in base64."""
        return self._base64("image/png")

    @property
    def jpeg(self) -> str | None:
        """The image in base64."""
        return self._base64("image/jpeg")


@dataclass(frozen=True)
class ExecutionError:
    """An exception that nothing caught, or the `ExitCode` of a bash cell that failed."""

    name: str
    value: str
    traceback: str


@dataclass(frozen=True)
class Logs:
    """The printed lines, with their line ends. After 100,000 lines, the last holds the rest."""

    stdout: list[str]
    stderr: list[str]


@dataclass(frozen=True)
class Execution:
    """The result of running one piece of code."""

    results: list[Result]
    logs: Logs
    error: ExecutionError | None
    timed_out: bool
    context_lost: bool
    """The interpreter ended, and the next call starts a new one."""

    @property
    def text(self) -> str | None:
        """The value of the last expression."""
        return next((it.text for it in self.results if it.is_main_result), None)
