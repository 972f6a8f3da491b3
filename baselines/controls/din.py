"""The shared backbone with no encoder: what any encoder has to improve on."""

import numpy as np
from torch import Tensor

from mbbench.conversion.api import BackboneConfig, Card, Encoder, Histories, Tokens, Wanted


class DIN(Encoder):
    config_class = BackboneConfig
    card = Card(
        label="DIN",
        citation="Zhou et al., Deep Interest Network for Click-Through Rate Prediction, KDD 2018",
        departures=("The backbone's softmax target attention replaces DIN's activation unit.",),
        control=True,
    )

    def rows_held(self, lengths: np.ndarray) -> np.ndarray:
        return lengths.clip(max=self.config.top_k or self.sizes.length)

    def forward(self, tokens: Tokens, histories: Histories, wanted: Wanted) -> Tensor:
        return tokens(wanted.rows)
