"""How far apart two domains lie in feature space."""

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import StratifiedKFold, cross_val_predict
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler

__all__ = ["a_distance"]

FOLDS = 4


def a_distance(
    first: np.ndarray,
    second: np.ndarray,
    labels: tuple[np.ndarray, np.ndarray] | None = None,
    limit: int = 300,
) -> float:
    """2(1 − 2·error) of a linear classifier that tells the two apart, on held-out features.

    Each side gives the same number of features, at most `limit`. With their `labels`, each gives
    the same number of every class. It is NaN if that leaves too few.
    """
    random, sides = np.random.default_rng(0), (first, second)
    labels = labels or (np.zeros(len(first)), np.zeros(len(second)))
    pairs = []
    for label in np.intersect1d(*labels):
        members = (random.permutation(np.flatnonzero(side == label)) for side in labels)
        pairs += list(zip(*members, strict=False))
    if len(pairs) < FOLDS:
        return float("nan")
    chosen = random.permutation(pairs)[:limit].T
    features = np.concatenate([side[rows] for side, rows in zip(sides, chosen, strict=True)])
    domain = np.repeat([0, 1], chosen.shape[1])
    critic = make_pipeline(StandardScaler(), LogisticRegression(C=0.1, max_iter=1000))
    error = np.mean(
        cross_val_predict(critic, features, domain, cv=StratifiedKFold(FOLDS)) != domain
    )
    return max(0.0, 2 * (1 - 2 * float(error)))
