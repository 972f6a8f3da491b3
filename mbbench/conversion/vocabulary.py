"""From a log's codes to the rows of a model's tables."""

from dataclasses import dataclass

import numpy as np

from mbbench.conversion.samples import ConversionData
from mbbench.data.log import IDS


@dataclass(frozen=True)
class Vocabulary:
    """Each code's row, 0 meaning unknown. An extra last entry serves the code -1."""

    user: np.ndarray
    item: np.ndarray
    category: np.ndarray
    profile: np.ndarray
    """Shape (user, feature)."""

    @classmethod
    def of(cls, data: ConversionData, min_count: int) -> "Vocabulary":
        frequent = (np.append(data.frequencies[name] >= min_count, False) for name in IDS)
        user, item, category = (np.cumsum(known, dtype=np.int32) * known for known in frequent)
        if data.log.profile is None:
            return cls(user, item, category, np.zeros((len(user), 0), np.int32))
        return cls(user, item, category, np.pad(data.log.profile, [(0, 1), (0, 0)]))
