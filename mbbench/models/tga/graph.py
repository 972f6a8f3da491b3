"""The part of the transition graph that each layer needs, worked out from the last layer back."""

from dataclasses import dataclass

import torch
from torch import Tensor


@dataclass(frozen=True)
class Edges:
    ends: Tensor
    """Shape (edge, 2): the earlier and the later event."""
    types: Tensor


@dataclass(frozen=True)
class LayerPlan:
    """One layer's work. It reads one set of nodes and writes a subset of them."""

    written: Tensor
    """The written nodes, as indexes into those read."""
    edges: Edges
    """The edges that touch a written node, in order of type, with indexes into the nodes read."""
    kept: Tensor | None
    """Those edges, as indexes into the previous layer's; None in the first layer."""
    messages: Tensor
    """Those that reach a written node. Edge e sends 2e to its earlier end, 2e + 1 to its later."""
    receivers: Tensor
    """Each message's node, as an index into those written."""


def _where(mask: Tensor) -> Tensor:
    return mask.nonzero().squeeze(1)


def reachable_edges(
    predecessors: Tensor, wanted: Tensor, hops: int
) -> tuple[Tensor, Tensor, Tensor]:
    """Each event's distance from a wanted one (`hops` + 1 if further), and the edges in reach.

    The edges come as their views and their ends.
    """
    views, events = predecessors.shape
    # Index -1, "no such event", lands in a spare last column.
    successors = predecessors.new_full((views, events + 1), -1)
    every = torch.arange(events, device=wanted.device).expand(views, -1)
    successors.scatter_(1, predecessors.where(predecessors >= 0, events), every)
    distance = predecessors.new_full((events + 1,), hops + 1)
    distance[wanted], distance[-1] = 0, 0
    frontier = wanted
    for hop in range(1, hops + 1):
        near = torch.cat([predecessors[:, frontier], successors[:, frontier]]).flatten()
        distance[near[distance[near] > hop]] = hop
        frontier = _where(distance == hop)

    later = _where(distance[:-1] <= hops)
    earlier = predecessors[:, later]
    used = (earlier >= 0) & (torch.minimum(distance[earlier], distance[later]) < hops)
    view, column = used.nonzero(as_tuple=True)
    return distance[:-1], view, torch.stack([earlier[view, column], later[column]], dim=1)


def plan_layers(distance: Tensor, edges: Edges, layers: int) -> tuple[Tensor, list[LayerPlan]]:
    """The events that the first layer reads, and each layer's plan.

    A layer with n more after it writes the events within n hops of a wanted one.
    """
    types, order = edges.types.sort(stable=True)
    ends = edges.ends[order]
    end_distance = distance[ends]
    read = distance <= layers
    inputs, ends, distance = _where(read), (read.cumsum(0) - 1)[ends], distance[read]
    plans: list[LayerPlan] = []
    for remaining in reversed(range(layers)):
        kept = _where(end_distance.amin(1) <= remaining) if plans else None
        if kept is not None:
            ends, types, end_distance = (
                part.index_select(0, kept) for part in (ends, types, end_distance)
            )
        writes = distance <= remaining
        messages = _where(end_distance.flatten() <= remaining)
        renumbered = (writes.cumsum(0) - 1)[ends]  # meaningful only at written ends
        receivers = renumbered.flatten()[messages]
        plans.append(LayerPlan(_where(writes), Edges(ends, types), kept, messages, receivers))
        ends, distance = renumbered, distance[writes]
    return inputs, plans
