"""From samples to tensors. Histories lie end to end, oldest event first, without padding."""

from dataclasses import dataclass

import numpy as np
from torch import Tensor

from mbbench.conversion.samples import ConversionData, Samples
from mbbench.conversion.vocabulary import Vocabulary
from mbbench.data.arrays import ranges, starts_of
from mbbench.data.log import SECOND, EventLog
from mbbench.training.device import to_device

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
    profile: int = 0
    """The values of all profile features together; 0 without a table of users."""

    @classmethod
    def of(cls, data: ConversionData, vocabulary: Vocabulary) -> "Sizes":
        return cls(
            items=int(vocabulary.item.max()) + 1,
            categories=int(vocabulary.category.max()) + 1,
            users=int(vocabulary.user.max()) + 1,
            behaviors=len(data.log.behaviors),
            length=data.protocol.length,
            base_rate=float(data.splits["train"].label.mean()),
            profile=int(vocabulary.profile.max(initial=-1)) + 1,
        )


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
    host_behavior: np.ndarray
    host_predecessors: np.ndarray
    """The same as arrays, for planning work without waiting for a GPU."""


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
    profile: Tensor
    """Shape (sample, feature)."""

    def __len__(self) -> int:
        return len(self.item)


@dataclass(frozen=True)
class Clicks:
    user: np.ndarray
    item: np.ndarray
    category: np.ndarray
    time: np.ndarray


class Assembler:
    """Samples point into `log` for their histories, and into `clicks`, by default the log."""

    def __init__(
        self,
        log: EventLog,
        vocabulary: Vocabulary,
        device: str = "cpu",
        clicks: Clicks | None = None,
    ) -> None:
        self.log, self.vocabulary, self.device, self.clicks = log, vocabulary, device, clicks

    def tensor(self, values: np.ndarray, dtype: type = np.int64) -> Tensor:
        return to_device(values.astype(dtype, copy=False), self.device)

    def __call__(self, samples: Samples) -> Batch:
        log, clicks, vocabulary = self.log, self.clicks or self.log, self.vocabulary
        lengths, click = samples.length, samples.click

        def spread(per_sample: np.ndarray) -> np.ndarray:
            return np.repeat(per_sample, lengths)

        rows = ranges(samples.start, lengths)
        item, category, time = log.item[rows], log.category[rows], log.time[rows]
        start, behavior = spread(samples.start), log.behavior[rows].astype(np.int64)
        predecessors = np.subtract(log.predecessors.take(rows, axis=0).T, start, order="C")
        packed = np.where(predecessors >= 0, predecessors + spread(starts_of(lengths)), -1)
        histories = Histories(
            lengths=lengths,
            item=self.tensor(vocabulary.item[item]),
            category=self.tensor(vocabulary.category[category]),
            behavior=self.tensor(behavior),
            age=self.tensor((spread(clicks.time[click]) - time) / SECOND, np.float32),
            gap=self.tensor(
                np.where(rows > start, (time - log.time[rows - 1]) / SECOND, -1), np.float32
            ),
            position=self.tensor(start + spread(lengths - 1) - rows),
            predecessors=self.tensor(packed),
            host_behavior=behavior,
            host_predecessors=packed,
        )
        same_category = (category == spread(clicks.category[click])) & (category >= 0)
        relation = np.where(
            item == spread(clicks.item[click]), SAME_ITEM, same_category * SAME_CATEGORY
        )
        return Batch(
            histories=histories,
            relation=self.tensor(relation),
            owner=self.tensor(spread(np.arange(len(samples)))),
            item=self.tensor(vocabulary.item[clicks.item[click]]),
            category=self.tensor(vocabulary.category[clicks.category[click]]),
            user=self.tensor(vocabulary.user[clicks.user[click]]),
            profile=self.tensor(vocabulary.profile[clicks.user[click]]),
        )
