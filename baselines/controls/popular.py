"""The most bought items, for everyone."""

import torch
from torch import Tensor

from mbbench.ranking.api import Card, Config, Ranker, Scores, Training


class Popular(Ranker):
    card = Card(label="Popular", control=True)
    seeded = False
    purchases: Tensor

    def __init__(self, config: Config, training: Training) -> None:
        super().__init__(config, training)
        self.register_buffer("purchases", torch.from_numpy(training.target.sum(0)))

    def scorer(self) -> Scores:
        return lambda users: self.purchases.repeat(len(users), 1)
