"""The Transformer encoder: no work on padding, and only the wanted queries in its last layer."""

from torch import Tensor, nn
from torch.nn import functional as F

from mbbench.conversion.api import (
    Card,
    Encoder,
    EncoderConfig,
    Histories,
    Padding,
    PostNorm,
    Sizes,
    Tokens,
    Wanted,
    merge_heads,
    round_up,
    split_heads,
)

_LENGTH_STEP = 32  # histories this close in length share one attention call


class TransformerLayer(nn.Module):
    def __init__(self, config: EncoderConfig) -> None:
        super().__init__()
        width, self.heads, self.dropout = config.width, config.heads, config.dropout
        self.query, self.key, self.value, self.output = (nn.Linear(width, width) for _ in range(4))
        self.finish = PostNorm(width, config.ffn_ratio, config.dropout)

    def forward(self, rows: Tensor, keys: Padding, asking: Tensor, queries: Padding) -> Tensor:
        rectangles = zip(
            queries.pad(self.query(asking)),
            keys.pad(self.key(rows)),
            keys.pad(self.value(rows)),
            keys.real,
            strict=True,
        )
        attended = [
            F.scaled_dot_product_attention(
                split_heads(query, self.heads),
                split_heads(key, self.heads),
                split_heads(value, self.heads),
                attn_mask=real[:, None, None] if keys.has_padding else None,
                dropout_p=self.dropout * self.training,
            )
            for query, key, value, real in rectangles
        ]
        return self.finish(asking, self.output(queries.unpad([merge_heads(a) for a in attended])))


class Transformer(Encoder):
    card = Card(
        label="Transformer",
        citation="Vaswani et al., Attention Is All You Need, NeurIPS 2017",
        departures=("The encoder alone, bidirectional, with the backbone's learned positions.",),
    )

    def __init__(self, config: EncoderConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.layers = nn.ModuleList(TransformerLayer(config) for _ in range(config.layers))

    def forward(self, tokens: Tokens, histories: Histories, wanted: Wanted) -> Tensor:
        rows, lengths = tokens(), histories.lengths
        groups = round_up(lengths, _LENGTH_STEP)
        every = Padding(lengths, lengths, rows.device, groups)
        *earlier, last = self.layers
        for layer in earlier:
            rows = layer(rows, every, rows, every)
        queries = Padding(wanted.counts, wanted.counts, rows.device, groups)
        return last(rows, every, rows.index_select(0, wanted.rows), queries)
