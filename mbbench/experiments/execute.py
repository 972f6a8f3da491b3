"""Running a suite: check everything, then do each run that the store lacks."""

from collections.abc import Sequence
from functools import partial

from mbbench.experiments.isolation import RunError, isolated, refuse_over_limit
from mbbench.experiments.memory import memory_limit_mb
from mbbench.experiments.metrics import shown_metrics
from mbbench.experiments.options import Options
from mbbench.experiments.progress import Display, display
from mbbench.experiments.records import DatasetRecord, Outcome, RowRecord, TableRecord
from mbbench.experiments.registry import job_class, model_class
from mbbench.experiments.run import Run, model_source, presentation
from mbbench.experiments.settings import flattened, refuse_unread, resolve_config, resolve_protocol
from mbbench.experiments.store import Store
from mbbench.experiments.suite import Row, Suite


def run_suite(
    suite: Suite, options: Options, store: Store, models: Sequence[str] = ()
) -> TableRecord:
    """`models` names rows to run instead of the suite's own."""
    rows, job = suite.rows(models), job_class(suite.task)
    suite_settings = flattened(suite.settings)
    refuse_unread(suite_settings, suite.task, [*suite.models, *rows])
    refuse_unread(options.settings, suite.task, rows)
    layers = job.profiles[options.profile], suite_settings, options.settings
    protocol = resolve_protocol(suite.task, layers)
    configs = [resolve_config(row, layers) for row in rows]
    device, limit_mb = options.device_for(suite.task), memory_limit_mb(options.memory_limit)
    for row in rows:
        model_source(row.model)  # hashed now, so that a later edit cannot label old code as new
    names = [row.name for row in rows]
    table = TableRecord(
        suite=suite.name,
        title=suite.title,
        task=suite.task,
        kind=suite.kind,
        profile=options.profile,
        precision=device.precision,
        seeds=options.seeds,
        settings=suite_settings | options.settings,
        memory_limit_mb=limit_mb,
        metrics=shown_metrics(suite.task, suite.metrics),
        reference=names.index(suite.reference) if suite.reference in names else 0,
        improvement=suite.improvement,
        speed_references=suite.speed_references,
        rows=[_row_record(row) for row in rows],
        datasets=[],
    )

    prepared = options.prepared(suite.task, protocol, rows, configs, suite.simulator)
    store.root.mkdir(parents=True, exist_ok=True)

    with display(len(prepared) * len(rows) * options.seeds) as progress:
        for dataset, data in prepared:
            summary = data.summary()
            for warning in summary["warnings"]:
                progress.say(f"warning: {dataset.name}: {warning}")
            outcomes = []
            for row, config in zip(rows, configs, strict=True):
                seeds = [seed * model_class(row.model).seeded for seed in range(options.seeds)]
                runs = [Run(row.model, config, data, seed, device) for seed in seeds]
                name = f"{row.name} on {dataset.name}"
                outcomes.append(_run_seeds(name, runs, store, limit_mb, options.force, progress))
            table.datasets.append(
                DatasetRecord(
                    name=dataset.name,
                    origin=dataset.origin,
                    digest=data.digest,
                    simulated=dataset.content.simulated,
                    summary=summary,
                    outcomes=outcomes,
                )
            )
    store.add(table)
    return table


def _row_record(row: Row) -> RowRecord:
    shown = presentation(row.model).model_dump()
    return RowRecord(**shown, variant=row.variant, variant_label=row.label or row.variant, x=row.x)


def _run_seeds(
    name: str, runs: Sequence[Run], store: Store, limit_mb: float, force: bool, progress: Display
) -> Outcome:
    """A row stops at its first failure: a mean over the seeds that survived would flatter it."""
    for index, run in enumerate(runs):
        title = f"{name}, seed {index}"
        just_done = index > run.seed  # a model that no seed changes lists one run for every seed
        stored = store.has(run.key) and (just_done or not force)
        try:
            if not stored:
                with progress.running(title) as report:
                    isolated(partial(run.perform, store), limit_mb, report)
            record = store.run(run.key)
            refuse_over_limit(record.peak_memory_mb, limit_mb)
        except RunError as error:
            progress.finished(f"{title}: {error.status}: {error}", len(runs) - index)
            return Outcome(status=error.status, error=str(error))
        watched = job_class(run.task).metrics.WATCHED
        cost = "stored" if stored else f"{record.total_seconds:.0f} s"
        progress.finished(
            f"{title}: validation {watched} {record.metrics['validation'][watched]:.4f} ({cost})"
        )
    return Outcome(status="ok", runs=[run.key for run in runs])
