from collections.abc import Iterator
from pathlib import Path
from typing import Annotated, Any

from typer import Argument, Option, Typer

from mbbench.cli.options import Assignments, PlainFormat
from mbbench.errors import InputError

app = Typer(help="Describe and simulate datasets.", no_args_is_help=True)


@app.command()
def stats(
    path: Annotated[
        Path | None, Argument(help="A file or folder. Default: a simulated shop.")
    ] = None,
    format_: Annotated[PlainFormat, Option("--format")] = PlainFormat.text,
    assignments: Assignments = None,
) -> None:
    """Count a dataset's events, edges and samples."""
    from tabulate import tabulate

    from mbbench.config import parse_assignments
    from mbbench.data.simulator import Shop
    from mbbench.data.sources import open_dataset, simulated_dataset
    from mbbench.experiments.dataset_facts import dataset_facts
    from mbbench.report.render import to_json

    dataset = open_dataset(path) if path else simulated_dataset(Shop())
    facts = dataset_facts(dataset, parse_assignments(assignments or ()))
    text = (
        tabulate(_lines(facts), tablefmt="plain", disable_numparse=True, preserve_whitespace=True)
        + "\n"
    )
    print(to_json(facts) if format_ == "json" else text, end="")


def _lines(facts: dict[str, Any], depth: int = 0) -> Iterator[tuple[str, str]]:
    for key, value in facts.items():
        label = "  " * depth + key.replace("_", " ")
        if isinstance(value, dict):
            yield label, ""
            yield from _lines(value, depth + 1)
        else:
            yield label, {int: "{:,}", float: "{:,.3f}"}.get(type(value), "{}").format(value)


@app.command()
def simulate(
    path: Annotated[Path, Argument(help="A .csv or .parquet file to write.")],
    events: Annotated[int, Option(min=1)] = 100_000,
    history: Annotated[int, Option(min=4, help="The mean number of events per user.")] = 100,
    items: Annotated[int, Option(help="About how many items the shop offers.")] = 4_000_000,
    seed: Annotated[int, Option(min=0)] = 0,
    force: Annotated[bool, Option("--force", help="Replace the file if it exists.")] = False,
) -> None:
    """Write a simulated shop's event log."""
    from mbbench.data.simulator import Shop
    from mbbench.data.sources import write_simulation

    if path.exists() and not force:
        raise InputError(f"{path} exists; --force replaces it")
    values = {"events": events, "history": history, "items": items, "seed": seed}
    write_simulation(Shop.checked(values, "simulate"), path)
    print(f"{path}: {events:,} simulated events")
