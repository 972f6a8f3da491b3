"""What every model has, whatever its task."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, ClassVar

from pydantic import Field
from torch import nn

from mbbench.config import Config


@dataclass(frozen=True)
class Ablation:
    label: str
    settings: Mapping[str, Any]


@dataclass(frozen=True)
class Card:
    """How a model is presented."""

    label: str
    citation: str = ""
    departures: Sequence[str] = ()
    """Where the model differs from its paper, or settles what the paper leaves open."""
    ablations: Mapping[str, Ablation] = field(default_factory=dict)
    control: bool = False
    adapted: bool = False
    """The paper could not be followed as published; every table says so."""


class GradientConfig(Config):
    """Settings of a model that the training loop fits."""

    batch_size: int = Field(512, ge=1)
    learning_rate: float = Field(1e-3, gt=0)
    patience: int = Field(2, ge=1)
    """Training stops after this many validations without a gain."""


@dataclass(frozen=True)
class Stage:
    """A stretch of training with its own optimizer. It ends on its best validated weights."""

    name: str
    parameters: Sequence[nn.Parameter]
    learning_rate: float


class Model(nn.Module):
    """Subclass a task's own base class, not this one."""

    card: ClassVar[Card]
    task: ClassVar[str]
    config_class: ClassVar[type[Config]] = Config
    seeded: ClassVar[bool] = True
    """False if no seed can change the result; one run then serves for all."""

    def __init__(self, config: Any) -> None:
        super().__init__()
        self.config = config

    @property
    def parameter_count(self) -> int:
        return sum(parameter.numel() for parameter in self.parameters())

    def stages(self) -> Iterator[Stage]:
        """Yield each stage when the model is ready for it. Outside this, be as in the last one."""
        if isinstance(self.config, GradientConfig):
            yield Stage("training", list(self.parameters()), self.config.learning_rate)
