"""Benchmarks for multi-behavior recommenders. The functions here are those of `mbbench.api`."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from mbbench.api import check, load, predict, recommend, results, run, tune
    from mbbench.data.sources import Dataset
    from mbbench.errors import InputError

__all__ = [
    "Dataset",
    "InputError",
    "check",
    "load",
    "predict",
    "recommend",
    "results",
    "run",
    "tune",
]


def __getattr__(name: str) -> Any:
    """Loaded on first use, so that the command line starts without torch."""
    if name in __all__:
        return getattr(import_module("mbbench.api"), name)
    raise AttributeError(f"module 'mbbench' has no attribute {name!r}")
