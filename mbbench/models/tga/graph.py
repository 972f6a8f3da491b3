"""The part of the transition graph that each layer needs, worked out from the last layer back.

This runs on the host, where sizes that depend on the data cost no wait for a GPU.
"""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from mbbench.conversion.api import to_device
from mbbench.data.arrays import stable_order


@dataclass(frozen=True)
class LayerPlan:
    """One layer's work. It reads one set of nodes and writes a subset of them."""

    written: Tensor
    """The written nodes, as indexes into those read."""
    ends: Tensor
    """Shape (edge, 2): the earlier and the later node of the edges that touch a written one."""
    counts: list[int]
    """How many of those edges each type has. They are in order of type."""
    kept: Tensor | None
    """Those edges, as indexes into the previous layer's; None in the first layer."""
    messages: Tensor
    """Those that reach a written node. Edge e sends 2e to its earlier end, 2e + 1 to its later."""
    receivers: Tensor
    """Each message's node, as an index into those written; ascending."""


def reachable_edges(
    predecessors: np.ndarray, wanted: np.ndarray, hops: int
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Each event's distance from a wanted one (`hops` + 1 if further), and the edges in reach.

    The edges come as their views and their ends.
    """
    views, events = predecessors.shape
    # Index -1, "no such event", lands in a spare last column.
    successors = np.full((views, events + 1), -1, np.int32)
    for later, earlier in zip(successors, predecessors, strict=True):
        later[earlier] = np.arange(events, dtype=np.int32)
    distance = np.full(events + 1, hops + 1, np.int8)
    distance[wanted], distance[-1] = 0, 0
    frontier = wanted
    for hop in range(1, hops + 1):
        for links in (predecessors, successors):
            near = links.take(frontier, axis=1)
            distance[near] = distance[near].clip(max=hop)
        frontier = np.flatnonzero(distance == hop)

    later = np.flatnonzero(distance[:-1] <= hops)
    earlier = predecessors.take(later, axis=1)
    used = np.flatnonzero((earlier >= 0) & (np.minimum(distance[earlier], distance[later]) < hops))
    view, column = np.divmod(used, len(later))
    return distance[:-1], view, np.stack([earlier.take(used), later[column]], axis=1)


def plan_layers(
    distance: np.ndarray,
    ends: np.ndarray,
    types: np.ndarray,
    kinds: int,
    layers: int,
    device: torch.device,
) -> tuple[Tensor, list[LayerPlan]]:
    """The events that the first layer reads, and each layer's plan.

    A layer with n more after it writes the events within n hops of a wanted one.
    """
    order = np.argsort(types.astype(np.int16), kind="stable")
    ends, types = ends.take(order, axis=0), types[order]
    end_distance, read = distance[ends], distance <= layers
    inputs, ends, distance = np.flatnonzero(read), (read.cumsum() - 1)[ends], distance[read]
    plans: list[LayerPlan] = []
    for remaining in reversed(range(layers)):
        kept = np.flatnonzero(np.minimum(*end_distance.T) <= remaining) if plans else None
        if kept is not None:
            ends, types, end_distance = (
                part.take(kept, axis=0) for part in (ends, types, end_distance)
            )
        writes, messages = distance <= remaining, np.flatnonzero(end_distance <= remaining)
        renumbered = (writes.cumsum() - 1)[ends]  # meaningful only at written ends
        messages = messages[stable_order(renumbered.take(messages))]
        plans.append(
            LayerPlan(
                written=to_device(np.flatnonzero(writes), device),
                ends=to_device(ends, device),
                counts=np.bincount(types, minlength=kinds).tolist(),
                kept=None if kept is None else to_device(kept, device),
                messages=to_device(messages, device),
                receivers=to_device(renumbered.take(messages), device),
            )
        )
        ends, distance = renumbered, distance[writes]
    return to_device(inputs, device), plans
