"""AUC, GAUC and log loss of stored predictions, each with its per-user influence."""

import numpy as np
import pandas as pd
from scipy.stats import rankdata

from mbbench.estimates import Estimate, ratio

LABELS = {"auc": "AUC", "gauc": "GAUC", "logloss": "Log loss"}
USUAL = ("auc", "gauc", "logloss")
BRIEF = ("auc",)
WATCHED = "auc"
LOWER_IS_BETTER = ("logloss",)


def measure(examples: pd.DataFrame) -> dict[str, Estimate]:
    """`examples` has a row per click, with its `user`, `label` and `logit`."""
    user = pd.factorize(examples["user"])[0]
    label = examples["label"].to_numpy(bool)
    logit = examples["logit"].to_numpy(np.float64)
    loss = np.logaddexp(0, np.where(label, -logit, logit))
    estimates = {
        "auc": auc(user, label, logit),
        "gauc": _gauc(user, label, logit),
        "logloss": ratio(np.bincount(user, loss), np.bincount(user)),
    }
    return {name: estimate for name, estimate in estimates.items() if estimate}


def auc(user: np.ndarray, label: np.ndarray, logit: np.ndarray) -> Estimate:
    """The influences are DeLong's placement values, centred and summed by user."""
    positives, negatives = label.sum(), (~label).sum()
    rank = rankdata(logit)
    placement = np.empty(len(label))
    placement[label] = (rank[label] - rankdata(logit[label])) / negatives
    placement[~label] = 1 - (rank[~label] - rankdata(logit[~label])) / positives
    value = placement[label].mean()
    return Estimate(
        float(value), np.bincount(user, (placement - value) / np.where(label, positives, negatives))
    )


def _gauc(user: np.ndarray, label: np.ndarray, logit: np.ndarray) -> Estimate | None:
    """Each user's own AUC, weighted by their clicks, over users with both kinds of click."""
    clicks, positives = np.bincount(user), np.bincount(user, label)
    pairs = positives * (clicks - positives)
    rank = pd.Series(logit).groupby(user).rank().to_numpy()
    wins = np.bincount(user, rank * label) - positives * (positives + 1) / 2
    weight = clicks * (pairs > 0)
    return ratio(weight * wins / pairs.clip(min=1), weight)
