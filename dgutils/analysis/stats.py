"""Intervals for two kinds of chance: which seed trained a model, and which images tested it."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import ArrayLike
from scipy import stats

from dgutils.data.contributions import contributions

__all__ = [
    "Estimate",
    "Interval",
    "auc_interval",
    "difference",
    "paired_bootstrap",
    "pooled",
    "signed",
    "t_interval",
]

LEVEL, POWER = 0.05, 0.8


def signed(value: float) -> str:
    """With its sign and one decimal, or as many as it takes to show its side of zero."""
    for decimals in range(1, 10):  # anything smaller is floating point's own error
        if float(text := f"{value:+.{decimals}f}"):
            return text
    return "0.0"


class Interval(NamedTuple):
    """An estimate and its interval, usually of 95%, whose ends are NaN where there is none."""

    mean: float
    low: float
    high: float

    def __str__(self) -> str:
        mean, low, high = (signed(value).removeprefix("+") for value in self)
        ends = "" if np.isnan(self.low) else f" [{low}, {high}]"
        return "–" if np.isnan(self.mean) else mean + ends


class Estimate(NamedTuple):
    """A mean, its standard error, and the degrees of freedom behind that error."""

    mean: float
    error: float
    freedom: float = np.inf

    def interval(self, level: float = LEVEL) -> Interval:
        half = float(stats.t.isf(level / 2, self.freedom)) * self.error
        return Interval(self.mean, self.mean - half, self.mean + half)

    def p_value(self) -> float:
        return 2 * float(stats.t.sf(abs(self.mean) / max(self.error, 1e-12), self.freedom))

    def detectable(self, level: float = LEVEL) -> float:
        """The smallest true effect whose interval would clear zero four times in five."""
        return float(stats.t.isf([level / 2, 1 - POWER], self.freedom).sum()) * self.error

    def plus(self, other: Interval) -> "Estimate":
        """With the independent error behind another 95% interval added."""
        added = (other.high - other.low) / 2 / stats.norm.isf(LEVEL / 2)
        return from_variances(self.mean, [self.error**2, added**2], [self.freedom, np.inf])


def from_variances(mean: float, variances: ArrayLike, freedoms: ArrayLike) -> Estimate:
    """An estimate whose errors are independent. Its degrees of freedom are Satterthwaite's."""
    total, doubt = np.sum(variances), np.sum(np.square(variances) / np.asarray(freedoms))
    return Estimate(
        float(mean), float(np.sqrt(total)), float(total**2 / doubt) if doubt else np.inf
    )


def pooled(leads: Sequence[ArrayLike]) -> Estimate:
    """The mean over targets, given each target's values for two seeds or more.

    Each target has its own variance, as in Welch's test: sketches vary far more than photos.
    """
    each = [np.asarray(target, float) for target in leads]
    variances = [target.var(ddof=1) / len(target) / len(each) ** 2 for target in each]
    mean = np.mean([target.mean() for target in each])
    return from_variances(float(mean), variances, [len(target) - 1 for target in each])


def over_images(values: Sequence[ArrayLike], groups: Sequence[ArrayLike] | None = None) -> Estimate:
    """The mean over targets of a number for each image, and how other test images would move it.

    `groups` numbers each target's images. Those with one number, in any target, are drawn together.
    The error is the one that a bootstrap tends to, with a correction for few or unequal groups.
    """
    each = [np.asarray(target, float) for target in values]
    mean = float(np.mean([target.mean() for target in each]))
    edges = np.cumsum([0, *map(len, each)])
    numbers = np.arange(edges[-1]) if groups is None else np.concatenate(groups)
    names, numbers = np.unique(numbers, return_inverse=True)
    pulls, weights = np.zeros((2, len(names)))
    for target, own in zip(each, np.split(numbers, edges[1:-1]), strict=True):
        shares = np.bincount(own, minlength=len(names)) / len(own)
        if shares.max() == 1:  # one patient says nothing of how patients differ
            return Estimate(mean, np.nan)
        pulls += (
            np.bincount(own, target - target.mean(), len(names)) / len(own) / (1 - shares) ** 0.5
        )
        weights += shares
    freedom = np.sum(weights**2) ** 3 / np.sum(weights**3) ** 2  # fewer where large groups dominate
    return Estimate(mean, float(np.linalg.norm(pulls)) / len(each), max(float(freedom) - 1, 1))


