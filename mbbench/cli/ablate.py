from typing import Annotated, Any

from typer import Argument

from mbbench.cli.options import Models, names
from mbbench.cli.suite_command import Listing, suite_command


@suite_command
def ablate(
    _: Any,
    model: Annotated[str, Argument(help="A model with named ablations; see `mbbench models`.")],
    models: Models = None,
) -> Listing:
    """Train a model and each of its ablations, and test the differences."""
    from mbbench.experiments.studies import ablation

    return ablation(model.lower()), names(models)
