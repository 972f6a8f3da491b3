"""Personalised ranking that flows through each behavior's graph in turn. Nothing is learned."""

import math
from typing import ClassVar, Self

import numpy as np
import torch
from pydantic import Field, model_validator
from torch import Tensor

from mbbench.ranking.api import (
    Card,
    Config,
    Operator,
    Ranker,
    Scores,
    Training,
    degree_normalised,
)

_TOLERANCE = 1e-4
_USERS_PER_PASS = 32  # keeps the scores in cache


class CascadingRankConfig(Config):
    alpha: float = Field(0.0, ge=0)
    """The pull towards the user's own items under this behavior."""
    beta: float = Field(0.9, ge=0)
    """The pull towards the previous behavior's scores."""

    @model_validator(mode="after")
    def _converges(self) -> Self:
        if not 0.01 <= self.alpha + self.beta < 1:
            raise ValueError("alpha + beta must be at least 0.01 and below 1")
        return self


class CascadingRank(Ranker):
    config_class = CascadingRankConfig
    search_space: ClassVar = {"alpha": [0.0, 0.02, 0.05], "beta": [0.3, 0.5, 0.7, 0.9]}
    card = Card(
        label="CascadingRank",
        citation="CascadingRank, arXiv 2502.11335 (2025)",
        departures=(
            "It iterates until the error bound, not the measured change, is under 1e-4, so that a "
            "user's scores do not depend on who else is scored.",
        ),
        control=True,
    )
    seeded = False
    anchor: Tensor

    def __init__(self, config: CascadingRankConfig, training: Training) -> None:
        super().__init__(config, training)
        smoothing = 1 - config.alpha - config.beta
        self.iterations = 1 + math.ceil(round(math.log(_TOLERANCE, smoothing), 6))
        self.graphs = [
            Operator(degree_normalised(matrix) * smoothing) for matrix in training.matrices.values()
        ]
        self.register_buffer("anchor", torch.zeros(()))  # follows the model to its device

    def scorer(self) -> Scores:
        def scores(users: np.ndarray) -> Tensor:
            # Whole passes, the last filled up with repeats, have the width that multiplies fastest.
            passes = np.resize(users, (-(-len(users) // _USERS_PER_PASS), _USERS_PER_PASS))
            return torch.cat([self._propagate(part) for part in passes], dim=1).T[: len(users)]

        return scores

    def _propagate(self, chosen: np.ndarray) -> Tensor:
        """Item scores, with a column per chosen user."""
        alpha, beta = self.config.alpha, self.config.beta
        user_query = self.anchor.new_zeros(self.data.users, len(chosen))
        user_query[chosen, np.arange(len(chosen))] = 1
        previous = None
        for graph, matrix in zip(self.graphs, self.data.matrices.values(), strict=True):
            item_query = torch.from_numpy(matrix[chosen].T.toarray(order="C")).to(
                self.anchor.device
            )
            users, items = user_query, item_query.div_(item_query.sum(0).clamp_(min=1))
            earlier_users, earlier_items = previous or (users, items)
            user_pull, item_pull = (
                alpha * users + beta * earlier_users,
                alpha * items + beta * earlier_items,
            )
            for _ in range(self.iterations):
                users, items = graph.multiply(items, user_pull), graph.T.multiply(users, item_pull)
            previous = users, items
        return items
