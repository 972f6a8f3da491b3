"""MB-STR: a Transformer whose attention, position bias and FFN depend on the behaviors.

The authors' code scores every pair of events under every pair of behaviors. Here each history's
keys are grouped by behavior, so a pair is scored once, under its own. Rows stay sorted by behavior
from layer to layer, which makes each behavior's own weights one matrix product.
"""

import math

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F

from mbbench.conversion.api import (
    Ablation,
    Card,
    Encoder,
    EncoderConfig,
    Histories,
    Padding,
    Sizes,
    Tokens,
    TypedLinear,
    Wanted,
    hidden_relu,
    round_up,
    take_rows,
    to_device,
)

BUCKETS = 32
_LENGTH_STEP = 64
_FAR = 40  # every distance from here on shares a bucket


class MBSTRConfig(EncoderConfig):
    behavior_attention: bool = True
    """Projections per behavior, and attention maps per pair of behaviors."""
    behavior_ffn: bool = True
    position_bias: bool = True
    """A learned score for each pair of behaviors at each distance."""


def bucket(offset: int) -> int:
    distance = abs(offset)
    if distance >= 8:
        distance = min(15, 8 + int(8 * math.log(distance / 8) / math.log(5)))
    return 16 * (offset > 0) + distance


class Keys:
    """The events sorted by behavior, and laid out history by history within each behavior."""

    def __init__(self, histories: Histories, behaviors: int) -> None:
        lengths, device = histories.lengths, histories.behavior.device
        self.order = to_device(np.argsort(histories.host_behavior, kind="stable"), device)
        self.groups = round_up(lengths, _LENGTH_STEP)
        owner = np.repeat(np.arange(len(lengths)), lengths)
        cell = histories.host_behavior * len(lengths) + owner
        counts = np.bincount(cell, minlength=behaviors * len(lengths)).reshape(behaviors, -1)
        self.totals = counts.sum(1).tolist()
        self.layouts = [
            Padding(row, np.maximum(row, lengths > 0), device, self.groups) for row in counts
        ]

    def pad(self, rows: Tensor) -> list[tuple[Tensor, ...]]:
        """For each group of histories, a rectangle per behavior."""
        parts = zip(self.layouts, rows.split(self.totals), strict=True)
        return list(zip(*(layout.pad(part) for layout, part in parts), strict=True))


class Queries:
    """Some of the events as queries: sorted by behavior, or laid out history by history."""

    def __init__(self, histories: Histories, wanted: Wanted, keys: Keys, buckets: Tensor) -> None:
        behaviors, behavior = len(keys.totals), histories.behavior[wanted.rows]
        self.sort = behavior.argsort(stable=True)
        self.unsort = self.sort.argsort()
        self.among_keys = keys.order.argsort()[wanted.rows[self.sort]]
        self.totals = np.bincount(
            histories.host_behavior[wanted.host_rows], minlength=behaviors
        ).tolist()
        self.layout = Padding(wanted.counts, wanted.counts, behavior.device, keys.groups)

        # Each pair's place in the bias table. Its entry after the last, -inf, masks padding.
        masked = behaviors**2 * BUCKETS
        asking = self.layout.pad(torch.stack([histories.position[wanted.rows], behavior], 1))
        asked = keys.pad(torch.stack([histories.position, histories.behavior + 1], 1)[keys.order])
        self.bias_index = []
        for query, parts in zip(asking, asked, strict=True):
            position, kind = torch.cat(parts, 1).unsqueeze(1).unbind(3)
            offset = (query[:, :, :1] - position).clamp_(-_FAR, _FAR).add_(_FAR)
            index = buckets.take(offset).add_(query[:, :, 1:] * behaviors * BUCKETS)
            self.bias_index.append(
                index.add_(torch.where(kind > 0, (kind - 1) * BUCKETS, masked)).clamp_(max=masked)
            )

    def transform(self, rows: Tensor, maps: Tensor) -> Tensor:
        """Multiply rows (query, head, in) by their behavior's maps (behavior, head, in, out)."""
        parts = zip(rows.split(self.totals), maps, strict=True)
        return torch.cat(
            [(part.transpose(0, 1) @ matrix).transpose(0, 1) for part, matrix in parts]
        )


class PairMaps(nn.Module):
    """A matrix per head and ordered pair of behaviors, mixed from a few shared bases."""

    def __init__(self, behaviors: int, heads: int, width: int) -> None:
        super().__init__()
        self.bases = nn.Parameter(torch.randn(behaviors, heads, width, width))
        self.mixture = nn.Parameter(torch.randn(behaviors, behaviors, heads, behaviors))

    def forward(self) -> Tensor:
        """Shape (query's behavior, head, key's behavior, width, width)."""
        return torch.einsum("abhm,mhij->ahbij", self.mixture.softmax(-1), self.bases)


