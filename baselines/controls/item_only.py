"""The candidate alone: what can be had without a history."""

from torch import Tensor

from mbbench.conversion.api import Batch, Card, Head, ItemEmbedding, NetworkConfig, Scorer, Sizes


class ItemOnly(Scorer):
    config_class = NetworkConfig
    card = Card(label="Item only", control=True)

    def __init__(self, config: NetworkConfig, sizes: Sizes) -> None:
        super().__init__(config, sizes)
        self.items = ItemEmbedding(sizes, config.d)
        self.head = Head(config.d, config, sizes)

    def forward(self, batch: Batch) -> Tensor:
        return self.head(batch, self.items(batch.item, batch.category))
