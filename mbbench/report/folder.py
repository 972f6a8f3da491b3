"""Writing every table, in every format, and every figure into one folder."""

from collections.abc import Iterator, Sequence
from itertools import count
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from mbbench.experiments.records import SpeedRecord
from mbbench.files import atomic, write_text
from mbbench.report.figures import STYLE, speed_figures, table_figures
from mbbench.report.grid import slug
from mbbench.report.render import SUFFIXES, render_speed, render_tables
from mbbench.report.tables import Table


def write_folder(
    folder: Path, tables: Sequence[Table], speeds: Sequence[SpeedRecord], formats: Sequence[str]
) -> Iterator[Path]:
    """Yield each file as it is written."""
    taken: set[Path] = set()

    def path_for(suffix: str, *words: str) -> Path:
        stem = slug("-".join(words))
        paths = (folder / f"{stem}{f'-{n}' if n > 1 else ''}{suffix}" for n in count(1))
        taken.add(path := next(path for path in paths if path not in taken))
        return path

    def save(figures: Iterator[tuple[str, Figure]], *words: str) -> Iterator[Path]:
        for name, figure in figures:
            for suffix, metadata in ((".pdf", {"CreationDate": None}), (".png", {})):
                with atomic(path := path_for(suffix, *words, name)) as draft:
                    figure.savefig(draft, metadata=metadata)
                yield path

    with matplotlib.rc_context(STYLE):
        for table in tables:
            names = [column.dataset.name for column in table.columns]
            for format_ in formats:
                write_text(
                    path := path_for(SUFFIXES[format_], table.record.suite, *names),
                    render_tables([table], format_),
                )
                yield path
            for column in table.columns:
                yield from save(
                    table_figures(table, column), table.record.suite, column.dataset.name
                )
        for speed in speeds:
            for format_ in formats:
                write_text(
                    path := path_for(SUFFIXES[format_], "speed", speed.rows[0].dataset),
                    render_speed(speed, format_),
                )
                yield path
            yield from save(speed_figures(speed), "speed")
