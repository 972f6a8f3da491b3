"""From samples to tensors. Histories lie end to end, oldest event first, without padding."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mbbench.conversion.samples import ConversionData, Samples
from mbbench.data.arrays import ranges, starts_of
from mbbench.data.log import SECOND

OTHER, SAME_CATEGORY, SAME_ITEM = range(3)


@dataclass(frozen=True)
class Sizes:
    """What a model needs to know of the data to size its tables. Id row 0 means unknown."""

    items: int
    categories: int
    users: int
    behaviors: int
    length: int
    base_rate: float
    """The share of training clicks that convert."""


@dataclass(frozen=True)
class Histories:
    """All that an encoder may see. Tensors have an entry per event."""

    lengths: np.ndarray
    item: Tensor
    category: Tensor
    behavior: Tensor
    age: Tensor
    """Seconds before the click."""
    gap: Tensor
    """Seconds since the history's previous event; -1 for its first."""
    position: Tensor
    """0 for the latest event."""
    predecessors: Tensor
    """Shape (edge view, event): the event that the incoming edge starts at, or -1."""


@dataclass(frozen=True)
class Batch:
    """Tensors have an entry per sample, except `relation` and `owner`, which have one per event."""

    histories: Histories
    relation: Tensor
    """To the candidate, by the true ids: OTHER, SAME_CATEGORY or SAME_ITEM."""
    owner: Tensor
    item: Tensor
    category: Tensor
    user: Tensor

    def __len__(self) -> int:
        return len(self.item)


def _vocabulary(codes: np.ndarray, counted: np.ndarray, min_count: int) -> np.ndarray:
    """Each code's table row. The extra last entry serves the code -1."""
    frequent = np.bincount(codes[counted & (codes >= 0)], minlength=codes.max() + 2) >= min_count
    return np.cumsum(frequent) * frequent


class Assembler:
    def __init__(self, data: ConversionData, min_count: int, device: str = "cpu") -> None:
        self.log, self.device = data.log, device
        log, known = data.log, data.log.time < data.training_end
        self.items, self.categories, self.users = (
            _vocabulary(codes, known, min_count) for codes in (log.item, log.category, log.user)
        )
        self.sizes = Sizes(
            items=int(self.items.max()) + 1,
            categories=int(self.categories.max()) + 1,
            users=int(self.users.max()) + 1,
            behaviors=len(log.behaviors),
            length=data.protocol.length,
            base_rate=float(data.splits["train"].label.mean()),
        )

    def tensor(self, values: np.ndarray, dtype: type = np.int64) -> Tensor:
        return torch.from_numpy(values.astype(dtype, copy=False)).to(self.device)

    def __call__(self, samples: Samples) -> Batch:
        log, lengths, click = self.log, samples.length, samples.click

        def spread(per_sample: np.ndarray) -> np.ndarray:
            return np.repeat(per_sample, lengths)

        rows = ranges(samples.start, lengths)
        item, category, time = log.item[rows], log.category[rows], log.time[rows]
        start = spread(samples.start)
        predecessors = log.predecessors.take(rows, axis=1) - start
        packed = np.where(predecessors >= 0, predecessors + spread(starts_of(lengths)), -1)
        histories = Histories(
            lengths=lengths,
            item=self.tensor(self.items[item]),
            category=self.tensor(self.categories[category]),
            behavior=self.tensor(log.behavior[rows]),
            age=self.tensor((spread(log.time[click]) - time) / SECOND, np.float32),
            gap=self.tensor(
                np.where(rows > start, (time - log.time[rows - 1]) / SECOND, -1), np.float32
            ),
            position=self.tensor(start + spread(lengths - 1) - rows),
            predecessors=self.tensor(packed),
        )
        same_category = (category == spread(log.category[click])) & (category >= 0)
        relation = np.where(
            item == spread(log.item[click]), SAME_ITEM, same_category * SAME_CATEGORY
        )
        return Batch(
            histories=histories,
            relation=self.tensor(relation),
            owner=self.tensor(spread(np.arange(len(samples)))),
            item=self.tensor(self.items[log.item[click]]),
            category=self.tensor(self.categories[log.category[click]]),
            user=self.tensor(self.users[log.user[click]]),
        )
