"""What a user chooses for a command, apart from its rows."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from mbbench.data.simulator import Shop
from mbbench.data.sources import Dataset, open_datasets, simulated_dataset
from mbbench.errors import InputError
from mbbench.experiments.registry import job_class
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

    def datasets(self, task: str, shop: Shop | None = None) -> list[Dataset]:
        return open_datasets(self.data) or [simulated_dataset(shop or job_class(task).default_shop)]
