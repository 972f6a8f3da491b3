"""EASE: item-item ridge regression with a zero diagonal, in closed form."""

from typing import ClassVar

import numpy as np
import torch
from pydantic import Field
from scipy.sparse import csr_array
from torch import Tensor

from mbbench.ranking.api import (
    Card,
    Config,
    InputError,
    LogRange,
    Operator,
    Ranker,
    Scores,
    Training,
)

LIMIT = 30_000  # on the smaller of users and items; two such float32 squares take 7.2 GB
_ROWS_PER_CHUNK = 512


class EASEConfig(Config):
    ridge: float = Field(500.0, gt=0)
    """The L2 penalty."""
    auxiliary_weight: float = Field(1.0, ge=0)
    """What each other behavior adds to a pair; the target adds 1."""


def _inverse_gram(rows: csr_array, ridge: float) -> Tensor:
    """(rows · rowsᵀ + ridge · I)⁻¹"""
    gram, operator = torch.empty(rows.shape[0], rows.shape[0]), Operator(rows)
    for start in range(0, len(gram), _ROWS_PER_CHUNK):
        chunk = slice(start, start + _ROWS_PER_CHUNK)
        gram[:, chunk] = operator(torch.from_numpy(rows[chunk].T.toarray()))
    gram.diagonal().add_(ridge)
    gram = torch.linalg.cholesky(gram)
    return torch.cholesky_inverse(gram).T  # symmetric; this view of it is the contiguous one


class EASE(Ranker):
    """With P = (XᵀX + λI)⁻¹ the scores are X − XP / diag(P).

    Where users are fewer than items, XP = (XXᵀ + λI)⁻¹X and λ diag(P) = 1 − diag(XᵀXP).
    """

    config_class = EASEConfig
    search_space: ClassVar = {"ridge": LogRange(10, 1e5), "auxiliary_weight": LogRange(0.03, 3)}
    card = Card(
        label="EASE",
        citation="Steck, Embarrassingly Shallow Autoencoders for Sparse Data, WWW 2019",
        departures=("Fitted to a weighted sum of all behaviors.",),
        control=True,
    )
    seeded = False
    inverse: Tensor
    diagonal: Tensor

    @classmethod
    def check(cls, config: EASEConfig, training: Training) -> None:
        if min(training.users, training.items) > LIMIT:
            raise InputError(
                f"it needs at most {LIMIT:,} users or {LIMIT:,} items; leave it out with --models"
            )

    def __init__(self, config: EASEConfig, training: Training) -> None:
        super().__init__(config, training)
        *others, target = training.matrices.values()
        self.matrix = sum((matrix * config.auxiliary_weight for matrix in others), target)
        self.by_item, self.dual = Operator(self.matrix).T, training.users < training.items
        inverse = _inverse_gram(self.matrix if self.dual else self.by_item.matrix, config.ridge)
        # Refitting takes about as long as reading it would, so the inverse is not stored.
        self.register_buffer("inverse", inverse, persistent=False)
        diagonal = inverse.diagonal().clone()
        if self.dual:
            chunks = np.array_split(
                np.arange(training.users), -(-training.users // _ROWS_PER_CHUNK)
            )
            explained = sum((self._rows(users) * self._solved(users)).sum(0) for users in chunks)
            diagonal = (1 - torch.as_tensor(explained)) / config.ridge
        self.register_buffer("diagonal", diagonal)

    def _rows(self, users: np.ndarray) -> Tensor:
        return torch.from_numpy(self.matrix[users].toarray()).to(self.inverse.device)

    def _solved(self, users: np.ndarray) -> Tensor:
        """These users' rows of XP."""
        if self.dual:
            return self.by_item(self.inverse[users].T).T
        return Operator(self.matrix[users])(self.inverse)

    def scorer(self) -> Scores:
        return lambda users: self._rows(users) - self._solved(users) / self.diagonal
