"""Reading event logs strictly: every row is read, or the first bad one is named."""

import glob
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import duckdb
import pyarrow as pa

from mbbench.data.layout import (
    BEHAVIOR_NAMES,
    COLUMNS,
    column_positions,
    find_layout,
    line_of_row,
)
from mbbench.data.log import FUNNEL, SECOND, EventLog
from mbbench.errors import InputError

Locate = Callable[[int], str]
"""Names the place in the source of a row, counted from 0."""

_YEAR_2100 = 4_102_444_800


def read_log(path: Path) -> EventLog:
    """Read a Parquet file, or a text file with a header or in Taobao's layout."""
    try:
        with _connect() as db:
            stage = _stage_parquet if path.suffix.lower() == ".parquet" else _stage_text
            return _encode(db, str(path), stage(db, path))
    except duckdb.Error as error:
        raise InputError(_explain(path, error)) from None


def log_from_table(table: pa.Table) -> EventLog:
    with _connect() as db:
        _stage(db, db.from_arrow(table), column_positions(table.column_names, Path("table")))
        return _encode(db, "table", lambda row: f"row {row + 1}")


def _connect() -> duckdb.DuckDBPyConnection:
    db = duckdb.connect(config={"autoinstall_known_extensions": False})
    db.execute("SET TimeZone = 'UTC'; SET enable_progress_bar = false")
    return db


def _literal(path: Path) -> str:
    """DuckDB reads a path as a pattern."""
    return glob.escape(str(path.resolve()))


def _stage_parquet(db: duckdb.DuckDBPyConnection, path: Path) -> Locate:
    source = db.read_parquet(_literal(path), hive_partitioning=False)
    _stage(db, source, column_positions(source.columns, path))
    return lambda row: f"row {row + 1}"


def _stage_text(db: duckdb.DuckDBPyConnection, path: Path) -> Locate:
    layout = find_layout(path)
    # Left to guess, DuckDB can settle on a dialect that drops rows without an error.
    source = db.read_csv(
        _literal(path),
        auto_detect=False,
        header=False,
        hive_partitioning=False,
        sep=layout.separator,
        quotechar='"',
        escapechar='"',
        skiprows=layout.skipped_lines,
        columns={f"c{position}": "VARCHAR" for position in range(layout.width)},
    )
    _stage(db, source, layout.positions)
    return lambda row: f"line {line_of_row(path, layout, row)}"


def _stage(
    db: duckdb.DuckDBPyConnection, source: duckdb.DuckDBPyRelation, positions: dict[str, int]
) -> None:
    """Copy the source into the table `raw`, as text and in order."""
    columns = {"category": "NULL::VARCHAR"} | {
        name: f"nullif(trim(#{position + 1}::VARCHAR), '')" for name, position in positions.items()
    }
    source.project(", ".join(f'{sql} AS "{name}"' for name, sql in columns.items())).create("raw")