class MBSTRLayer(nn.Module):
    def __init__(self, config: MBSTRConfig, behaviors: int) -> None:
        super().__init__()
        self.config, self.behaviors, width = config, behaviors, config.width

        def linear(typed: bool, inputs: int, outputs: int, bias: bool) -> TypedLinear:
            layer = TypedLinear(behaviors if typed else 1, inputs, outputs, bias)
            nn.init.normal_(layer.weight, std=0.02)
            return layer

        self.query, self.key, self.value = (
            linear(config.behavior_attention, width, width, False) for _ in range(3)
        )
        if config.behavior_attention:
            self.score_maps, self.value_maps = (
                PairMaps(behaviors, config.heads, width // config.heads) for _ in range(2)
            )
        start = torch.randn if config.position_bias else torch.zeros
        self.bias = nn.Parameter(
            start(config.heads, behaviors, behaviors, BUCKETS), config.position_bias
        )
        self.expand = linear(config.behavior_ffn, width, config.ffn_ratio * width, True)
        self.contract = linear(config.behavior_ffn, config.ffn_ratio * width, width, True)
        self.attention_norm, self.ffn_norm = nn.LayerNorm(width), nn.LayerNorm(width)
        self.dropout = nn.Dropout(config.dropout)

    def forward(self, rows: Tensor, keys: Keys, queries: Queries) -> Tensor:
        asking = rows if len(rows) == len(queries.sort) else take_rows(rows, queries.among_keys)
        rows = self.attention_norm(asking + self.dropout(self._attend(rows, asking, keys, queries)))
        hidden = self.dropout(hidden_relu(self.expand(queries.totals, rows)))
        return self.dropout(
            self.ffn_norm(rows + self.dropout(self.contract(queries.totals, hidden)))
        )

    def _attend(self, rows: Tensor, asking: Tensor, keys: Keys, queries: Queries) -> Tensor:
        typed, heads = self.config.behavior_attention, self.config.heads
        query = self.query(queries.totals, asking).unflatten(1, (heads, -1))
        query = query * query.shape[2] ** -0.5
        if typed:
            query = queries.transform(query, self.score_maps().transpose(2, 3).flatten(3))
        else:
            query = query.repeat(1, 1, self.behaviors)
        query = take_rows(query, queries.unsort).unflatten(2, (self.behaviors, -1))
        key, value = (
            keys.pad(project(keys.totals, rows).unflatten(1, (heads, -1)))
            for project in (self.key, self.value)
        )
        table = F.pad(self.bias.flatten(1), (0, 1), value=-torch.inf)
        rectangles = zip(queries.layout.pad(query), key, value, queries.bias_index, strict=True)
        pooled = queries.layout.unpad([self._pool(table, *parts) for parts in rectangles])
        pooled = take_rows(pooled, queries.sort)
        if typed:
            return queries.transform(pooled.flatten(2), self.value_maps().flatten(2, 3)).flatten(1)
        return pooled.sum(2).flatten(1)

    def _pool(
        self,
        table: Tensor,
        query: Tensor,
        keys: tuple[Tensor, ...],
        values: tuple[Tensor, ...],
        index: Tensor,
    ) -> Tensor:
        """Weighted values per key behavior, shaped (history, query, head, behavior, width)."""
        pairs = zip(query.permute(3, 2, 0, 1, 4), keys, strict=True)
        scores = torch.cat([part @ key.permute(2, 0, 3, 1) for part, key in pairs], dim=3)
        bias = table.gather(1, index.flatten().expand(len(table), -1)).view_as(scores)
        weights = self.dropout((scores + bias).softmax(3)).split(
            [key.shape[1] for key in keys], dim=3
        )
        sums = [
            (part @ value.permute(2, 0, 1, 3)).permute(1, 2, 0, 3)
            for part, value in zip(weights, values, strict=True)
        ]
        return torch.stack(sums, dim=3)


class MBSTR(Encoder):
    config_class = MBSTRConfig
    card = Card(
        label="MB-STR",
        citation="Yuan et al., Multi-Behavior Sequential Transformer Recommender, SIGIR 2022",
        departures=(
            "The encoder alone: no masked-item training and no behavior-aware prediction head.",
            "It reads the shared tokens, which add behavior, time and position to the item.",
        ),
        ablations={
            "no-attention": Ablation("w/o behavior attention", {"behavior_attention": False}),
            "no-ffn": Ablation("w/o behavior FFNs", {"behavior_ffn": False}),
            "no-bias": Ablation("w/o position bias", {"position_bias": False}),
        },
    )
    buckets: Tensor

    def __init__(self, config: MBSTRConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.layers = nn.ModuleList(
            MBSTRLayer(config, sizes.behaviors) for _ in range(config.layers)
        )
        buckets = torch.tensor([bucket(offset) for offset in range(-_FAR, _FAR + 1)])
        self.register_buffer("buckets", buckets, persistent=False)

    def rows_held(self, lengths: np.ndarray) -> np.ndarray:
        """The attention weights are kept for the backward pass, and grow with the square."""
        return lengths + lengths**2 // 256

    def forward(self, tokens: Tokens, histories: Histories, wanted: Wanted) -> Tensor:
        keys = Keys(histories, self.sizes.behaviors)
        rows = tokens(keys.order)
        *earlier, last = self.layers
        if earlier:
            every = Wanted(
                torch.arange(len(rows), device=rows.device), histories.lengths, every=True
            )
            queries = Queries(histories, every, keys, self.buckets)
        for layer in earlier:
            rows = layer(rows, keys, queries)
        queries = Queries(histories, wanted, keys, self.buckets)
        return last(rows, keys, queries).index_select(0, queries.unsort)
