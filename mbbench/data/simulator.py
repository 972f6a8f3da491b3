"""A seeded shop whose purchase probabilities are known.

Browsing (views, collects and carts) is drawn first. Each browsing event then leads to a purchase of
its item, independently, with a probability that holds the planted effects. The constants were
fitted to the statistics of a sample of Taobao's log, and to no model's results.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from itertools import chain
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyarrow import csv, parquet
from pydantic import Field
from scipy.special import expit

from mbbench.config import Config
from mbbench.data.arrays import pair_key, run_starts, starts_of, sum_in_windows
from mbbench.data.log import BUY, CART, COLLECT, DAY, FUNNEL, HOUR, SECOND, VIEW
from mbbench.errors import InputError
from mbbench.files import atomic

_START = 1_511_568_000 * SECOND
_MOST_CATEGORIES, _ITEMS_PER_CATEGORY, _DEPARTMENTS = 9_000, 20, 4
_EVENTS_PER_CHUNK = 2_000_000
_EVENTS_PER_USER_DAY = 100 / 9
_SESSIONS_BY_HOUR = np.array(
    [34, 15, 8, 5, 4, 6, 13, 25, 34, 41, 48, 47, 47, 52, 52, 53, 51, 46, 48, 60, 73, 83, 82, 62]
)

BASE_LOGIT = -6.5
EFFECTS = {
    # Along TGA's edges:
    "revisit": 1.2,
    "cart_then_revisit": 1.4,
    "comparing": 0.9,
    # Not along them:
    "category_order": 0.7,
    "early_taste": 0.9,
    "evening": 0.4,
    # Standard deviations:
    "user": 0.7,
    "item": 0.4,
    "category": 0.5,
    # The event itself is a cart or collect:
    "saved": 3.0,
}
"""Each effect's size, in log odds."""


class Shop(Config):
    events: int = Field(100_000, ge=1)
    history: int = Field(100, ge=4)
    """The mean number of events per user. Longer histories span more days at the same pace."""
    items: int = Field(4_000_000, ge=100, le=100_000_000)
    """About how many the shop offers; by default as many as Taobao's log has."""
    seed: int = Field(0, ge=0)


@dataclass(frozen=True)
class _Catalogue:
    category_share: np.ndarray
    category_size: np.ndarray
    category_effect: np.ndarray
    item_effect: np.ndarray


@dataclass(frozen=True)
class _Browsing:
    """Sorted by user and time."""

    user: np.ndarray
    item: np.ndarray
    category: np.ndarray
    behavior: np.ndarray
    time: np.ndarray


def simulate(shop: Shop) -> Iterator[pa.Table]:
    """Yield exactly `shop.events` events, in chunks that each hold their own users."""
    rng = np.random.default_rng(shop.seed)
    catalogue = _draw_catalogue(rng, shop.items)
    days = max(9, round(shop.history / _EVENTS_PER_USER_DAY))
    remaining, first_user = shop.events, 0
    while remaining:
        counts = _draw_history_lengths(rng, min(remaining, _EVENTS_PER_CHUNK), shop.history)
        browsing = _browse(rng, catalogue, counts, days)
        chance = expit(BASE_LOGIT + _planted_log_odds(rng, catalogue, browsing))
        chunk = _with_purchases(rng, browsing, chance, _START + days * DAY, first_user)[:remaining]
        yield chunk
        remaining, first_user = remaining - len(chunk), first_user + len(counts)


