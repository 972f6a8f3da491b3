"""Counts that describe a dataset."""

from itertools import combinations
from typing import Any

import numpy as np
from scipy.sparse import csr_array

from mbbench.data.interactions import Interactions, pair_matrix, shared_pairs
from mbbench.data.log import EDGE_VIEWS, EventLog


def _transfer(matrices: dict[str, csr_array]) -> dict[str, float]:
    """P(later | earlier): the share of a behavior's user-item pairs that also have a later one."""
    return {
        f"{later}|{earlier}": shared_pairs(matrices[earlier], matrices[later])
        / matrices[earlier].nnz
        for earlier, later in combinations(matrices, 2)
        if matrices[earlier].nnz
    }


def pair_statistics(pairs: Interactions) -> dict[str, Any]:
    behaviors = {name: int(matrix.nnz) for name, matrix in pairs.train.items()}
    return {
        "events": sum(behaviors.values()),
        "users": len(pairs.user_ids),
        "items": len(pairs.item_ids),
        "behaviors": behaviors,
        "transfer": _transfer(pairs.train),
    }


def log_statistics(log: EventLog) -> dict[str, Any]:
    per_behavior = np.bincount(log.behavior, minlength=len(log.behaviors)).tolist()
    edges = dict(zip(EDGE_VIEWS, (log.predecessors >= 0).sum(1).tolist(), strict=True))
    per_user, shape = np.bincount(log.user), (len(log.user_ids), len(log.item_ids))
    rows = {name: log.behavior == code for code, name in enumerate(log.behaviors)}
    pairs = {name: pair_matrix(log.user[of], log.item[of], shape) for name, of in rows.items()}
    return {
        "events": len(log),
        "users": len(log.user_ids),
        "items": len(log.item_ids),
        "categories": int(log.category.max()) + 1,
        "behaviors": dict(zip(log.behaviors, per_behavior, strict=True)),
        "transfer": _transfer(pairs),
        "events_per_user": {
            "mean": float(per_user.mean()),
            "median": float(np.median(per_user)),
            "max": int(per_user.max()),
        },
        "share_of_items_seen_once": float((np.bincount(log.item) == 1).mean()),
        "stray_events_after_the_end": int((log.time > log.end).sum()),
        "edges": edges,
        "edges_per_node": {view: 2 * count / len(log) for view, count in edges.items()},
    }
