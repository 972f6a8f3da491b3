"""The Linear Transformer: linear-attention-transformer's blocks around the cited kernel."""

from typing import Any, Literal

import torch
from linear_attention_transformer import LinearAttentionTransformer
from linear_attention_transformer.linear_attention_transformer import FeedForward, linear_attn
from torch import Tensor, nn
from torch.nn import functional as F

from mbbench.conversion.api import (
    Ablation,
    Card,
    Encoder,
    EncoderConfig,
    Histories,
    Sizes,
    Tokens,
    Wanted,
    attend_packed,
    attention_layouts,
)


class LinearTransformerConfig(EncoderConfig):
    kernel: Literal["elu", "softmax"] = "elu"
    """elu is the paper's feature map; softmax is what the package computes by itself."""


def elu_attention(
    query: Tensor, key: Tensor, value: Tensor, kv_mask: Tensor | None = None
) -> Tensor:
    query, key = F.elu(query) + 1, F.elu(key) + 1
    if kv_mask is not None:
        key = key * kv_mask[:, None, :, None]
    normaliser = query @ key.sum(2, keepdim=True, dtype=torch.float32).mT
    return query @ (key.mT @ value) / (normaliser + 1e-6)


def softmax_attention(
    query: Tensor, key: Tensor, value: Tensor, kv_mask: Tensor | None = None
) -> Tensor:
    return linear_attn(query, key.clone(), value.clone(), kv_mask)  # it masks in place


class LinearTransformer(Encoder):
    config_class = LinearTransformerConfig
    card = Card(
        label="Linear Transformer",
        citation="Katharopoulos et al., Transformers are RNNs: Fast Autoregressive Transformers "
        "with Linear Attention, ICML 2020",
        departures=(
            "The package's pre-LayerNorm blocks, with the paper's elu + 1 kernel, not its own.",
            "Bidirectional, with a final LayerNorm.",
        ),
        ablations={"softmax": Ablation("the package's kernel", {"kernel": "softmax"})},
    )

    def __init__(self, config: LinearTransformerConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.package: Any = LinearAttentionTransformer(
            config.width,
            config.layers,
            sizes.length,
            config.heads,
            attn_layer_dropout=config.dropout,
        )
        for attention, ffn in self.package.layers.layers:
            attention.fn.global_attn_fn = (
                elu_attention if config.kernel == "elu" else softmax_attention
            )
            # The package's constructor ignores its FFN options.
            ffn.fn = FeedForward(config.width, config.ffn_ratio, config.dropout)
        self.norm = nn.LayerNorm(config.width)

    def forward(self, tokens: Tokens, histories: Histories, wanted: Wanted) -> Tensor:
        """The package's own forward pass, taken apart to skip padding and unwanted queries."""
        rows = tokens()
        keys, queries = attention_layouts(histories.lengths, wanted.counts, rows.device)
        layers = self.package.layers.layers
        for depth, (block, ffn) in enumerate(layers, 1):
            attention, normed = block.fn, block.norm(rows)
            key, value, layout = attention.to_k(normed), attention.to_v(normed), keys
            if depth == len(layers):
                rows, normed = (part.index_select(0, wanted.rows) for part in (rows, normed))
                layout = queries
            attended = attend_packed(
                attention.global_attn_fn,
                attention.heads,
                attention.to_q(normed),
                key,
                value,
                layout,
                keys,
            )
            rows = rows + attention.dropout(attention.to_out(attended))
            rows = rows + ffn(rows)
        return self.norm(rows)
