"""Vectorised operations on grouped rows."""

import numpy as np


def starts_of(counts: np.ndarray) -> np.ndarray:
    """Where each group starts when groups of these sizes lie end to end."""
    return np.cumsum(counts) - counts


def ranges(starts: np.ndarray, counts: np.ndarray) -> np.ndarray:
    """The ranges [start, start + count), concatenated."""
    return np.repeat(starts - starts_of(counts), counts) + np.arange(counts.sum())


def pair_key(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """One sortable integer for each pair of non-negative 32-bit codes."""
    return first.astype(np.int64) << 32 | second.astype(np.int64)


def previous_equal(keys: np.ndarray) -> np.ndarray:
    """For each row, the nearest earlier row with the same key, or -1."""
    order = np.argsort(keys, kind="stable")
    repeats = np.flatnonzero(np.diff(keys[order]) == 0)
    previous = np.full(len(keys), -1)
    previous[order[repeats + 1]] = order[repeats]
    return previous


def run_starts(*columns: np.ndarray) -> np.ndarray:
    """For each row, the first row of its run of consecutive rows equal in every column."""
    first = np.zeros(len(columns[0]), np.int64)
    changes = 1 + np.flatnonzero(np.any([c[1:] != c[:-1] for c in columns], axis=0))
    first[changes] = changes
    return np.maximum.accumulate(first)


def sum_in_windows(
    keys: np.ndarray,
    times: np.ndarray,
    values: np.ndarray,
    *,
    of: np.ndarray,
    start: np.ndarray,
    stop: np.ndarray,
) -> np.ndarray:
    """For each key in `of`, the sum of the values with that key and start ≤ time ≤ stop."""
    if len(keys) == 0:
        return np.zeros(len(of))
    # Ranks, unlike the keys and times themselves, fit into one integer together.
    known_keys, key_rank = np.unique(keys, return_inverse=True)
    known_times, time_rank = np.unique(times, return_inverse=True)
    points = pair_key(key_rank, time_rank)
    order = np.argsort(points)
    points, totals = points[order], np.r_[0, np.cumsum(values[order])]
    rank = np.searchsorted(known_keys, of).clip(max=len(known_keys) - 1)
    low = np.searchsorted(points, pair_key(rank, np.searchsorted(known_times, start)))
    high = np.searchsorted(points, pair_key(rank, np.searchsorted(known_times, stop, "right")))
    return np.where(known_keys[rank] == of, totals[high] - totals[low], 0)
