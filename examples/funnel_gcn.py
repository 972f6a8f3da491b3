"""A ranker: LightGCN on one graph of all behaviors, each weighted by its place in the funnel."""

from typing import ClassVar

from torch import Tensor

from mbbench.ranking import api


class FunnelConfig(api.RankerConfig):
    layers: int = 2


class FunnelGCN(api.EmbeddingRanker):
    card = api.Card(label="Funnel GCN")
    config_class = FunnelConfig
    search_space: ClassVar = {"learning_rate": api.LogRange(1e-4, 1e-1), "layers": [1, 2, 3]}

    def __init__(self, config: FunnelConfig, training: api.Training) -> None:
        super().__init__(config, training)
        self.graph = api.Operator.of_graph(training.levels())
        self.sampler = api.ByUser(positives=training.target, excluded=training.target)

    def embed(self, nodes: api.Nodes, own: Tensor) -> Tensor:
        return api.light_convolution(self.graph, self.table, self.config.layers, nodes)
