"""Turns matplotlib's figures into results, at each `show()` and at the end of a cell.

This replaces `show` itself. A backend of our own would be lost to `matplotlib.use("Agg")`, and
child processes could not load it.
"""

from __future__ import annotations

import io
import os
import sys
from collections.abc import Callable
from importlib.machinery import ModuleSpec, PathFinder
from typing import Any

PYPLOT = "matplotlib.pyplot"
DRAWN = "artists", "collections", "images", "legends", "lines", "patches", "tables", "texts"
# The figure that this cell's latest `show()` closed, if any.
closed: list[Any] = []
show_open: Callable[[], None] | None = None


def install(display: Callable[[object], object]) -> None:
    class Finder:
        """Adapts pyplot as soon as a cell has imported it."""

        @staticmethod
        def find_spec(name: str, path: Any, target: Any = None) -> ModuleSpec | None:
            spec: Any = PathFinder.find_spec(name, path) if name == PYPLOT else None
            if spec:
                load = spec.loader.exec_module

                def load_and_adapt(module: Any) -> None:
                    load(module)
                    adapt(module, display)

                spec.loader.exec_module = load_and_adapt
            return spec  # type: ignore[no-any-return]

    os.environ.setdefault("MPLBACKEND", "Agg")
    sys.meta_path.insert(0, Finder)


def adapt(pyplot: Any, display: Callable[[object], object]) -> None:
    import functools

    global show_open
    save_current = pyplot.savefig

    def show_one(figure: Any, *_: object, **__: object) -> None:
        if has_content(figure) and (figure.stale or not hasattr(figure, "_sealroom_shown")):
            display(figure)

    @functools.wraps(pyplot.show)
    def show(*_: object, **__: object) -> None:
        if not pyplot.get_fignums():
            return
        closed[:] = [pyplot.gcf()]
        try:
            for number in pyplot.get_fignums():
                show_one(pyplot.figure(number))
        finally:
            pyplot.close("all")

    @functools.wraps(save_current)
    def savefig(*arguments: object, **options: object) -> Any:
        # After `show()`, pyplot would save a new, blank figure.
        is_blank = not pyplot.get_fignums() or not has_content(pyplot.gcf())
        return (closed[0].savefig if closed and is_blank else save_current)(*arguments, **options)

    pyplot.show = show_open = show
    pyplot.savefig = savefig
    pyplot.Figure.show = show_one


def has_content(figure: Any) -> bool:
    """Bare axes do not count."""
    axes = [inner for outer in figure.axes for inner in (outer, *outer.child_axes)]
    parts = [figure, *getattr(figure, "subfigs", ()), *axes]
    return any(it.get_legend() for it in axes) or any(
        len(getattr(part, name, ())) for part in parts for name in DRAWN
    )


def render(value: Any) -> bytes:
    image = io.BytesIO()
    value.savefig(image, format="png", bbox_inches="tight")
    # Until it changes, `show()` leaves it out. seaborn's grids wrap a figure.
    figure = getattr(value, "figure", value)
    if hasattr(figure, "stale"):
        figure.stale, figure._sealroom_shown = False, True
    return image.getvalue()


def end_cell() -> None:
    try:
        if show_open:
            show_open()
    finally:
        closed.clear()
