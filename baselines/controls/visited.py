"""What the user got furthest with and has not bought, then the most bought items."""

import numpy as np
import torch
from torch import Tensor

from mbbench.ranking.api import Card, Scores

from .popular import Popular


class Visited(Popular):
    card = Card(label="Visited", control=True)

    def scorer(self) -> Scores:
        levels = self.data.levels()
        # Ranks, unlike counts, stay exact in float32 when added to a level.
        counts, popularity = self.purchases.unique(return_inverse=True)

        def scores(users: np.ndarray) -> Tensor:
            level = torch.from_numpy(levels[users].toarray()).to(popularity.device)
            return level.mul_(len(counts)).add_(popularity)

        return scores
