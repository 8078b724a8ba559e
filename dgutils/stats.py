"""Intervals for two kinds of chance: which seed trained a model, and which images tested it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

__all__ = ["Interval", "auc_interval", "borrowed_interval", "paired_bootstrap", "t_interval"]

RESAMPLES = 2000
TAILS = 2.5, 97.5


class Interval(NamedTuple):
    """An estimate and its 95% interval, whose ends are NaN where there is none."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        ends = "" if np.isnan(self.low) else f" [{self.low:z.1f}, {self.high:z.1f}]"
        return "–" if np.isnan(self.mean) else f"{self.mean:z.1f}{ends}"


def t_interval(scores: ArrayLike) -> Interval:
    """Of the mean over seeds. One seed gives no interval."""
    values = np.asarray(scores, float)
    mean, count = float(values.mean()), len(values)
    half = stats.t.ppf(0.975, count - 1) * stats.sem(values) if count > 1 else np.nan
    return Interval(mean, float(mean - half), float(mean + half))


def borrowed_interval(lead: float, variances: ArrayLike, freedom: int) -> Interval:
    """Of one seed's lead, averaged over targets whose variances over seeds other runs have shown.

    Both methods vary, hence the 2. `freedom` is the degrees of freedom behind each variance.
    """
    each = np.asarray(variances, float)
    half = stats.t.ppf(0.975, freedom) * np.sqrt(2 * each.sum()) / len(each)
    return Interval(lead, float(lead - half), float(lead + half))


def paired_bootstrap(differences: Iterable[ArrayLike], seed: int = 0) -> Interval:
    """Of the mean over strata, such as targets, of each stratum's mean difference.

    A stratum holds one number for each image: one method's score on it, less the other's.
    """
    random, means, resampled = np.random.default_rng(seed), [], []
    for stratum in differences:
        # Few values occur, so drawing how often each does is far quicker than drawing images.
        values, counts = np.unique(np.asarray(stratum, float), return_counts=True)
        shares = counts / counts.sum()
        means.append(shares @ values)
        resampled.append(
            random.multinomial(counts.sum(), shares, RESAMPLES) @ values / counts.sum()
        )
    return _percentiles(np.mean(means), np.mean(resampled, axis=0))


def auc_interval(
    positive: Sequence[np.ndarray],
    scores: Sequence[np.ndarray],
    less: Sequence[np.ndarray] | None = None,
    seed: int = 0,
) -> Interval:
    """Of the AUC in percent, averaged over targets; with `less`, of the paired difference.

    Each argument has an entry for each target. Scores are for each image, or seeds × images.
    Positives and negatives are resampled apart, so that every resample has both.
    """
    random, areas = np.random.default_rng(seed), []
    for index, truth in enumerate(positive):
        if truth.all() or not truth.any():
            return Interval(np.nan, np.nan, np.nan)
        wins = _wins(scores[index], truth) - (0 if less is None else _wins(less[index], truth))
        rows, columns = (
            random.multinomial(count, np.full(count, 1 / count), RESAMPLES) / count
            for count in wins.shape
        )
        areas.append(100 * np.r_[wins.mean(), (rows @ wins * columns).sum(axis=1)])
    mean = np.mean(areas, axis=0)
    return _percentiles(mean[0], mean[1:])


def _wins(scores: np.ndarray, truth: np.ndarray) -> np.ndarray:
    """Positives × negatives: how often the positive scores higher. Its mean is the AUC."""
    seeds = np.atleast_2d(scores)
    return (1 + np.sign(seeds[:, truth, None] - seeds[:, None, ~truth]).mean(axis=0)) / 2


def _percentiles(estimate: ArrayLike, resampled: np.ndarray) -> Interval:
    return Interval(float(np.asarray(estimate)), *np.percentile(resampled, TAILS).tolist())
