"""Training and scoring one ranking model."""

from collections.abc import Iterator, Sequence
from types import ModuleType
from typing import Any, ClassVar

import numpy as np
import pandas as pd
import torch
from torch import Tensor

from mbbench.data.interactions import Interactions
from mbbench.data.log import EventLog
from mbbench.data.simulator import Shop
from mbbench.ranking import metrics
from mbbench.ranking.contracts import Ranker
from mbbench.ranking.data import Protocol, RankingData, make_data
from mbbench.ranking.ranks import count_ranks
from mbbench.ranking.settings import QUICK
from mbbench.training.device import Device
from mbbench.training.job import Job, Workload


class RankingJob(Job):
    """A batch is the random generator that the model draws it from."""

    protocol_class = Protocol
    profiles: ClassVar = {"quick": QUICK, "paper": {}}
    # The sparse products have no faster bfloat16 form, and 8-bit mantissas would tie the scores.
    precisions = ("fp32",)
    # A small catalogue: among millions of items, so few users would share none.
    default_shop = Shop(events=200_000, items=1_500)
    metrics: ClassVar[ModuleType] = metrics
    model: Ranker

    def __init__(self, model: Ranker, data: RankingData, device: Device) -> None:
        super().__init__(model, device)
        self.data = data

    @classmethod
    def prepare(cls, content: EventLog | Interactions, protocol: Protocol) -> RankingData:
        data = make_data(content, protocol)
        data.refuse_if_unusable()
        return data

    @classmethod
    def check(cls, model_class: Any, config: Any, data: RankingData) -> None:
        model_class.check(config, data.training)

    @classmethod
    def create(
        cls, model_class: Any, config: Any, data: RankingData, device: Device
    ) -> "RankingJob":
        return cls(model_class(config, data.training), data, device)

    @property
    def max_rounds(self) -> int:
        return self.model.config.steps // self.model.config.validate_every

    def batches(self, rng: np.random.Generator) -> Sequence[np.random.Generator]:
        return [rng] * self.model.config.validate_every

    def losses(self, batch: np.random.Generator) -> Iterator[Tensor]:
        yield self.model.loss(batch)

    @torch.no_grad()
    def ranks(self, split: str) -> tuple[np.ndarray, np.ndarray]:
        self.model.eval()
        pairs, device = self.data.held_out[split], torch.device(self.device.name)
        return count_ranks(
            self.model.scorer(), pairs["user"], pairs["item"], self.data.training.target, device
        )

    def examples(self, split: str) -> pd.DataFrame:
        pairs, ids = self.data.held_out[split], self.data.interactions
        above, tied = self.ranks(split)
        columns = {
            "user": ids.user_ids.take(pairs["user"]).to_pandas(),
            "item": ids.item_ids.take(pairs["item"]).to_pandas(),
            "visited": pairs["visited"],
            "above": above,
            "tied": tied,
        }
        return pd.DataFrame(columns)

    def workload(self, size: int) -> Workload:
        """Always a whole batch, and every validation user."""
        users = len(np.unique(self.data.held_out["validation"]["user"]))
        return Workload(np.random.default_rng(0), lambda: self.ranks("validation"), users)
