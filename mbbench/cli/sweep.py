from typing import Annotated

from typer import Option, Typer

from mbbench.cli.groups import grouped
from mbbench.cli.options import Models, model_names, numbers
from mbbench.cli.tabling import Tabling

app = Typer(help="Train models over a range of one setting.", no_args_is_help=True)


@app.command()
@grouped
def depth(
    command: Tabling,
    models: Models = "tga",
    layers: Annotated[str, Option(metavar="N,M", help="The depths to try.")] = "1,2,3,4,5",
) -> None:
    """Accuracy against the number of layers."""
    from mbbench.experiments.studies import depth_sweep

    command.execute(depth_sweep(model_names(models), numbers(layers, "--layers")))


@app.command()
@grouped
def order(command: Tabling, models: Models = "mba") -> None:
    """Accuracy with subsets and orders of the behaviors."""
    from mbbench.experiments.studies import order_sweep

    command.execute(order_sweep(model_names(models), command.options))
