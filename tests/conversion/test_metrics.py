import numpy as np
import pandas as pd
import pytest
from scipy.special import expit
from sklearn.metrics import log_loss, roc_auc_score

from mbbench.conversion.metrics import measure


def examples(seed, size=400, users=30):
    rng = np.random.default_rng(seed)
    label = rng.random(size) < 0.15
    logit = (rng.normal(size=size) + label).round(1)  # with ties
    return pd.DataFrame({"user": rng.integers(users, size=size), "label": label, "logit": logit})


@pytest.mark.parametrize("seed", range(5))
def test_equal_scikit_learns(seed):
    frame = examples(seed)
    ours = measure(frame)
    assert ours["auc"].value == pytest.approx(roc_auc_score(frame.label, frame.logit))
    assert ours["logloss"].value == pytest.approx(log_loss(frame.label, expit(frame.logit)))
    mixed = [own for _, own in frame.groupby("user") if own.label.nunique() == 2]
    aucs = [roc_auc_score(own.label, own.logit) for own in mixed]
    assert ours["gauc"].value == pytest.approx(np.average(aucs, weights=list(map(len, mixed))))


def test_a_constant_scorer_gets_chance():
    assert measure(examples(0).assign(logit=1.0))["auc"].value == 0.5


def test_with_one_click_per_user_the_variance_is_delongs():
    frame = examples(0).assign(user=range(400))
    wins = np.heaviside(
        frame.logit[frame.label].to_numpy()[:, None] - frame.logit[~frame.label].to_numpy(), 0.5
    )
    delong = wins.mean(1).var() / wins.shape[0] + wins.mean(0).var() / wins.shape[1]
    assert np.square(measure(frame)["auc"].influence).sum() == pytest.approx(delong)
