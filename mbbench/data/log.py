"""The event log: every user's events in time order, as compact columns."""

import hashlib
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa

from mbbench.data.arrays import pair_key, previous_equal

FUNNEL = ("view", "collect", "cart", "buy")
VIEW, COLLECT, CART, BUY = range(4)
EDGE_VIEWS = ("item", "category", "neighbor")

SECOND = 1000
HOUR = 3600 * SECOND
DAY = 24 * HOUR


def fingerprint(*arrays: np.ndarray | pa.Array) -> str:
    """A hash of the arrays' content."""
    digest = hashlib.sha256()
    for array in arrays:
        digest.update(b"%d:" % len(array))
        if isinstance(array, np.ndarray):
            digest.update(np.ascontiguousarray(array).data)
        else:
            digest.update("\0".join(array.to_pylist()).encode())
    return digest.hexdigest()


@dataclass(frozen=True, eq=False)
class EventLog:
    """Rows are sorted by user, then time, then their order in the source."""

    user: np.ndarray
    item: np.ndarray
    category: np.ndarray
    """-1 where the log gives none."""
    behavior: np.ndarray
    """Indexes into `behaviors`."""
    time: np.ndarray
    """Milliseconds since 1970, as 64-bit integers."""
    user_ids: pa.Array
    item_ids: pa.Array
    """The source's own id of each code, as text."""
    probability: np.ndarray | None = None
    """Only in simulated logs: the true chance that the item is bought within a day."""
    behaviors: tuple[str, ...] = FUNNEL

    def __len__(self) -> int:
        return len(self.time)

    @property
    def simulated(self) -> bool:
        return self.probability is not None

    @cached_property
    def digest(self) -> str:
        columns = self.user, self.item, self.category, self.behavior, self.time
        return fingerprint(*columns, self.user_ids, self.item_ids)

    @cached_property
    def predecessors(self) -> np.ndarray:
        """Shape (edge view, event): the row that each event's incoming edge starts at, or -1."""
        same_item = previous_equal(pair_key(self.user, self.item))
        same_category = previous_equal(pair_key(self.user, self.category + 1))
        same_category[(self.category < 0) | (self.item[same_category] == self.item)] = -1
        neighbor = np.arange(-1, len(self) - 1)
        neighbor[self.user[neighbor] != self.user] = -1
        return np.stack([same_item, same_category, neighbor]).astype(np.int32)

    @cached_property
    def end(self) -> int:
        """The last event's time, ignoring a few stray rows dated far after the rest.

        Strays are looked for in the last 0.5% of rows (at least 10, at most a tenth). They begin
        at a pause of a thousand mean gaps; the log's whole span or less, an hour or more.
        """
        times = np.sort(self.time)
        few = min(max(10, len(times) // 200), len(times) // 10)
        span = times[-few - 1] - times[few]
        pause = max(HOUR, min(span, 1000 * span / len(times)))
        tail = times[-few - 1 :]
        breaks = np.flatnonzero(np.diff(tail) > pause)
        return int(tail[breaks[0] if len(breaks) else -1])
