"""Reading the folder layout of the MBA and CRGCN repositories."""

import json
import re
import warnings
from pathlib import Path

import numpy as np
import pyarrow as pa

from mbbench.data.interactions import HELD_OUT, Interactions, pair_matrix
from mbbench.data.layout import BEHAVIOR_NAMES
from mbbench.data.log import FUNNEL
from mbbench.errors import InputError

_NAMES = BEHAVIOR_NAMES | {"valid": "validation"}
_NOT_PAIRS = re.compile(r"readme|licen[cs]e|.*_dict|\..*")
_MOST_IDS = 100_000_000


def is_pair_folder(path: Path) -> bool:
    return path.is_dir() and any(file.name.lower() == "test.txt" for file in path.iterdir())


def read_pair_folder(folder: Path) -> Interactions:
    files: dict[str, Path] = {}
    for file in sorted(folder.iterdir()):
        stem = file.stem.lower()
        if file.suffix.lower() == ".txt" and not _NOT_PAIRS.fullmatch(stem):
            if (name := _NAMES.get(stem, stem)) in files:
                raise InputError(f"{folder}: {files[name].name} and {file.name} both mean {name}")
            files[name] = file
    if "validation" not in files:
        raise InputError(f"{folder} has no validation.txt")
    sizes = _read_sizes(files.pop("count")) if "count" in files else (None, None)
    pairs = {name: _read_pairs(file) for name, file in files.items()}
    if empty := [files[name] for name in HELD_OUT if not len(pairs[name])]:
        raise InputError(f"{empty[0]} is empty")

    ids = [_ids(pairs, files, column, size) for column, size in enumerate(sizes)]
    shape = len(ids[0]), len(ids[1])
    matrices = {
        name: pair_matrix(
            np.searchsorted(ids[0], rows[:, 0]), np.searchsorted(ids[1], rows[:, 1]), shape
        )
        for name, rows in pairs.items()
    }
    held_out = {name: matrices.pop(name) for name in HELD_OUT}
    # Behaviors that the funnel does not know count as the weakest.
    order = sorted(matrices, key=lambda name: FUNNEL.index(name) if name in FUNNEL else -1)
    user_ids, item_ids = (pa.array(part).cast(pa.string()) for part in ids)
    return Interactions({name: matrices[name] for name in order}, held_out, user_ids, item_ids)


def _read_sizes(file: Path) -> tuple[int, int]:
    try:
        values = json.loads(file.read_bytes())
        sizes = int(values["user"]), int(values["item"])
    except (ValueError, KeyError, TypeError):
        raise InputError(f'{file}: expected sizes as in {{"user": 100, "item": 50}}') from None
    if max(sizes) > _MOST_IDS:
        raise InputError(f"{file}: more than {_MOST_IDS:,} users or items")
    return sizes


def _read_pairs(file: Path) -> np.ndarray:
    try:
        with warnings.catch_warnings(action="ignore"):  # an empty behavior is allowed
            pairs = np.loadtxt(file, np.int64, comments=None, ndmin=2, encoding="utf-8-sig")
        if pairs.size == 0 or (pairs.shape[1] == 2 and pairs.min() >= 0):
            return pairs.reshape(-1, 2)
    except ValueError:
        pass
    with file.open(encoding="utf-8-sig", errors="replace") as lines:
        pair = re.compile(r"\s*([0-9]{1,18}\s+[0-9]{1,18}\s*)?")
        number, line = next(entry for entry in enumerate(lines, 1) if not pair.fullmatch(entry[1]))
    raise InputError(
        f"{file}, line {number}: expected a user and an item number, found {line.strip()[:60]!r}"
    )


def _ids(
    pairs: dict[str, np.ndarray], files: dict[str, Path], column: int, size: int | None
) -> np.ndarray:
    """With a stated size, every id in its range counts, whether or not it occurs."""
    seen = np.concatenate([rows[:, column] for rows in pairs.values()])
    if size is None:
        return np.unique(seen)
    first = min(1, seen.min())
    for name, rows in pairs.items():
        if (largest := rows[:, column].max(initial=0)) >= first + size:
            kind = ("user", "item")[column]
            raise InputError(f"{files[name]}: {kind} {largest} is past the {size} in count.txt")
    return np.arange(first, first + size)
