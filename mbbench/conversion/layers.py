"""Pieces that several encoders share."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mbbench.training.rows import add_rows_

_VALUES_PER_BLOCK = 2**20


def rows_per_block(like: Tensor, width: int) -> int:
    """On a CPU, wide temporaries are made a block at a time, so that they stay in cache."""
    return max(1, _VALUES_PER_BLOCK // width) if like.device.type == "cpu" else 2**31


class _Relu(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, rows: Tensor) -> Tensor:
        ctx.mark_dirty(rows)
        ctx.save_for_backward(rows.relu_())
        return rows

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> Tensor:
        return torch.ops.aten.threshold_backward(
            upstream, *ctx.saved_tensors, 0, grad_input=upstream
        )


def hidden_relu(rows: Tensor) -> Tensor:
    """A ReLU between two linear maps. It overwrites both its input and its incoming gradient."""
    return _Relu.apply(rows)


class PostNorm(nn.Module):
    """The end of a Transformer layer: a residual and LayerNorm, then the same around an FFN."""

    def __init__(
        self,
        width: int,
        ffn_ratio: int,
        dropout: float,
        activation: Callable[[Tensor], Tensor] = hidden_relu,
    ) -> None:
        super().__init__()
        self.attention_norm, self.ffn_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.expand = nn.Linear(width, ffn_ratio * width)
        self.contract = nn.Linear(ffn_ratio * width, width)
        self.activation, self.dropout = activation, nn.Dropout(dropout)

    def forward(self, rows: Tensor, attended: Tensor) -> Tensor:
        size = 2 * rows_per_block(rows, self.expand.out_features)
        if len(rows) <= size:
            return self._block(rows, attended)
        parts = -(-len(rows) // size)
        return torch.cat([*map(self._block, rows.chunk(parts), attended.chunk(parts))])

    def _block(self, rows: Tensor, attended: Tensor) -> Tensor:
        rows = self.attention_norm(rows + self.dropout(attended))
        hidden = self.dropout(self.activation(self.expand(rows)))
        return self.ffn_norm(rows + self.dropout(self.contract(hidden)))


def _blocks(counts: list[int], size: int) -> Iterator[tuple[slice, list[int], list[int]]]:
    """Rows in order of type, as blocks: each one's rows, types, and count of each type."""
    start, kinds, sizes = 0, list[int](), list[int]()
    for kind, left in enumerate(counts):
        while left:
            kinds.append(kind)
            sizes.append(min(left, size - sum(sizes)))
            left -= sizes[-1]
            if sum(sizes) == size:
                yield slice(start, start := start + size), kinds, sizes
                kinds, sizes = [], []
    if kinds:
        yield slice(start, None), kinds, sizes


class _TypedProduct(torch.autograd.Function):
    """Every product writes into its place, so that nothing is concatenated or kept gathered."""

    @staticmethod
    def forward(
        ctx: Any,
        weight: Tensor,
        bias: Tensor | None,
        counts: list[int],
        index: Tensor | None,
        *parts: Tensor,
    ) -> Tensor:
        parts = tuple(part.to(weight.dtype) for part in parts)
        ctx.counts, ctx.has_bias, ctx.index = counts, bias is not None, index
        ctx.widths = [weight.shape[1] - sum(part.shape[1] for part in parts[1:])]
        ctx.widths += [part.shape[1] for part in parts[1:]]
        ctx.size = sum(counts) + 1 if index is None else rows_per_block(weight, ctx.widths[0])
        ctx.save_for_backward(weight, *parts)
        mapped, matrices = (
            weight.new_empty(sum(counts), weight.shape[2]),
            weight.split(ctx.widths, 1),
        )
        for rows, kinds, sizes in _blocks(counts, ctx.size):
            outputs = mapped[rows].split(sizes)
            for number, inputs in enumerate(_inputs(parts, index, rows)):
                for kind, piece, output in zip(kinds, inputs.split(sizes), outputs, strict=True):
                    if number:
                        output.addmm_(piece, matrices[number][kind])
                    elif bias is None:
                        torch.mm(piece, matrices[0][kind], out=output)
                    else:
                        torch.addmm(bias[kind], piece, matrices[0][kind], out=output)
        return mapped

    @staticmethod
    def backward(ctx: Any, upstream: Tensor) -> tuple[Tensor | None, ...]:
        (weight, *parts), index, upstream = ctx.saved_tensors, ctx.index, upstream.contiguous()
        of_weight, of_parts = torch.empty_like(weight), [torch.empty_like(part) for part in parts]
        if index is not None:
            of_parts[0] = torch.zeros_like(
                parts[0], dtype=torch.promote_types(weight.dtype, torch.float32)
            )
        matrices, of_matrices = weight.mT.split(ctx.widths, 2), of_weight.split(ctx.widths, 1)
        begun = -1  # the type that the previous block ended with
        for rows, kinds, sizes in _blocks(ctx.counts, ctx.size):
            gradients = upstream[rows].split(sizes)
            for number, inputs in enumerate(_inputs(parts, index, rows)):
                gathered = index is not None and number == 0
                of_inputs = (
                    inputs if gathered else of_parts[number][rows]
                )  # a gathered copy is spare
                pieces = zip(
                    kinds, gradients, inputs.mT.split(sizes, 1), of_inputs.split(sizes), strict=True
                )
                for kind, gradient, columns, of_piece in pieces:
                    of_matrices[number][kind].addmm_(columns, gradient, beta=int(kind == begun))
                    torch.mm(gradient, matrices[number][kind], out=of_piece)
                if gathered:
                    add_rows_(
                        of_parts[0], index[rows].flatten(), of_inputs.view(-1, parts[0].shape[1])
                    )
            begun = kinds[-1]
        for kind, count in enumerate(ctx.counts):
            if not count:
                of_weight[kind] = 0
        by_type = upstream.split(ctx.counts)
        of_bias = torch.stack([gradient.sum(0) for gradient in by_type]) if ctx.has_bias else None
        return of_weight, of_bias, None, None, *of_parts


def _inputs(parts: Sequence[Tensor], index: Tensor | None, rows: slice) -> list[Tensor]:
    first, *others = parts
    first = first[rows] if index is None else F.embedding(index[rows], first).flatten(1)
    return [first, *(part[rows] for part in others)]


class TypedLinear(nn.Module):
    """A linear map with its own weights for each type of row: one matrix product per type."""

    def __init__(self, types: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(types, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(types, outputs)) if bias else None

    def forward(self, counts: Sequence[int], *parts: Tensor, index: Tensor | None = None) -> Tensor:
        """The input is `parts` side by side, in order of type, with `counts` rows of each type.

        With an `index`, the first part stands for `parts[0][index].flatten(1)`. A map of one type
        takes the counts of any number.
        """
        counts = [sum(counts)] if len(self.weight) == 1 else list(counts)
        dtype = _product_dtype(self.weight)
        bias = None if self.bias is None else self.bias.to(dtype)
        return _TypedProduct.apply(self.weight.to(dtype), bias, counts, index, *parts)


def _product_dtype(like: Tensor) -> torch.dtype:
    """What autocast would turn a matrix product's inputs into."""
    kind = like.device.type
    casts = torch.amp.is_autocast_available(kind) and torch.is_autocast_enabled(kind)
    return torch.get_autocast_dtype(kind) if casts else like.dtype
