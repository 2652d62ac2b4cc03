"""A pandas DataFrame or Series as lists of JSON values, by column."""

from __future__ import annotations

import sys
from typing import Any

MEDIA_TYPE = "application/vnd.sealroom.table+json"
# A larger table has no data, since a part could be taken for the whole.
MAX_CELLS = 100_000


def columns(value: Any) -> dict[str, object] | None:
    pandas = sys.modules.get("pandas")
    # The name may be a user's own module.
    kinds = tuple(getattr(pandas, name, ()) for name in ("DataFrame", "Series"))
    if not isinstance(value, kinds) or value.size > MAX_CELLS:
        return None
    if value.ndim == 1:
        found = [("value" if value.name is None else value.name, value)]
    else:
        found = list(value.items())
    # An index that only numbers the rows is no data. The keys of a `groupby` are.
    index = value.index
    labels = []
    if len(index) and (index.names != [None] or index.dtype.kind not in "iu"):
        for level, name in enumerate(index.names):
            labels.append(("index" if name is None else name, index.get_level_values(level)))
    table: dict[str, object] = {}
    taken = {title(name) for name, _ in found}
    for position, (name, column) in enumerate(labels + found):
        name = title(name)
        while name in table or (position < len(labels) and name in taken):
            name += "_"
        pairs = zip(column.tolist(), column.isna().tolist())  # noqa: B905
        table[name] = [None if is_missing else plain(cell) for cell, is_missing in pairs]
    return table


def title(name: object) -> str:
    return ".".join(filter(None, map(str, name))) if isinstance(name, tuple) else str(name)


def plain(cell: Any) -> object:
    if isinstance(cell, float):
        return cell if cell - cell == 0 else None if cell != cell else str(cell)
    if cell is None or isinstance(cell, (str, int)):  # noqa: UP038
        return cell
    if isinstance(cell, (list, tuple)):  # noqa: UP038
        return [plain(it) for it in cell]
    if isinstance(cell, dict):
        return {str(key): plain(it) for key, it in cell.items()}
    if hasattr(cell, "isoformat"):
        return cell.isoformat()
    if hasattr(cell, "tolist") and type(inner := cell.tolist()) is not type(cell):
        return plain(inner)
    return str(cell)
