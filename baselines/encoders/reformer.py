"""The Reformer, on reformer-pytorch's own layers."""

import sys
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import reformer_pytorch
import torch
from pydantic import Field
from torch import Tensor, nn

from mbbench.conversion.api import (
    Card,
    Encoder,
    EncoderConfig,
    Histories,
    Padding,
    Sizes,
    Tokens,
    Wanted,
    flatten,
    round_up,
)

from .lsh import lsh_attention


class ReformerConfig(EncoderConfig):
    bucket_size: int = Field(32, ge=1)
    """A query attends to its own chunk of this many events, and the chunk before."""
    hash_rounds: int = Field(2, ge=1)


def package_model(config: ReformerConfig) -> nn.Module:
    return reformer_pytorch.Reformer(
        dim=config.width,
        depth=config.layers,
        heads=config.heads,
        bucket_size=config.bucket_size,
        n_hashes=config.hash_rounds,
        ff_mult=config.ffn_ratio,
        ff_chunks=1,
        lsh_dropout=config.dropout,
        ff_dropout=config.dropout,
        post_attn_dropout=config.dropout,
        full_attn_thres=0,
        # The reversible backward pass is wrong after two forward passes, and we make several.
        reverse_thres=sys.maxsize,
    )


class Reformer(Encoder):
    config_class = ReformerConfig
    card = Card(
        label="Reformer",
        citation="Kitaev et al., Reformer: The Efficient Transformer, ICLR 2020",
        departures=(
            "Chunks of 32 and 2 hash rounds; the package's defaults score 1,024 keys per query.",
            "Ordinary backpropagation instead of the reversible one; the function is the same.",
            "Evaluation uses fixed hash rotations, so that it is repeatable.",
            "A final LayerNorm, as every other encoder ends in one.",
        ),
    )

    def __init__(self, config: ReformerConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        # The package holds each layer twice; keeping one list stores each weight once.
        self.blocks: Any = package_model(config).get_submodule("layers.irrev_blocks")
        self.norm = nn.LayerNorm(config.width)

    def forward(self, tokens: Tokens, histories: Histories, wanted: Wanted) -> Tensor:
        rows, lengths = tokens(), histories.lengths
        # Padding is hashed too and moves the real outputs, so a history's own length sets it.
        padding = Padding(lengths, round_up(lengths, 2 * self.config.bucket_size), rows.device)
        *earlier, last = self.blocks
        firsts, seconds = [], []
        for first, real in zip(padding.pad(rows), padding.real, strict=True):
            second = first
            with self._repeatable_hashing(rows.device):
                for block in earlier:
                    first = first + lsh_attention(block.f.fn, block.f.norm(second), real)
                    second = second + block.g(first)
                firsts.append(first + lsh_attention(last.f.fn, last.f.norm(second), real))
            seconds.append(second)
        slots = padding.slots[wanted.rows]
        first, second = (flatten(stream).index_select(0, slots) for stream in (firsts, seconds))
        return self.norm((first + second + last.g(first)) / 2)

    @contextmanager
    def _repeatable_hashing(self, device: torch.device) -> Iterator[None]:
        gpus = [device] if device.type == "cuda" else []
        with torch.random.fork_rng(gpus, enabled=not self.training):
            if not self.training:
                (
                    torch.cuda.default_generators[device.index] if gpus else torch.default_generator
                ).manual_seed(0)
            yield
