"""Replaces each record number with a keyed pseudonym. The records beside this file are made up."""

import csv
import hmac
import sys
from pathlib import Path

KEY = Path("/run/secrets/study-key")


def main(records: Path) -> None:
    key = KEY.read_bytes()
    output = csv.writer(sys.stdout, lineterminator="\n")
    with records.open(newline="", encoding="utf-8-sig") as file:
        rows = filter(None, csv.reader(file))
        output.writerow(["pseudonym", *next(rows)[1:]])
        for number, *values in rows:
            output.writerow([hmac.digest(key, number.encode(), "sha256").hex()[:16], *values])


if __name__ == "__main__":
    main(Path(sys.argv[1]))
