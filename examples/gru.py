"""An encoder: a GRU over each history. Try `mbbench check examples/gru.py:GRU`."""

from typing import ClassVar

from torch import Tensor, nn

from mbbench.conversion import api


class GRUConfig(api.BackboneConfig):
    hidden: int = 32


class GRU(api.Encoder):
    card = api.Card(label="GRU")
    config_class = GRUConfig
    search_space: ClassVar = {"learning_rate": api.LogRange(2e-4, 1e-2), "hidden": [16, 32, 64]}

    def __init__(self, config: GRUConfig, sizes: api.Sizes) -> None:
        super().__init__(config, sizes)
        self.gru = nn.GRU(config.width, config.hidden, batch_first=True)
        self.output = nn.Linear(config.hidden, config.width)

    def forward(self, tokens: api.Tokens, histories: api.Histories, wanted: api.Wanted) -> Tensor:
        rows = tokens()  # all histories, end to end
        padding = api.one_rectangle(histories.lengths, rows.device)
        [padded] = padding.pad(rows)
        # Padding comes after a history's events, so a GRU that runs forward never reads it.
        states = padding.unpad([self.gru(padded)[0]])
        return rows[wanted.rows] + self.output(states[wanted.rows])
