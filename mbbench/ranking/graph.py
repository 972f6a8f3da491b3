"""The one propagation operator: a constant sparse matrix times trainable rows."""

from dataclasses import dataclass
from functools import cached_property
from itertools import pairwise
from typing import Any

import numpy as np
import torch
from scipy.sparse import block_array, csr_array, diags_array
from torch import Tensor
from torch.nn import functional as F

from mbbench.training.device import to_device


def reciprocal(values: np.ndarray) -> np.ndarray:
    """1 / values, and 0 for 0."""
    return np.divide(1, values, out=np.zeros(len(values), np.float32), where=values != 0)


def degree_normalised(matrix: csr_array) -> csr_array:
    """Each entry divided by the roots of its row's and its column's sum."""
    rows, columns = (diags_array(reciprocal(np.sqrt(matrix.sum(axis)))) for axis in (1, 0))
    return (rows @ matrix @ columns).tocsr()


class _Product(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor, operator: "Operator") -> Tensor:
        ctx.operator = operator
        return operator.multiply(rows)

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor, None]:
        return ctx.operator.T.multiply(upstream), None


class Operator:
    """`operator(rows)` is matrix @ rows. Its backward pass is a product with the transpose."""

    def __init__(self, matrix: csr_array) -> None:
        self.matrix = matrix
        self._cuts = [0, matrix.shape[0]]
        self._on_device: dict[torch.device, list[tuple[Tensor, Tensor, Tensor]]] = {}

    @classmethod
    def of_graph(cls, interactions: csr_array) -> "Operator":
        """The normalised adjacency of a users-by-items matrix, over users and then items."""
        half = degree_normalised(interactions)
        operator = cls(block_array([[None, half], [half.T.tocsr(), None]], format="csr"))
        operator.T = operator
        # Threads share a product's rows equally, and an item's row is far longer than a user's.
        operator._cuts.insert(1, interactions.shape[0])
        return operator

    @cached_property
    def T(self) -> "Operator":
        return Operator(self.matrix.T.tocsr())

    def __call__(self, rows: Tensor) -> Tensor:
        return _Product.apply(rows, self)

    def at(self, rows: np.ndarray | None) -> "Operator":
        """The operator that gives only these rows of the product."""
        return self if rows is None else Operator(self.matrix[rows])

    def multiply(self, rows: Tensor) -> Tensor:
        """`embedding_bag` is the same sum as a CSR product, and twice as fast as torch's."""
        if rows.device not in self._on_device:
            self._on_device[rows.device] = [
                self._bags(*cut, rows.device) for cut in pairwise(self._cuts)
            ]
        rows = rows.detach().contiguous()
        parts = [
            F.embedding_bag(
                columns,
                rows,
                offsets,
                mode="sum",
                per_sample_weights=weights,
                include_last_offset=True,
            )
            for columns, offsets, weights in self._on_device[rows.device]
        ]
        return parts[0] if len(parts) == 1 else torch.cat(parts)

    def _bags(self, start: int, stop: int, device: torch.device) -> tuple[Tensor, Tensor, Tensor]:
        offsets = self.matrix.indptr[start : stop + 1]
        entries = slice(offsets[0], offsets[-1])
        arrays = (
            self.matrix.indices[entries],
            offsets - offsets[0],
            self.matrix.data[entries].astype(np.float32, copy=False),
        )
        columns, starts, weights = (to_device(array, device) for array in arrays)
        return columns, starts, weights


@dataclass(frozen=True)
class Nodes:
    """The nodes whose final vectors are wanted: users, then items."""

    index: np.ndarray | None
    """Ascending; None for all."""
    users: int
    """How many of them are users."""

    def take(self, rows: Tensor, sparse: bool = False) -> Tensor:
        if self.index is None:
            return rows
        index = to_device(self.index, rows.device)
        return F.embedding(index, rows, sparse=True) if sparse else rows.index_select(0, index)


def light_convolution(
    graph: Operator, rows: Tensor, layers: int, nodes: Nodes | None = None
) -> Tensor:
    """The mean of `rows` and its first `layers` propagations, at `nodes` (default: all)."""
    nodes = nodes or Nodes(None, 0)
    if layers == 0:
        return nodes.take(rows)
    total = rows
    for _ in range(layers - 1):
        total = rows + graph(total)  # Horner's rule: X + A(X + A(X + ...))
    return (nodes.take(rows) + graph.at(nodes.index)(total)) / (layers + 1)
