"""The run store. Every write is atomic, and reading needs no torch.

runs/<key>/      run.json, validation.parquet, test.parquet, weights.safetensors
runs/tables/     one file for each command that made a table
runs/speed/      one file for each `mbbench speed`
"""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from pathlib import Path
from typing import TypeVar
from uuid import uuid4

import pandas as pd

from mbbench.errors import InputError
from mbbench.experiments.records import FORMAT, Record, RunRecord, SpeedRecord, TableRecord
from mbbench.files import atomic, write_text

R = TypeVar("R", bound=Record)
_FOLDERS: dict[type[Record], str] = {TableRecord: "tables", SpeedRecord: "speed"}


@dataclass(frozen=True)
class Store:
    results: Path

    @property
    def root(self) -> Path:
        return self.results / "runs"

    def has(self, key: str) -> bool:
        return (self.root / key / "run.json").is_file()

    def save_run(
        self, record: RunRecord, examples: Mapping[str, pd.DataFrame], weights: bytes
    ) -> None:
        with atomic(self.root / record.key) as folder:
            folder.mkdir()
            for split, frame in examples.items():
                frame.to_parquet(folder / f"{split}.parquet", index=False)
            (folder / "weights.safetensors").write_bytes(weights)
            (folder / "run.json").write_text(record.model_dump_json(indent=1), encoding="utf-8")

    def run(self, key: str) -> RunRecord:
        return _read(self.root / key / "run.json", RunRecord)

    def examples(self, key: str, split: str) -> pd.DataFrame:
        path = self.root / key / f"{split}.parquet"
        try:
            return pd.read_parquet(path)
        except (OSError, ValueError) as error:
            raise _damaged(path) from error

    def weights(self, key: str) -> Path:
        return self.root / key / "weights.safetensors"

    def add(self, record: TableRecord | SpeedRecord) -> None:
        name = f"{record.created:%Y%m%dT%H%M%S}-{uuid4().hex[:8]}.json"
        write_text(self.root / _FOLDERS[type(record)] / name, record.model_dump_json(indent=1))

    def newest_first(self, kind: type[R]) -> list[R]:
        records = [_read(path, kind) for path in (self.root / _FOLDERS[kind]).glob("*.json")]
        return sorted(records, key=lambda record: record.created, reverse=True)


def _read(path: Path, kind: type[R]) -> R:
    try:
        values = json.loads(path.read_bytes())
        if values["format"] > FORMAT:
            raise InputError(
                f"{path} has format {values['format']}, from a newer mbbench; upgrade to read it"
            )
        return kind.model_validate(values)
    except (FileNotFoundError, ValueError, KeyError, TypeError) as error:
        raise _damaged(path) from error


def _damaged(path: Path) -> InputError:
    return InputError(
        f"{path} is missing or damaged; remove it and repeat its command with --force"
    )
