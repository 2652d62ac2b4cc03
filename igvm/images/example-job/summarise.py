"""Summarises each CSV file under /workspace/in, one row at a time, as /workspace/out/summary.json.

The summary holds counts, and the range and mean of each column of numbers. It holds no text cell.
"""

import csv
import io
import json
import math
import sys
from codecs import BOM_UTF16_BE, BOM_UTF16_LE
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

INPUTS = Path("/workspace/in")
OUTPUT = Path("/workspace/out/summary.json")
MAX_LINE_CHARACTERS = 16 << 20


@dataclass
class Column:
    name: str
    filled: int = 0
    is_numeric: bool = True
    least: float = math.inf
    most: float = -math.inf
    mean: float = 0.0

    def add(self, cell: str) -> None:
        if not cell or cell.isspace():
            return
        self.filled += 1
        if not self.is_numeric:
            return
        try:
            number = float(cell)
        except ValueError:
            number = math.nan
        self.least, self.most = min(self.least, number), max(self.most, number)
        self.mean += (number - self.mean) / self.filled
        self.is_numeric = math.isfinite(self.mean)

    def summary(self) -> dict[str, object]:
        counts: dict[str, object] = {"name": self.name, "filled": self.filled}
        if self.is_numeric and self.filled:
            counts |= {"min": self.least, "max": self.most, "mean": self.mean}
        return counts


def lines_of(path: Path) -> Iterator[str]:
    with path.open("rb") as raw:
        is_wide = raw.read(2) in (BOM_UTF16_LE, BOM_UTF16_BE)
        raw.seek(0)
        encoding = "utf-16" if is_wide else "utf-8-sig"
        text = io.TextIOWrapper(raw, encoding, errors="replace", newline="")
        while line := text.readline(MAX_LINE_CHARACTERS):
            if len(line) == MAX_LINE_CHARACTERS:
                raise csv.Error(f"a line has {MAX_LINE_CHARACTERS} characters or more")
            yield line


def summarise(path: Path) -> dict[str, object]:
    lines = lines_of(path)
    header = next((line for line in lines if line.strip()), "")
    reader = csv.reader(chain([header], lines), delimiter=max(",;\t", key=header.count))
    columns, rows = [Column(name.strip()) for name in next(reader, [])], 0
    for row in reader:
        rows += any(cell.strip() for cell in row)
        for column, cell in zip(columns, row, strict=False):
            column.add(cell)
    return {"rows": rows, "columns": [column.summary() for column in columns]}


def main() -> int:
    csv.field_size_limit(MAX_LINE_CHARACTERS)
    summaries = {}
    for path in sorted(INPUTS.rglob("*")):
        if path.suffix.lower() == ".csv" and path.is_file():
            name = str(path.relative_to(INPUTS))
            try:
                summaries[name] = summarise(path)
            except csv.Error as error:
                print(f"{name}: {error}", file=sys.stderr)
                return 1
    OUTPUT.write_text(json.dumps(summaries, indent=2) + "\n")
    print(f"Summarised {len(summaries)} CSV files.")
    return 0


if __name__ == "__main__":
    sys.exit(main())
