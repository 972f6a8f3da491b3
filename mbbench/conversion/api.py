"""Everything needed to write a conversion model."""

from mbbench.config import Config
from mbbench.conversion.attention import (
    attend_once,
    attend_packed,
    attention_layouts,
    merge_heads,
    split_heads,
)
from mbbench.conversion.batches import OTHER, SAME_CATEGORY, SAME_ITEM, Batch, Histories, Sizes
from mbbench.conversion.contracts import AuxiliaryLoss, Encoder, Scorer, Tokens, Wanted
from mbbench.conversion.embeddings import ItemEmbedding
from mbbench.conversion.head import Head
from mbbench.conversion.layers import PostNorm, TypedLinear, hidden_relu, product_dtype
from mbbench.conversion.padding import Padding, flatten, one_rectangle, round_up
from mbbench.conversion.settings import BackboneConfig, EncoderConfig, NetworkConfig, StackConfig
from mbbench.data.arrays import ranges, starts_of
from mbbench.errors import InputError
from mbbench.training.device import to_device
from mbbench.training.model import Ablation, Card, LogRange, Stage
from mbbench.training.rows import sum_rows, take_rows

__all__ = [
    "OTHER",
    "SAME_CATEGORY",
    "SAME_ITEM",
    "Ablation",
    "AuxiliaryLoss",
    "BackboneConfig",
    "Batch",
    "Card",
    "Config",
    "Encoder",
    "EncoderConfig",
    "Head",
    "Histories",
    "InputError",
    "ItemEmbedding",
    "LogRange",
    "NetworkConfig",
    "Padding",
    "PostNorm",
    "Scorer",
    "Sizes",
    "StackConfig",
    "Stage",
    "Tokens",
    "TypedLinear",
    "Wanted",
    "attend_once",
    "attend_packed",
    "attention_layouts",
    "flatten",
    "hidden_relu",
    "merge_heads",
    "one_rectangle",
    "product_dtype",
    "ranges",
    "round_up",
    "split_heads",
    "starts_of",
    "sum_rows",
    "take_rows",
    "to_device",
]
