from typing import Annotated

import typer
from typer import Option

from mbbench.cli import options as opt


def speed(
    models: opt.Models = None,
    lengths: Annotated[
        str | None, Option(metavar="N,M", help="History lengths. Default: 64 to 4096, doubling.")
    ] = None,
    seconds: Annotated[float, Option(min=0, help="How long to time each model's training.")] = 3.0,
    format_: Annotated[opt.Format, Option("--format")] = opt.Format.text,
    data: opt.Data = None,
    profile: Annotated[opt.ProfileName, Option()] = opt.ProfileName.paper,
    assignments: opt.Assignments = None,
    results: opt.Results = opt.RESULTS,
    device: opt.Device = "auto",
    precision: opt.Precision = opt.PrecisionName.auto,
    memory_limit: opt.MemoryLimit = None,
) -> None:
    """Measure throughput, latency and peak memory."""
    from mbbench.config import parse_assignments
    from mbbench.experiments.options import Options
    from mbbench.experiments.speed import measure_speeds
    from mbbench.experiments.store import Store
    from mbbench.report.render import render_speed

    options = Options(
        data=data or (),
        profile=str(profile),
        settings=parse_assignments(assignments or ()),
        device=device,
        precision=str(precision),
        memory_limit=memory_limit,
    )
    record = measure_speeds(opt.names(models), opt.numbers(lengths, "--lengths"), options, seconds)
    print(render_speed(record, format_), end="")
    Store(results).add(record)
    if any(
        way and way.status == "failed" for row in record.rows for way in (row, row.every_position)
    ):
        raise typer.Exit(1)
