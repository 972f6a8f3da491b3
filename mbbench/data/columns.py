"""Columns on disk, written block by block and mapped into every process that reads them."""

import io
import pickle
from collections.abc import Iterable, Mapping
from pathlib import Path
from typing import Any

import numpy as np

Block = Mapping[str, np.ndarray]
_SUFFIX = ".column"


def write_columns(folder: Path, blocks: Iterable[Block]) -> None:
    for block in blocks:
        for name, values in block.items():
            with (folder / f"{name}.{values.dtype}{_SUFFIX}").open("ab") as file:
                file.write(np.ascontiguousarray(values).data)


def open_columns(folder: Path) -> dict[str, np.ndarray]:
    return {file.name.split(".")[0]: _open(file) for file in folder.glob(f"*{_SUFFIX}")}


def joined(blocks: Iterable[Block]) -> dict[str, np.ndarray]:
    """What writing the blocks and opening them would give, in memory."""
    parts: dict[str, list[np.ndarray]] = {}
    for block in blocks:
        for name, values in block.items():
            parts.setdefault(name, []).append(values.ravel())
    return {name: np.concatenate(values) for name, values in parts.items()}


def _open(file: Path) -> np.ndarray:
    dtype = file.name.split(".")[1]
    return np.asarray(np.memmap(file, dtype, "r")) if file.stat().st_size else np.zeros(0, dtype)


def _reopen(file: Path, shape: tuple[int, ...]) -> np.ndarray:
    return _open(file).reshape(shape)


class _ByReference(pickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, np.ndarray) and value.flags.c_contiguous:
            mapped = value.base
            while isinstance(mapped, np.ndarray) and not isinstance(mapped, np.memmap):
                mapped = mapped.base
            if isinstance(mapped, np.memmap) and mapped.size == value.size and mapped.filename:
                return _reopen, (Path(mapped.filename), value.shape)
        return NotImplemented


def pickled(value: object) -> bytes:
    """For another process of ours. A mapped column travels as its path."""
    _ByReference(buffer := io.BytesIO(), protocol=4).dump(value)
    return buffer.getvalue()
