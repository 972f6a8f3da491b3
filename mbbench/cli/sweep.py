from typing import Annotated, Any

from typer import Option, Typer

from mbbench.cli.options import Models, names, numbers
from mbbench.cli.suite_command import Listing, suite_command

app = Typer(help="Train models over a range of one setting.", no_args_is_help=True)


@app.command()
@suite_command
def depth(
    _: Any,
    models: Models = "tga",
    layers: Annotated[str, Option(metavar="N,M", help="The depths to try.")] = "1,2,3,4,5",
) -> Listing:
    """Accuracy against the number of layers."""
    from mbbench.experiments.studies import depth_sweep

    return depth_sweep(names(models), numbers(layers, "--layers")), ()


@app.command()
@suite_command
def order(options: Any, models: Models = "mba") -> Listing:
    """Accuracy with subsets and orders of the behaviors."""
    from mbbench.experiments.studies import order_sweep

    return order_sweep(names(models), options), ()