def _draw_catalogue(rng: np.random.Generator, items: int) -> _Catalogue:
    categories = min(_MOST_CATEGORIES, items // _ITEMS_PER_CATEGORY)
    share = (np.arange(categories) + 9.0) ** -1.3
    share /= share.sum()
    size = np.ceil(share * items).astype(np.int64)
    return _Catalogue(share, size, rng.normal(size=categories), rng.normal(size=size.sum()))


def _draw_history_lengths(rng: np.random.Generator, events: int, mean: int) -> np.ndarray:
    """Lengths for the fewest users that have `events` events between them."""
    relative = rng.lognormal(-0.34, 0.88, size=4 * events // mean + 25).clip(0.04, 5)
    counts = np.ceil(relative * mean).astype(np.int64)
    return counts[: np.searchsorted(np.cumsum(counts), events) + 1]


def _draw_times(rng: np.random.Generator, user: np.ndarray, days: int) -> np.ndarray:
    size = len(user)
    opening = run_starts(user, np.cumsum(rng.random(size) < 0.15))
    hour = rng.choice(24, size, p=_SESSIONS_BY_HOUR / _SESSIONS_BY_HOUR.sum())
    opened = (
        rng.integers(days, size=size) * DAY + hour * HOUR + rng.integers(3600, size=size) * SECOND
    )
    elapsed = np.cumsum(np.ceil(rng.lognormal(4.0, 1.3, size)).astype(np.int64)) * SECOND
    time = _START + (opened[opening] + elapsed - elapsed[opening]) % (days * DAY)
    return time[np.lexsort((time, user))]


def _origins(parent: np.ndarray) -> np.ndarray:
    """Follow each chain of copies back to the event that is its own parent."""
    while not np.array_equal(grandparent := parent[parent], parent):
        parent = grandparent
    return parent


def _browse(
    rng: np.random.Generator, catalogue: _Catalogue, counts: np.ndarray, days: int
) -> _Browsing:
    """Each event revisits an earlier item, stays in or returns to a category, or starts afresh."""
    user = np.repeat(np.arange(len(counts)), counts)
    size = len(user)
    row = np.arange(size)
    earlier = row - run_starts(user)
    revisit, stay, go_back, fresh = range(4)
    move = np.where(earlier > 0, rng.choice(4, size, p=[0.22, 0.35, 0.18, 0.25]), fresh)
    log_uniform = np.rint((earlier + 0.49) ** rng.random(size)).astype(np.int64)
    back = np.select([move == stay, (move == revisit) | (move == go_back)], [1, log_uniform], 0)
    share = catalogue.category_share
    category = rng.choice(len(share), size, p=share)[_origins(row - back)]
    popularity_rank = (catalogue.category_size[category] * rng.random(size) ** 2.7).astype(np.int64)
    item = starts_of(catalogue.category_size)[category] + popularity_rank
    item = item[_origins(row - back * (move == revisit))]
    behavior = rng.choice([VIEW, COLLECT, CART], size, p=[0.916, 0.028, 0.056])
    return _Browsing(user, item, category, behavior, _draw_times(rng, user, days))


def _planted_log_odds(
    rng: np.random.Generator, catalogue: _Catalogue, events: _Browsing
) -> np.ndarray:
    user, category, time = events.user, events.category, events.time
    on_item, in_category = pair_key(user, events.item), pair_key(user, category)

    def count_before(keys: np.ndarray, which: np.ndarray, within: int = _START) -> np.ndarray:
        ones = np.ones(which.sum())
        return sum_in_windows(
            keys[which], time[which], ones, of=keys, start=time - within, stop=time - 1
        )

    every = np.ones(len(user), bool)
    first = run_starts(user)
    position = np.arange(len(user)) - first
    rivals = count_before(in_category, every, HOUR) - count_before(on_item, every, HOUR)
    before_run = run_starts(user, category) - 1
    next_department = (category - category[before_run]) % _DEPARTMENTS == 1
    features = {
        "revisit": np.log2(1 + count_before(on_item, every)).clip(max=2),
        "cart_then_revisit": count_before(on_item, events.behavior == CART) > 0,
        "comparing": rivals >= 2,
        "category_order": next_department & (before_run >= first),
        "early_taste": (count_before(in_category, position < 10) > 0) & (position >= 40),
        "evening": time % DAY >= 19 * HOUR,
        "user": rng.normal(size=user[-1] + 1)[user],
        "item": catalogue.item_effect[events.item],
        "category": catalogue.category_effect[category],
        "saved": events.behavior != VIEW,
    }
    return np.sum([EFFECTS[name] * feature for name, feature in features.items()], axis=0)


def _with_purchases(
    rng: np.random.Generator, events: _Browsing, chance: np.ndarray, end: int, first_user: int
) -> pa.Table:
    size = len(chance)
    due = events.time + np.ceil(rng.lognormal(6.0, 1.8, size)).astype(np.int64) * SECOND
    chance = np.where(due < end, chance.clip(max=0.95), 0)
    bought = np.flatnonzero(rng.random(size) < chance)
    # A click converts if any purchase that is due within its day happens, not only its own.
    key = pair_key(events.user, events.item)
    log_none = sum_in_windows(
        key, due, np.log1p(-chance), of=key, start=events.time, stop=events.time + DAY
    )
    source = np.r_[np.arange(size), bought]
    time = np.r_[events.time, due[bought]]
    behavior = np.r_[events.behavior, np.full(len(bought), BUY)]
    probability = np.abs(np.expm1(log_none)).round(6).astype(np.float32)[source]
    table = pa.table(
        {
            "user": first_user + events.user[source],
            "item": events.item[source],
            "category": events.category[source],
            "behavior": pa.array(FUNNEL).take(behavior),
            "timestamp": time // SECOND,
            "simulated_probability": pa.array(probability, mask=behavior != VIEW),
        }
    )
    return table.take(np.lexsort((time, events.user[source])))


def write_simulation(shop: Shop, path: Path) -> None:
    writers = {".csv": _csv_writer, ".parquet": parquet.ParquetWriter}
    if path.suffix.lower() not in writers:
        raise InputError(f"{path}: the name must end in .csv or .parquet")
    chunks = simulate(shop)
    first = next(chunks)
    with atomic(path) as draft, writers[path.suffix.lower()](draft, first.schema) as writer:
        for chunk in chain([first], chunks):
            writer.write_table(chunk)


def _csv_writer(path: Path, schema: pa.Schema) -> csv.CSVWriter:
    unquoted = csv.WriteOptions(quoting_style="none", quoting_header="none")
    return csv.CSVWriter(path, schema, write_options=unquoted)
