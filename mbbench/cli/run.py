from typing import Annotated, Any

from typer import Option

from mbbench.cli.options import Models, names
from mbbench.cli.suite_command import Listing, suite_command


@suite_command
def run(
    _: Any,
    suite: Annotated[str, Option(help="table1, table1-long, topn or FILE.toml.")] = "table1",
    models: Models = None,
) -> Listing:
    """Train a suite's models and print its table."""
    from mbbench.experiments.suite import load_suite

    return load_suite(suite), names(models)
