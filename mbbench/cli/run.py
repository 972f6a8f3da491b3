from mbbench.cli.groups import grouped
from mbbench.cli.options import Models, SuiteName, names
from mbbench.cli.tabling import Tabling


@grouped
def run(command: Tabling, suite: SuiteName = "table1", models: Models = None) -> None:
    """Train a suite's models and print its table."""
    from mbbench.experiments.suite import load_suite

    command.execute(load_suite(suite), names(models))
