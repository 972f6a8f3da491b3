"""Pieces that several encoders share."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn import functional as F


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
