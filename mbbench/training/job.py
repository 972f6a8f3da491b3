"""What the loop and the experiments need from a task."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
import pandas as pd
from torch import Tensor

from mbbench.config import Config
from mbbench.data.simulator import Shop
from mbbench.training.device import Device
from mbbench.training.model import Model


@dataclass(frozen=True)
class Workload:
    """A fixed amount of work to time, the same for every model."""

    batch: Any
    """One training batch."""
    score: Callable[[], object]
    scored: int
    request: Callable[[int], object] | None = None
    """Score the n-th sample alone."""


class Job(ABC):
    """One model on one prepared dataset. Each task subclasses this once."""

    protocol_class: ClassVar[type[Config]]
    profiles: ClassVar[Mapping[str, Mapping[str, Any]]]
    """Each profile's settings, where they differ from the defaults."""
    precisions: ClassVar[Sequence[str]] = ("fp32", "bf16")
    default_shop: ClassVar[Shop]
    """The simulated data that runs use when given none."""
    metrics: ClassVar[ModuleType]
    """Has `measure`, and names the metric `WATCHED` by early stopping."""

    def __init__(self, model: Model, device: Device) -> None:
        self.model = model.to(device.name)
        self.device = device

    @classmethod
    @abstractmethod
    def prepare(cls, content: Any, protocol: Any) -> Any:
        """Split a dataset, once for all models, or refuse it.

        The result has its `protocol`, the content's `digest` and a `summary()` for captions.
        """

    @classmethod
    @abstractmethod
    def check(cls, model_class: Any, config: Any, data: Any) -> None:
        """Raise InputError if the model, so configured, cannot run on this data."""

    @classmethod
    @abstractmethod
    def create(cls, model_class: Any, config: Any, data: Any, device: Device) -> "Job":
        """Build the model, with whatever it learns without gradients."""

    @property
    @abstractmethod
    def max_rounds(self) -> int:
        """A round is the training between two validations."""

    @abstractmethod
    def batches(self, rng: np.random.Generator) -> Sequence[Any]:
        """One round's batches."""

    @abstractmethod
    def losses(self, batch: Any) -> Iterator[Tensor]:
        """The batch's loss, in parts that are backpropagated one at a time."""

    @abstractmethod
    def examples(self, split: str) -> pd.DataFrame:
        """The model's result for each example of a split."""

    def measure(self, examples: pd.DataFrame) -> dict[str, float]:
        return {name: estimate.value for name, estimate in self.metrics.measure(examples).items()}

    @abstractmethod
    def workload(self, size: int) -> Workload: ...

    @property
    def smallest_workload(self) -> int:
        """The fewest samples whose step runs at a full batch's rate and needs its memory."""
        return self.model.config.batch_size
