"""The settings that ranking models share. The defaults are the `paper` profile."""

from typing import Annotated, Self

from pydantic import Field, model_validator

from mbbench.config import OneOrMore
from mbbench.training.model import GradientConfig

QUICK = {"d": 32, "patience": 3, "steps": 1000}


class RankerConfig(GradientConfig):
    """For rankers that learn embeddings."""

    batch_size: int = Field(1024, ge=1)
    patience: int = Field(10, ge=1)
    """Training stops after this many validations without a gain."""
    steps: int = Field(20_000, ge=1)
    """The most training steps."""
    validate_every: int = Field(100, ge=1)
    """Steps between two validations."""
    d: int = Field(64, ge=1, le=1024)
    """The width of an embedding."""
    penalty: float = Field(1e-4, ge=0)
    """The weight of the L2 penalty."""

    @model_validator(mode="after")
    def _ends_on_a_validation(self) -> Self:
        if self.steps % self.validate_every:
            raise ValueError(f"steps must be a multiple of validate_every ({self.validate_every})")
        return self


class CascadeConfig(RankerConfig):
    """For rankers that pass through the behaviors in turn."""

    order: Annotated[tuple[str, ...], OneOrMore] = ()
    """The behaviors to use, in order; by default the whole funnel."""
