"""What a user chooses for a command, apart from its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mbbench.config import Config
from mbbench.data.simulator import Shop
from mbbench.data.sources import Dataset, open_datasets, simulated_dataset
from mbbench.errors import InputError
from mbbench.experiments.registry import job_class, model_class
from mbbench.experiments.suite import Row
from mbbench.training.device import Device, choose_device


@dataclass(frozen=True)
class Options:
    data: Sequence[Path] = ()
    profile: str = "quick"
    seeds: int = 3
    settings: dict[str, Any] = field(default_factory=dict)
    device: str = "auto"
    precision: str = "auto"
    memory_limit: str | None = None
    force: bool = False

    def device_for(self, task: str) -> Device:
        allowed = job_class(task).precisions
        if self.precision not in ("auto", *allowed):
            raise InputError(f"{task} models run in {' or '.join(allowed)}, not {self.precision}")
        return choose_device(self.device, self.precision if len(allowed) > 1 else allowed[0])

    def prepared(
        self,
        task: str,
        protocol: Config,
        rows: Sequence[Row] = (),
        configs: Sequence[Config] = (),
        shop: Shop | None = None,
    ) -> list[tuple[Dataset, Any]]:
        """Each dataset with its split, once every row is known to run on it."""
        job, prepared = job_class(task), []
        for dataset in open_datasets(self.data) or [simulated_dataset(shop or job.default_shop)]:
            subject = dataset.name
            try:
                prepared.append((dataset, data := job.prepare(dataset.content, protocol)))
                for row, config in zip(rows, configs, strict=True):
                    subject = f"{row.name} on {dataset.name}"
                    job.check(model_class(row.model), config, data)
            except InputError as error:
                raise InputError(f"{subject}: {error}") from None
        return prepared
