"""From what a user names on the command line to a dataset, and back to a file."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import chain
from pathlib import Path

import pyarrow as pa
from pyarrow import csv, parquet

from mbbench.data.interactions import Interactions
from mbbench.data.log import EventLog
from mbbench.data.pair_folders import is_pair_folder, read_pair_folder
from mbbench.data.readers import log_from_table, read_log
from mbbench.data.simulator import Shop, simulate
from mbbench.errors import InputError
from mbbench.files import atomic

_LOG_SUFFIXES = (".csv", ".tsv", ".parquet")


@dataclass(frozen=True)
class Dataset:
    name: str
    origin: str
    """The path or simulator that it came from."""
    content: EventLog | Interactions


def simulated_log(shop: Shop) -> EventLog:
    return log_from_table(pa.concat_tables(simulate(shop)))


def simulated_dataset(shop: Shop) -> Dataset:
    return Dataset("simulated shop", "simulator", simulated_log(shop))


def open_dataset(path: Path) -> Dataset:
    if not path.exists():
        raise InputError(f"{path}: no such file or folder")
    if is_pair_folder(path):
        return Dataset(path.resolve().name, str(path.resolve()), read_pair_folder(path))
    file = _only_log(path) if path.is_dir() else path
    log = read_log(file)
    return Dataset(file.stem + " (simulated)" * log.simulated, str(file.resolve()), log)


def open_datasets(paths: Sequence[Path]) -> list[Dataset]:
    """Files with the same name are told apart by their folders."""
    datasets = [open_dataset(path) for path in paths]
    if len({dataset.origin for dataset in datasets}) < len(datasets):
        raise InputError("the same --data is given twice")
    names = [dataset.name for dataset in datasets]
    return [
        replace(dataset, name=f"{Path(dataset.origin).parent.name}/{dataset.name}")
        if names.count(dataset.name) > 1
        else dataset
        for dataset in datasets
    ]


def _only_log(folder: Path) -> Path:
    logs = sorted(path for path in folder.iterdir() if path.suffix.lower() in _LOG_SUFFIXES)
    if len(logs) != 1:
        raise InputError(f"{folder} holds {len(logs)} CSV, TSV or Parquet files; name one log")
    return logs[0]


def write_simulation(shop: Shop, path: Path) -> None:
    writers = {".csv": _csv_writer, ".parquet": parquet.ParquetWriter}
    if path.suffix.lower() not in writers:
        raise InputError(f"{path}: the name must end in .csv or .parquet")
    chunks = simulate(shop)
    first = next(chunks)
    with atomic(path) as draft, writers[path.suffix.lower()](draft, first.schema) as writer:
        for chunk in chain([first], chunks):
            writer.write_table(chunk)


def _csv_writer(path: Path, schema: pa.Schema) -> csv.CSVWriter:
    unquoted = csv.WriteOptions(quoting_style="none", quoting_header="none")
    return csv.CSVWriter(path, schema, write_options=unquoted)
