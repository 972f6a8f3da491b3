"""Splitting an event log into training interactions and held-out purchases."""

from dataclasses import replace

import numpy as np

from mbbench.data.arrays import cut_times, pair_key, run_starts
from mbbench.data.findings import finding
from mbbench.data.interactions import HELD_OUT, Interactions, pair_matrix
from mbbench.data.log import EventLog

Split = tuple[Interactions, dict[str, int]]
"""The interactions, and how many held-out purchases were left out for each reason."""


def _first_of_each_pair(log: EventLog, target: int) -> np.ndarray:
    rows = np.flatnonzero(log.behavior == target)
    return rows[np.unique(pair_key(log.user[rows], log.item[rows]), return_index=True)[1]]


def by_time(log: EventLog, target: int) -> Split:
    """Cut at 80% and 90% of the first purchases. Nothing after the first cut is trained on."""
    first = _first_of_each_pair(log, target)
    times = log.time[first]
    cuts = cut_times(times.copy())
    part = np.searchsorted(cuts, times, side="right")
    training = log.time < cuts[0]
    interactions, left_out = _assemble(log, target, training, [first[part == 1], first[part == 2]])
    repeats = ((log.behavior == target) & ~training).sum() - (part > 0).sum()
    return interactions, left_out | {"repeats": int(repeats)}


def leave_one_out(log: EventLog, target: int) -> Split:
    """One random item per user for the test and another for validation, while one more remains."""
    first = _first_of_each_pair(log, target)
    first = first[np.lexsort((np.random.default_rng(0).random(len(first)), log.user[first]))]
    user = log.user[first]
    place, owned = np.arange(len(first)) - run_starts(user), np.bincount(user)[user]
    held_out = [first[(place == 1) & (owned > 2)], first[(place == 0) & (owned > 1)]]
    pairs = pair_key(log.user, log.item)
    hidden = (log.behavior == target) & np.isin(pairs, pairs[np.concatenate(held_out)])
    return _assemble(log, target, ~hidden, held_out)


def with_validation(pairs: Interactions, target: str) -> Interactions:
    """Hold out one random training pair of each user who has two or more."""
    matrix = pairs.train[target]
    owned = np.diff(matrix.indptr)
    users = np.flatnonzero(owned > 1)
    items = matrix.indices[matrix.indptr[users] + np.random.default_rng(0).integers(owned[users])]
    validation = pair_matrix(users, items, matrix.shape)
    note = finding(
        "validation",
        f"The folder has no validation file, so one random training {target} pair of each of "
        f"{len(users):,} users is held out for it.",
        warning=True,
    )
    return replace(
        pairs,
        train=pairs.train | {target: matrix - validation},
        held_out={"validation": validation, "test": pairs.held_out["test"]},
        notes=(*pairs.notes, note),
    )


def _assemble(
    log: EventLog, target: int, training: np.ndarray, held_out: list[np.ndarray]
) -> Split:
    """Keep the users and items that have a training event in the funnel."""
    training = training & ((log.behavior < len(log.funnel)) | (log.behavior == target))
    known_users = np.bincount(log.user[training], minlength=len(log.user_ids)) > 0
    known_items = np.bincount(log.item[training], minlength=len(log.item_ids)) > 0
    user, item = (
        (known_users.cumsum(dtype=np.int32) - 1)[log.user],
        (known_items.cumsum(dtype=np.int32) - 1)[log.item],
    )
    shape = int(known_users.sum()), int(known_items.sum())
    by_behavior = {
        name: training & (log.behavior == code) for code, name in enumerate(log.behaviors)
    }
    warm = [rows[known_users[log.user[rows]] & known_items[log.item[rows]]] for rows in held_out]
    interactions = Interactions(
        train={
            name: pair_matrix(user[rows], item[rows], shape) for name, rows in by_behavior.items()
        },
        held_out={
            name: pair_matrix(user[rows], item[rows], shape)
            for name, rows in zip(HELD_OUT, warm, strict=True)
        },
        user_ids=log.user_ids.filter(known_users),
        item_ids=log.item_ids.filter(known_items),
        simulated=log.simulated,
        notes=log.notes,
    )
    return interactions, {"unseen": sum(map(len, held_out)) - sum(map(len, warm))}