def difference(
    values: Sequence[np.ndarray],
    groups: Sequence[ArrayLike] | None = None,
    over_seeds: Estimate | None = None,
) -> Estimate:
    """The mean over targets of one method's score less another's, over both seeds and images.

    `values` has an array for each target, of seeds × images. `groups` is as in `over_images`.
    Where a target has one seed, the seeds' error is `over_seeds`, or else it is left out.
    """
    images = over_images([target.mean(axis=0) for target in values], groups)
    twice = 0.0
    if min(map(len, values)) > 1:
        over_seeds = pooled([target.mean(axis=1) for target in values])
        # Which images a seed happens to get right is part of both errors, and must count once.
        for at, target in enumerate(values):
            own = None if groups is None else [groups[at]]
            errors = [over_images([seed], own).error for seed in target - target.mean(axis=0)]
            twice += np.mean(np.square(errors)) / (len(target) - 1) / len(values) ** 2
    if over_seeds is None:
        return images
    variances = [np.maximum(images.error**2 - twice, 0), over_seeds.error**2]
    return from_variances(images.mean, variances, [images.freedom, over_seeds.freedom])


def holm_levels(p_values: Sequence[float]) -> list[float]:
    """Holm's correction, as the level of each test. It relaxes after each one that is passed."""
    levels, left = [LEVEL] * len(p_values), len(p_values)
    for index in np.argsort(p_values, kind="stable"):
        levels[index] = LEVEL / left
        left -= p_values[index] < levels[index]
    return levels


def holm_adjusted(p_values: Sequence[float]) -> list[float]:
    """The p-values after Holm's correction. A test passes if its own is below 0.05."""
    order = np.argsort(p_values, kind="stable")
    scaled = np.asarray(p_values)[order] * np.arange(len(order), 0, -1)
    return np.maximum.accumulate(scaled).clip(max=1)[np.argsort(order)].tolist()


def t_interval(scores: ArrayLike) -> Interval:
    """Of the mean over seeds. One seed gives no interval."""
    values = np.asarray(scores, float)
    mean, count = float(values.mean()), len(values)
    half = stats.t.ppf(0.975, count - 1) * stats.sem(values) if count > 1 else np.nan
    return Interval(mean, float(mean - half), float(mean + half))


def paired_bootstrap(
    differences: Iterable[ArrayLike], groups: Sequence[ArrayLike] | None = None
) -> Interval:
    """The interval of `over_images`, for one method's score on each image less another's."""
    return over_images(list(differences), groups).interval()


def auc_interval(
    positive: Sequence[np.ndarray],
    scores: Sequence[np.ndarray],
    less: Sequence[np.ndarray] | None = None,
    groups: Sequence[ArrayLike] | None = None,
) -> Interval:
    """Of the AUC in percent, averaged over targets; with `less`, of the paired difference.

    Each argument has an entry for each target. Scores are for each image, or seeds × images.
    """

    def by_image(targets: Sequence[np.ndarray]) -> list[np.ndarray]:
        return [
            np.array([contributions("auc", np.c_[-s, s], truth * 1) for s in np.atleast_2d(seeds)])
            for truth, seeds in zip(positive, targets, strict=True)
        ]

    if less is None:
        return Interval(*np.clip(difference(by_image(scores), groups).interval(), 0, 100).tolist())
    return difference(list(map(np.subtract, by_image(scores), by_image(less))), groups).interval()