def _encode(db: duckdb.DuckDBPyConnection, name: str, locate: Locate) -> EventLog:
    simulated = "simulated_probability" in db.table("raw").columns
    behavior = " ".join(
        f"WHEN '{spelling}' THEN {FUNNEL.index(meaning)}"
        for spelling, meaning in BEHAVIOR_NAMES.items()
    )
    db.execute(f"""
        CREATE VIEW parsed AS
        SELECT *, rowid AS row, (CASE lower(behavior) {behavior} END)::TINYINT AS code,
            CASE WHEN regexp_full_match("timestamp", '-?\\d+(\\.\\d*)?')
                THEN try_cast(try_cast("timestamp" AS DOUBLE) * {_time_unit(db, name)} AS BIGINT)
                WHEN regexp_matches("timestamp", '^\\d{{4}}')
                THEN epoch_ms(try_cast("timestamp" AS TIMESTAMPTZ)) END AS time
        FROM raw WHERE coalesce("user", item, category, behavior, "timestamp") IS NOT NULL
    """)
    _refuse_bad_rows(db, name, locate)
    # Codes follow the ids' own order, so they do not depend on the order of the rows.
    for column in ("user", "item", "category"):
        db.execute(f"""
            CREATE TABLE {column}_ids AS
            SELECT id, (row_number() OVER (ORDER BY id) - 1)::INTEGER AS code
            FROM (SELECT DISTINCT "{column}" AS id FROM raw WHERE "{column}" IS NOT NULL)
        """)
    probability = ", coalesce(simulated_probability::FLOAT, 0) AS probability" if simulated else ""
    columns: dict[str, Any] = db.execute(f"""
        SELECT u.code AS "user", i.code AS item, coalesce(c.code, -1) AS category,
            parsed.code AS behavior, time {probability}
        FROM parsed JOIN user_ids u ON u.id = parsed."user" JOIN item_ids i ON i.id = parsed.item
            LEFT JOIN category_ids c ON c.id = parsed.category
        ORDER BY u.code, time, row
    """).fetchnumpy()
    ids = {
        table: pa.table(db.sql(f"SELECT id FROM {table} ORDER BY code"))["id"].combine_chunks()
        for table in ("user_ids", "item_ids")
    }
    return EventLog(**columns, **ids)


def _time_unit(db: duckdb.DuckDBPyConnection, name: str) -> int:
    """Milliseconds in one unit of the log's numeric times."""
    [(typical,)] = db.sql(
        'SELECT approx_quantile(try_cast("timestamp" AS DOUBLE), 0.5) FROM raw'
    ).fetchall()
    if typical is None or typical < _YEAR_2100:
        return SECOND
    if 1e11 < typical < _YEAR_2100 * SECOND:
        return 1
    raise InputError(f"{name}: times such as {typical:.0f} are not Unix seconds or milliseconds")


def _refuse_bad_rows(db: duckdb.DuckDBPyConnection, name: str, locate: Locate) -> None:
    bad = db.sql("""
        SELECT row, code, "user", item, category, behavior, "timestamp" FROM parsed
        WHERE "user" IS NULL OR item IS NULL OR code IS NULL OR time IS NULL ORDER BY row LIMIT 1
    """).fetchall()
    if bad:
        row, code, *values = bad[0]
        fields = dict(zip(COLUMNS, values, strict=True))
        if empty := [key for key, value in fields.items() if value is None and key != "category"]:
            cause = f"the {empty[0]} is empty"
        elif code is None:
            known = ", ".join(BEHAVIOR_NAMES)
            cause = f"unknown behavior {fields['behavior']!r}; known: {known}"
        else:
            cause = f"the time {fields['timestamp']!r} is neither Unix time nor an ISO 8601 date"
        raise InputError(f"{name}, {locate(row)}: {cause}")

    [(last, text)] = db.sql('SELECT max(row), arg_max("timestamp", row) FROM parsed').fetchall()
    if last is None:
        raise InputError(f"{name} holds no events")
    # A file cut inside its last number still parses, as a date decades too early.
    [(shortest,)] = db.sql(
        f'SELECT min(length("timestamp")) FROM raw WHERE rowid < {last}'
    ).fetchall()
    if text.isdigit() and shortest and shortest >= 10 and len(text) < shortest:
        raise InputError(f"{name}, {locate(last)}: the time {text!r} is cut short")


def _explain(path: Path, error: duckdb.Error) -> str:
    text = str(error)
    line = re.search(r"CSV Error on Line: (\d+)", text)
    if not line:
        return f"{path}: {text.splitlines()[0]}"
    if counts := re.search(r"Expected Number of Columns: (\d+) Found: (\d+)", text):
        cause = f"expected {counts[1]} fields, found {counts[2]}"
    else:
        cause = text.partition("Possible")[0].strip().splitlines()[-1]
    return f"{path}, line {line[1]}: {cause}"
