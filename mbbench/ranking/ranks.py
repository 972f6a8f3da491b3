"""Ranking held-out items against the whole catalogue, in bounded memory and without a sort."""

from collections.abc import Callable

import numpy as np
import torch
from scipy.sparse import csr_array
from torch import Tensor

Scores = Callable[[np.ndarray], Tensor]
"""From users to a new tensor of their scores for every item."""

SCORES_PER_CHUNK = {"cpu": 2**21, "cuda": 2**27}
_FEWEST_USERS = 32  # fewer would read the item table for too little arithmetic


def users_per_chunk(interactions: csr_array, device_kind: str) -> int:
    return max(_FEWEST_USERS, SCORES_PER_CHUNK[device_kind] // interactions.shape[1])


def count_ranks(
    scores_of: Scores, user: np.ndarray, item: np.ndarray, masked: csr_array, device: torch.device
) -> tuple[np.ndarray, np.ndarray]:
    """For each pair, how many unmasked items score above it, and how many tie with it.

    A pair that is itself masked can never be recommended, and gets a rank past any cutoff.
    """
    size = users_per_chunk(masked, device.type)
    # Small results kept per chunk would pin the freed heap between them, and memory would grow.
    counts = torch.empty(3, len(user), device=device)
    for start in range(0, len(user), size):
        users, row = np.unique(user[start : start + size], return_inverse=True)
        scores = scores_of(users)
        checksum = scores.sum(1)
        scores[masked[users].nonzero()] = -torch.inf
        if not np.array_equal(row, np.arange(len(users))):
            scores, checksum = scores[row], checksum[row]
        own = scores[np.arange(len(row)), item[start : start + size]].unsqueeze(1)
        # Comparing into floats lets the sums vectorise.
        above = torch.gt(scores, own, out=torch.empty_like(scores)).sum(1)
        counts[:, start : start + size] = torch.stack([above, scores.eq_(own).sum(1), checksum])
    above, tied, checksums = counts.cpu().numpy()
    if not np.isfinite(checksums).all():
        raise ArithmeticError("the model gave a score that is not finite")
    hidden = masked[user.copy(), item.copy()] > 0  # SciPy rejects large unpickled index arrays
    return np.where(hidden, 2**31, above).astype(np.int64), np.where(hidden, 1, tied).astype(
        np.int64
    )
