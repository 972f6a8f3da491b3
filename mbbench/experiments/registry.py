"""Finding models and tasks by name."""

from functools import cache
from importlib.metadata import EntryPoint, entry_points
from pkgutil import resolve_name

from mbbench.errors import InputError, unknown
from mbbench.training.job import Job
from mbbench.training.model import Model

JOBS = {
    "conversion": "mbbench.conversion.job:ConversionJob",
    "ranking": "mbbench.ranking.job:RankingJob",
}


@cache
def _entries() -> dict[str, EntryPoint]:
    return {entry.name: entry for entry in entry_points(group="mbbench.models")}


def model_names() -> list[str]:
    return sorted(_entries())


def model_class(name: str) -> type[Model]:
    if name not in _entries():
        raise unknown("model", name, _entries())
    try:
        return _entries()[name].load()
    except ImportError as error:
        raise InputError(f"the model {name!r} cannot be loaded: {error}") from error


def job_class(task: str) -> type[Job]:
    if task not in JOBS:
        raise unknown("task", task, JOBS)
    return resolve_name(JOBS[task])
