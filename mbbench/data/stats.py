"""Counts that describe a dataset."""

from typing import Any

import numpy as np

from mbbench.data.log import EDGE_VIEWS, EventLog


def log_statistics(log: EventLog) -> dict[str, Any]:
    per_behavior = np.bincount(log.behavior, minlength=len(log.behaviors)).tolist()
    edges = dict(zip(EDGE_VIEWS, (log.predecessors >= 0).sum(1).tolist(), strict=True))
    per_user = np.bincount(log.user)
    return {
        "events": len(log),
        "users": len(log.user_ids),
        "items": len(log.item_ids),
        "categories": int(log.category.max()) + 1,
        "behaviors": dict(zip(log.behaviors, per_behavior, strict=True)),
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
