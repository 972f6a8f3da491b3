"""Pieces that several encoders share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F


def split_heads(rows: Tensor, heads: int) -> Tensor:
    """(histories, events, width) → (histories, heads, events, head width)."""
    return rows.unflatten(-1, (heads, -1)).transpose(1, 2)


def merge_heads(rows: Tensor) -> Tensor:
    return rows.transpose(1, 2).flatten(2)


class PostNorm(nn.Module):
    """The end of a Transformer layer: a residual and LayerNorm, then the same around an FFN."""

    def __init__(
        self,
        width: int,
        ffn_ratio: int,
        dropout: float,
        activation: Callable[[Tensor], Tensor] = torch.relu_,
    ) -> None:
        super().__init__()
        self.attention_norm, self.ffn_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.expand = nn.Linear(width, ffn_ratio * width)
        self.contract = nn.Linear(ffn_ratio * width, width)
        self.activation, self.dropout = activation, nn.Dropout(dropout)

    def forward(self, rows: Tensor, attended: Tensor) -> Tensor:
        rows = self.attention_norm(rows + self.dropout(attended))
        hidden = self.dropout(self.activation(self.expand(rows)))
        return self.ffn_norm(rows + self.dropout(self.contract(hidden)))


class TypedLinear(nn.Module):
    """A linear map with its own weights for each type of row: one matrix product per type."""

    def __init__(self, types: int, inputs: int, outputs: int, bias: bool = True) -> None:
        super().__init__()
        bound = inputs**-0.5
        self.weight = nn.Parameter(torch.empty(types, inputs, outputs).uniform_(-bound, bound))
        self.bias = nn.Parameter(torch.zeros(types, outputs)) if bias else None

    def forward(self, rows: Tensor, sorted_types: Tensor) -> Tensor:
        """The rows must be in order of their types."""
        kind = rows.device.type
        dtype = torch.get_autocast_dtype(kind) if torch.is_autocast_enabled(kind) else rows.dtype
        types = torch.arange(len(self.weight), device=rows.device)
        ends = torch.searchsorted(sorted_types, types, right=True, out_int32=True)
        mapped = F.grouped_mm(rows.to(dtype), self.weight.to(dtype), offs=ends)
        return (
            mapped if self.bias is None else mapped + F.embedding(sorted_types, self.bias.to(dtype))
        )


def attend_once(
    query: Tensor, rows: Tensor, key: nn.Linear, value: nn.Linear, bias: Tensor, dropout: float = 0
) -> Tensor:
    """Multi-head attention of one query per history over its rows.

    Shapes: `query` (histories, heads, head width), `rows` (histories, events, width), `bias`
    (histories, heads or 1, events). With a single query it is cheaper to project the query by the
    key weights, and the pooled rows by the value weights, than to project every row. A key bias
    would shift all of a head's scores alike, so none is read.
    """
    heads, head_width = query.shape[1:]
    probe = torch.einsum(
        "bhk,hkd->bhd", query * head_width**-0.5, key.weight.unflatten(0, (heads, -1))
    )
    weights = F.dropout((probe @ rows.mT + bias).softmax(-1), dropout)
    pooled = torch.einsum("bhd,hkd->bhk", weights @ rows, value.weight.unflatten(0, (heads, -1)))
    if value.bias is not None:
        pooled = pooled + weights.sum(-1, keepdim=True) * value.bias.unflatten(0, (heads, -1))
    return pooled.flatten(1)
