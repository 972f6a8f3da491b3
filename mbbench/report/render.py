"""Choosing a format."""

import json
from collections.abc import Sequence

from mbbench.experiments.records import SpeedRecord
from mbbench.report.accuracy import accuracy_grid
from mbbench.report.data import tables_csv, tables_json, to_csv
from mbbench.report.latex import to_latex
from mbbench.report.plain import to_markdown, to_text
from mbbench.report.speed import speed_grids, speed_json
from mbbench.report.tables import Table

SUFFIXES = {"text": ".txt", "markdown": ".md", "latex": ".tex", "csv": ".csv", "json": ".json"}
_GRID_FORMATS = {"text": to_text, "markdown": to_markdown, "latex": to_latex}


def to_json(value: object) -> str:
    return json.dumps(value, indent=2, allow_nan=False) + "\n"


def render_tables(tables: Sequence[Table], format_: str) -> str:
    if format_ in _GRID_FORMATS:
        return _GRID_FORMATS[format_]([accuracy_grid(table) for table in tables])
    return tables_csv(tables) if format_ == "csv" else to_json(tables_json(tables))


def render_speed(record: SpeedRecord, format_: str) -> str:
    if format_ in _GRID_FORMATS:
        return _GRID_FORMATS[format_](list(speed_grids(record)))
    return to_csv(speed_json(record)["rows"]) if format_ == "csv" else to_json(speed_json(record))
