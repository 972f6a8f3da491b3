"""What every command that trains a table has in common: its options, and printing the table."""

import inspect
from collections.abc import Callable, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import typer

from mbbench.cli import options as opt

if TYPE_CHECKING:
    from mbbench.experiments.options import Options
    from mbbench.experiments.suite import Suite

Listing = tuple["Suite", Sequence[str]]
"""A suite, and any rows to run instead of its own."""


def _execute(
    list_runs: Callable[["Options"], Listing],
    *,
    data: opt.Data = None,
    profile: opt.Profile = None,
    seeds: opt.Seeds = 3,
    assignments: opt.Assignments = None,
    results: opt.Results = opt.RESULTS,
    device: opt.Device = "auto",
    precision: opt.Precision = opt.PrecisionName.auto,
    memory_limit: opt.MemoryLimit = None,
    force: opt.Force = False,
) -> None:
    from mbbench.config import parse_assignments
    from mbbench.experiments.execute import run_suite
    from mbbench.experiments.options import Options
    from mbbench.experiments.store import Store
    from mbbench.report.render import render_tables
    from mbbench.report.tables import build_table

    options = Options(
        data=data or (),
        profile=str(profile or ("paper" if data else "quick")),
        seeds=seeds,
        settings=parse_assignments(assignments or ()),
        device=device,
        precision=str(precision),
        memory_limit=memory_limit,
        force=force,
    )
    store, (suite, models) = Store(results), list_runs(options)
    record = run_suite(suite, options, store, models)
    print(render_tables([build_table(record, store)], "text"), end="")
    if any(
        outcome.status == "failed" for dataset in record.datasets for outcome in dataset.outcomes
    ):
        raise typer.Exit(1)


def suite_command(list_runs: Callable[..., Listing]) -> Callable[..., None]:
    """Turn a function that lists runs into a command with its own options and the shared ones.

    The function's first parameter receives the shared ones.
    """
    _, *own = inspect.signature(list_runs).parameters.values()
    shared = list(inspect.signature(_execute).parameters.values())[1:]

    def command(**values: Any) -> None:
        chosen = {parameter.name: values.pop(parameter.name) for parameter in own}
        _execute(partial(list_runs, **chosen), **values)

    parameters = [*own, *shared]
    command.__name__, command.__doc__ = list_runs.__name__, list_runs.__doc__
    command.__signature__ = inspect.Signature(parameters)  # type: ignore[attr-defined]
    command.__annotations__ = {parameter.name: parameter.annotation for parameter in parameters}
    return command
