"""The terms of both papers' bounds, computed exactly on worlds with finitely many points.

A domain is a table of P(point, label), points × classes, so a mixture of domains is a weighted
sum of tables. A classifier is a label for each point, and a hypothesis class is a stack of them.
A bound is a dict of named terms, whose sum is its value. The bounds are for two classes.
"""

from collections.abc import Sequence
from math import inf, log, sqrt

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy.optimize import linprog
from scipy.spatial.distance import cdist

from dgutils.errors import UserError

__all__ = [
    "bayes_risk",
    "closest_mixture",
    "collapsed_divergence",
    "cover_hart",
    "disagreements",
    "divergence",
    "domain",
    "hull_bound",
    "largest_variance",
    "mixture_bound",
    "nearest_sources",
    "neighbour_bound",
    "one_nn_error",
    "risk",
    "sampling_term",
]

Table = NDArray[np.float64]
Labels = NDArray[np.int_]
Terms = dict[str, float]


def domain(mass: ArrayLike, posterior: ArrayLike) -> Table:
    """P(point, label), from each point's relative mass and its chance of label 1.

    For more than two classes, give a row of class probabilities for each point.
    """
    weights, chances = np.asarray(mass, float), np.asarray(posterior, float)
    if chances.ndim == 1:
        chances = np.stack([1 - chances, chances], axis=1)
    if weights.ndim != 1 or chances.shape[:-1] != weights.shape:
        raise UserError("A domain needs one mass and one posterior for each point.")
    if not ((weights >= 0).all() and 0 < weights.sum() < inf):
        raise UserError("Masses must be finite, not negative, and not all zero.")
    if not ((chances >= 0).all() and np.allclose(chances.sum(axis=1), 1)):
        raise UserError("A point's class probabilities must lie between 0 and 1, and sum to 1.")
    return weights[:, None] / weights.sum() * chances


def risk(classifier: Labels, table: Table) -> float:
    """The chance that the classifier's label is wrong."""
    return float(table[classifier[:, None] != np.arange(table.shape[1])].sum())


def bayes_risk(table: Table) -> float:
    """The risk of always naming the likeliest label, which no classifier beats."""
    return risk(table.argmax(axis=1), table)


def disagreements(hypotheses: Labels) -> Labels:
    """HΔH: for each pair of classifiers, the set of points on which they differ."""
    first, second = np.triu_indices(len(hypotheses))
    return (hypotheses[first] != hypotheses[second]).astype(int)


def divergence(sets: Labels, first: Table, second: Table) -> float:
    """Twice the largest gap between the masses that two domains give to one of the sets.

    With `disagreements(H)` this is the HΔH divergence; with H itself, GNNDM's Eq. 2.
    """
    return float(2 * np.abs(sets @ (first - second).sum(axis=1)).max())


def collapsed_divergence(priors: ArrayLike, other_priors: ArrayLike) -> float:
    """What is left of the divergence once each class is a single point (GNNDM's Proposition 2)."""
    return float(np.abs(np.subtract(priors, other_priors)).sum())


def closest_mixture(sets: Labels, sources: Sequence[Table], target: Table) -> Table:
    """The weights of a mixture of the sources with the least divergence from the target."""
    gaps = sets @ (np.array(sources) - target).sum(axis=2).T
    # A linear programme in (weights, t): minimise t, with -t <= gaps @ weights <= t.
    is_weight = np.append(np.ones(len(sources)), 0)
    limits = np.column_stack([np.vstack([gaps, -gaps]), -np.ones(2 * len(gaps))])
    return linprog(1 - is_weight, limits, np.zeros(len(limits)), [is_weight], [1]).x[:-1]


def _best_joint_risk(hypotheses: Labels, source: Table, target: Table) -> float:
    # The sum of the two risks. With their mean, the bounds below would be false.
    return min(risk(candidate, source + target) for candidate in hypotheses)


def mixture_bound(
    classifier: Labels,
    hypotheses: Labels,
    sources: Sequence[Table],
    target: Table,
    weights: ArrayLike | None = None,
) -> Terms:
    """DASCL's Eq. 1 with unlimited data, for a classifier among the hypotheses."""
    shares = None if weights is None else np.asarray(weights, float)
    sets = disagreements(hypotheses)
    mixture = np.average(sources, axis=0, weights=shares)
    divergences = [divergence(sets, source, target) for source in sources]
    return {
        "source risk": risk(classifier, mixture),
        "divergence": float(np.average(divergences, weights=shares)) / 2,
        "best joint risk": _best_joint_risk(hypotheses, mixture, target),
    }


def hull_bound(
    classifier: Labels,
    hypotheses: Labels,
    sources: Sequence[Table],
    target: Table,
    as_printed: bool = False,
) -> Terms:
    """GNNDM's Proposition 1. It holds with the HΔH divergence, and is false `as_printed`."""
    sets = hypotheses if as_printed else disagreements(hypotheses)
    mixture = np.average(sources, axis=0, weights=closest_mixture(sets, sources, target))
    return {
        "source risk": risk(classifier, mixture),
        "source spread": max(divergence(sets, a, b) for a in sources for b in sources) / 2,
        "distance to hull": divergence(sets, mixture, target) / 2,
        "best joint risk": _best_joint_risk(hypotheses, mixture, target),
    }


def sampling_term(images: float, vc_dimension: int, confidence: float = 0.95) -> float:
    """The expression inside the O(·) of DASCL's Eq. 1: a rate, without its constant."""
    if images <= vc_dimension:  # the class can fit any labelling of so few images
        return inf
    return sqrt((log(1 / (1 - confidence)) + vc_dimension * log(images / vc_dimension)) / images)


def _posterior(table: Table) -> Table:
    mass = table.sum(axis=1, keepdims=True)
    return np.divide(table, mass, out=np.zeros(table.shape), where=mass > 0)


def one_nn_error(table: Table) -> float:
    """The risk of copying the nearest neighbour's label, given unlimited data from this domain."""
    return float((table * (1 - _posterior(table))).sum())


def cover_hart(bayes: float, classes: int = 2) -> float:
    """The most that `one_nn_error` can be at this Bayes risk: 2B(1 - B) for two classes."""
    return bayes * (2 - classes * bayes / (classes - 1))


def largest_variance(table: Table) -> float:
    """The largest variance of a binary label at any point: the limit of σ² in GNNDM's Lemma 1."""
    return float(_posterior(table).prod(axis=1).max())


def nearest_sources(points: Table, source: Table) -> Labels:
    """For each point (a row of coordinates), the index of the nearest that the source can draw."""
    support = np.flatnonzero(source.sum(axis=1) > 0)
    return support[cdist(points, points[support]).argmin(axis=1)]


def neighbour_bound(
    classifier: Labels, nearest: Labels, source: Table, target: Table, as_printed: bool = False
) -> Terms:
    """A bound on the target risk of `classifier[nearest]`, which classifies a point's neighbour.

    `as_printed` gives GNNDM's Proposition 3, which is false under domain shift.
    """
    source_risk = risk(classifier, source)
    if as_printed:
        return {"source risk": source_risk, "label noise": cover_hart(bayes_risk(target))}
    relabelled = target.sum(axis=1, keepdims=True) * _posterior(source)[nearest]
    return {
        "source risk": source_risk,
        "reweighting": max(0.0, risk(classifier[nearest], relabelled) - source_risk),
        "label gap": float(np.abs(target - relabelled)[:, 1].sum()),
    }
