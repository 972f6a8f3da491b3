"""Grids as text and as Markdown."""

import re
import textwrap
from collections.abc import Sequence

from tabulate import SEPARATING_LINE, tabulate

from mbbench.report.grid import Cell, Grid


def _headers(grid: Grid, separator: str) -> list[str]:
    """With one dataset the caption names it; with several, every header has to."""
    several = sum(bool(title) for title, _ in grid.groups) > 1
    return [
        f"{title}{separator}{header}" if several and title else header
        for title, headers in grid.groups
        for header in headers
    ]


def _joined(value: str, cell: Cell, mark: str) -> str:
    return value + (f" ± {cell.spread}" if cell.spread else "") + mark


def to_text(grids: Sequence[Grid]) -> str:
    parts = []
    for grid in grids:
        rows: list[Sequence[str]] = []
        for section in grid.sections:
            rows += [[_joined(cell.text, cell, cell.mark) for cell in row] for row in section]
            rows.append(SEPARATING_LINE)
        parts += [
            tabulate(rows[:-1], _headers(grid, "\n"), disable_numparse=True),
            textwrap.fill(grid.caption, 100),
        ]
    return "\n\n".join(parts) + "\n"


def _escape(text: str) -> str:
    return re.sub(r"([\\`*_\[\]<>|&~#$])", r"\\\1", " ".join(text.split()))


def _markdown_cell(cell: Cell) -> str:
    emphasised = {"best": "**{}**", "second": "<u>{}</u>", None: "{}"}[cell.emphasis]
    return _joined(emphasised.format(_escape(cell.text)), cell, _escape(cell.mark))


def to_markdown(grids: Sequence[Grid]) -> str:
    parts = []
    for grid in grids:
        rows = [list(map(_markdown_cell, row)) for section in grid.sections for row in section]
        headers = list(map(_escape, _headers(grid, ": ")))
        parts += [
            tabulate(rows, headers, tablefmt="github", disable_numparse=True),
            _escape(grid.caption) + grid.legend,
        ]
    return "\n\n".join(parts) + "\n"
