"""From a table's record and its stored runs to its numbers."""

import statistics
from collections.abc import Sequence
from dataclasses import dataclass, field

from mbbench.errors import InputError, unknown
from mbbench.estimates import Estimate
from mbbench.experiments.metrics import METRICS
from mbbench.experiments.records import DatasetRecord, Outcome, RowRecord, RunRecord, TableRecord
from mbbench.experiments.store import Store
from mbbench.report.significance import LEVEL, TESTS, holm


@dataclass
class Score:
    mean: float
    std: float | None
    difference: float | None = None
    """From the reference row."""
    p: float | None = None
    verdict: str | None = None
    """"better" or "worse" than the reference, where that is significant."""


@dataclass
class Result:
    row: RowRecord
    outcome: Outcome
    runs: list[RunRecord]
    scores: dict[str, Score] = field(default_factory=dict)
    speed: float | None = None

    @property
    def still_improving(self) -> bool:
        return any(run.still_improving for run in self.runs)


@dataclass
class Column:
    """Every row's result on one dataset."""

    dataset: DatasetRecord
    results: list[Result]
    speed_reference: RowRecord | None = None


@dataclass
class Table:
    record: TableRecord
    columns: list[Column]
    split: str
    test: str


def latest_records(store: Store, suite: str | None = None) -> list[TableRecord]:
    """The newest table of each suite and dataset. Datasets that were run together stay together."""
    records, seen = [], set()
    stored = store.newest_first(TableRecord)
    for record in stored:
        fresh = [data for data in record.datasets if (record.suite, data.origin) not in seen]
        seen |= {(record.suite, data.origin) for data in fresh}
        if fresh and suite in (None, record.suite):
            records.append(record.model_copy(update={"datasets": fresh}))
    if suite and not records:
        raise unknown("stored suite", suite, (record.suite for record in stored))
    return sorted(records, key=lambda record: (record.suite, record.datasets[0].name))


def build_table(
    record: TableRecord, store: Store, split: str = "test", test: str = "clustered"
) -> Table:
    columns = []
    for dataset in record.datasets:
        results = [
            Result(row, outcome, [store.run(key) for key in outcome.runs])
            for row, outcome in zip(record.rows, dataset.outcomes, strict=True)
        ]
        runs = [run for result in results for run in result.runs]
        if any(run.data != dataset.digest or run.protocol != runs[0].protocol for run in runs):
            raise InputError(
                f"{record.suite} on {dataset.name} mixes runs of different data or protocols"
            )
        measure = METRICS[record.task].measure
        estimates = [
            [measure(store.examples(run.key, split)) for run in result.runs] for result in results
        ]
        for metric in next((seeds[0] for seeds in estimates if seeds), {}):
            _score(
                record, results, metric, [[seed[metric] for seed in row] for row in estimates], test
            )
        columns.append(Column(dataset, results, _relate_speeds(results, record.speed_references)))
    return Table(record, columns, split, test)


def direction(task: str, metric: str) -> int:
    return -1 if metric in METRICS[task].LOWER_IS_BETTER else 1


def _score(
    record: TableRecord, results: list[Result], metric: str, rows: list[list[Estimate]], test: str
) -> None:
    scores: dict[int, Score] = {}
    for index, seeds in enumerate(rows):
        if values := [seed.value for seed in seeds]:
            spread = statistics.stdev(values) if len(values) > 1 else None
            scores[index] = results[index].scores[metric] = Score(statistics.mean(values), spread)
    if (reference := scores.pop(record.reference, None)) is None:
        return
    tested = []
    for index, score in scores.items():
        score.difference = score.mean - reference.mean
        if (p := TESTS[test](rows[index], rows[record.reference])) is not None:
            tested.append((score, p))
    for (score, _), corrected in zip(tested, holm([p for _, p in tested]), strict=True):
        score.p = corrected
        if corrected < LEVEL:
            gain = (score.mean - reference.mean) * direction(record.task, metric)
            score.verdict = "better" if gain > 0 else "worse"


def _seconds_per_sample(result: Result, hardware: str) -> float | None:
    rates = [run.rates for run in result.runs if run.rates and run.hardware == hardware]
    seconds = [1 / rate.train_samples_per_s + 1 / rate.infer_samples_per_s for rate in rates]
    return statistics.median(seconds) if seconds else None


def _relate_speeds(results: list[Result], references: Sequence[str]) -> RowRecord | None:
    """Set each row's speed against the first reference that finished, on the same hardware."""
    plain = {
        result.row.model: result for result in results if result.runs and not result.row.variant
    }
    reference = next((plain[model] for model in references if model in plain), None)
    if reference is None:
        return None
    hardware = reference.runs[0].hardware
    unit = _seconds_per_sample(reference, hardware)
    for result in results:
        if unit and (seconds := _seconds_per_sample(result, hardware)):
            result.speed = unit / seconds
    return reference.row
