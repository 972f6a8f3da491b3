"""Where a text log keeps its columns: separator, header line and column order."""

import csv
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from pathlib import Path

from mbbench.errors import InputError

COLUMNS = ("user", "item", "category", "behavior", "timestamp")
OPTIONAL = ("category", "simulated_probability")
BEHAVIOR_NAMES = {
    "view": "view",
    "pv": "view",
    "click": "view",
    "collect": "collect",
    "fav": "collect",
    "cart": "cart",
    "buy": "buy",
    "purchase": "buy",
}
"""Each accepted spelling, and the behavior that it means."""
SEPARATORS = ",;\t|"
_LINES_SEARCHED = 20


@dataclass(frozen=True)
class Layout:
    separator: str
    skipped_lines: int
    """Title and header lines above the first event."""
    width: int
    positions: dict[str, int]


def column_positions(header: Sequence[str], path: Path) -> dict[str, int]:
    names = [name.strip().lower() for name in header]
    for name in (*COLUMNS, *OPTIONAL):
        if names.count(name) > 1:
            raise InputError(f"{path}: the column {name!r} appears twice")
        if name not in names and name not in OPTIONAL:
            raise InputError(f"{path}: no column {name!r} among {', '.join(header)}")
    return {name: names.index(name) for name in (*COLUMNS, *OPTIONAL) if name in names}


def find_layout(path: Path) -> Layout:
    """Find a header, or else the first row of Taobao's headerless file."""
    with path.open(encoding="utf-8-sig", errors="replace") as file:
        lines = list(islice(iter(lambda: file.readline(100_000), ""), _LINES_SEARCHED))
    if not "".join(lines).strip():
        raise InputError(f"{path} is empty")
    for number, line in enumerate(lines):
        for separator in SEPARATORS:
            fields = next(csv.reader([line], delimiter=separator), [])
            words = [field.strip().lower() for field in fields]
            if len(set(words) & set(COLUMNS)) >= 2:
                return Layout(separator, number + 1, len(fields), column_positions(fields, path))
            # Nothing is skipped here: a line above the first good row may be a damaged event.
            if len(words) == len(COLUMNS) and words[3] in BEHAVIOR_NAMES:
                return Layout(separator, 0, len(COLUMNS), column_positions(COLUMNS, path))
    raise InputError(
        f"{path}, line 1: expected a header with the columns {', '.join(COLUMNS)}, "
        "or rows of those five as in Taobao's UserBehavior.csv"
    )


def line_of_row(path: Path, layout: Layout, row: int) -> int:
    """The line number of a row of events; they differ by empty and quoted lines."""

    def line_numbers() -> Iterator[int]:
        with path.open(encoding="utf-8-sig", errors="replace", newline="") as file:
            rows = csv.reader(islice(file, layout.skipped_lines, None), delimiter=layout.separator)
            yield from (layout.skipped_lines + rows.line_num for fields in rows if fields)

    return next(islice(line_numbers(), row, None))
