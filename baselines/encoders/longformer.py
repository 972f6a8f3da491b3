"""The Longformer: banded attention in blocks, and the latest event as a global token."""

from copy import deepcopy
from typing import Any

import numpy as np
import torch
from pydantic import Field
from torch import Tensor, nn
from torch.nn import functional as F

from mbbench.conversion.api import (
    Ablation,
    Card,
    Encoder,
    EncoderConfig,
    Histories,
    PostNorm,
    Sizes,
    Tokens,
    Wanted,
    attend_once,
    merge_heads,
    one_rectangle,
    ranges,
    round_up,
    split_heads,
    starts_of,
    sum_rows,
    take_rows,
    to_device,
)


class LongformerConfig(EncoderConfig):
    reach: int = Field(16, ge=1)
    """The one-sided window: how many events before and after it a query sees."""
    global_attention: bool = True
    """The latest event sees, and is seen by, all others."""


class Band:
    """Cuts each history into blocks of `reach` queries, each with three blocks of keys."""

    def __init__(self, lengths: np.ndarray, config: LongformerConfig, device: torch.device) -> None:
        self.reach = reach = config.reach
        blocks = round_up(lengths, reach) // reach
        start, length = (np.repeat(part, blocks)[:, None] for part in (starts_of(lengths), lengths))
        offsets = np.arange(-reach, 2 * reach)
        places = ranges(0 * blocks, blocks)[:, None] * reach + offsets
        visible = (places >= 0) & (places < length)
        near = abs(offsets - np.arange(reach)[:, None]) <= reach
        if config.global_attention:
            # The global key gets a column of its own, and is hidden in the band to count once.
            visible = np.c_[visible & (places != length - 1), length > 0]
            places, near = np.c_[places, length - 1], np.c_[near, np.ones(reach, bool)]

        def tensor(array: np.ndarray) -> Tensor:
            return to_device(array, device)

        self.blocks = len(places)
        self.keys = tensor(start + places.clip(0, length - 1)).flatten()
        self.bias = torch.where(tensor(visible)[:, None, None] & tensor(near), 0.0, -torch.inf)
        self.slots = tensor(ranges(starts_of(blocks) * reach, lengths))
        filled = lengths[lengths > 0]
        self.histories = one_rectangle(filled, device)
        self.latest = tensor(np.cumsum(filled) - 1)


class LongformerLayer(nn.Module):
    def __init__(self, config: LongformerConfig) -> None:
        super().__init__()
        width, self.heads, self.dropout = config.width, config.heads, config.dropout
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.finish = PostNorm(width, config.ffn_ratio, config.dropout, F.gelu)
        for module in self.modules():
            if isinstance(module, nn.Linear):
                nn.init.normal_(module.weight, std=0.02)
                nn.init.zeros_(module.bias)
        projections = [self.query, self.key, self.value] if config.global_attention else []
        self.global_projections: Any = nn.ModuleList(deepcopy(projections))

    def forward(self, rows: Tensor, band: Band, wanted: Tensor | None = None) -> Tensor:
        asking = rows if wanted is None else rows.index_select(0, wanted)
        slots = band.slots if wanted is None else band.slots[wanted]
        query = self.query(asking) * (rows.shape[1] // self.heads) ** -0.5
        query = sum_rows(query, slots, band.blocks * band.reach)
        key, value = (take_rows(project(rows), band.keys) for project in (self.key, self.value))
        query, key, value = (
            split_heads(part.unflatten(0, (band.blocks, -1)), self.heads)
            for part in (query, key, value)
        )
        dropout = self.dropout * self.training
        # Plain products: torch's fused kernel takes twice as long on blocks this small.
        weights = F.dropout((query @ key.mT).add_(band.bias).softmax(3), dropout)
        attended = merge_heads(weights @ value).flatten(0, 1)
        if self.global_projections:
            seen_globally = self._attend_globally(rows, band, dropout).to(attended.dtype)
            attended = attended.index_copy(0, band.slots[band.latest], seen_globally)
        return self.finish(asking, self.output(take_rows(attended, slots)))

    def _attend_globally(self, rows: Tensor, band: Band, dropout: float) -> Tensor:
        query, key, value = self.global_projections
        asking = query(rows.index_select(0, band.latest)).unflatten(1, (self.heads, -1))
        bias = torch.where(band.histories.real[0], 0.0, -torch.inf).unsqueeze(1)
        return attend_once(asking, band.histories.pad(rows)[0], key, value, bias, dropout)


class Longformer(Encoder):
    config_class = LongformerConfig
    card = Card(
        label="Longformer",
        citation="Beltagy et al., Longformer: The Long-Document Transformer, arXiv 2004.05150",
        departures=(
            "A one-sided window of 16; the paper's 256 would be full attention at this length.",
            "The latest event is the one global token. No dilation.",
        ),
        ablations={"no-global": Ablation("w/o global attention", {"global_attention": False})},
    )

    def __init__(self, config: LongformerConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.layers = nn.ModuleList(LongformerLayer(config) for _ in range(config.layers))

    def forward(self, tokens: Tokens, histories: Histories, wanted: Wanted) -> Tensor:
        rows = tokens()
        band = Band(histories.lengths, self.config, rows.device)
        *earlier, last = self.layers
        for layer in earlier:
            rows = layer(rows, band)
        return last(rows, band, wanted.rows)
