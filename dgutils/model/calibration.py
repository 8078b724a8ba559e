"""What a model's confidence was worth on domains that it had not seen."""

from dataclasses import dataclass
from functools import cached_property
from typing import Self

import numpy as np
from scipy.special import softmax
from scipy.stats import binom, binomtest

from dgutils.errors import UserError
from dgutils.sources.scores import best_temperature, domain_weights

__all__ = ["Calibration"]

TOLERANCE = 0.03  # below the worst held-out domain's accuracy, before there is a warning
# With hardly a mistake to go by, the threshold would count even very sure answers as wrong.
HIGHEST_THRESHOLD = 0.9
FEWEST_ACCEPTED = 20  # held-out images: a few can be right by luck


@dataclass(frozen=True, eq=False)
class Calibration:
    """The arrays hold the held-out images, most confident first. Each domain counts the same."""

    temperature: float
    error: float  # the most, in points, by which a held-out domain's estimate missed
    confidence: np.ndarray
    right: np.ndarray
    domains: np.ndarray

    @classmethod
    def fitted(cls, probabilities: np.ndarray, labels: np.ndarray, domains: np.ndarray) -> Self:
        """Each row of `probabilities` comes from a model that was trained without its domain."""
        right = probabilities.argmax(axis=1) == labels
        temperature = best_temperature(_logs(probabilities), labels, domains)[0]
        confidence = tempered(probabilities, temperature).max(axis=1)
        order = np.argsort(-confidence, kind="stable")
        confidence, right, domains = confidence[order], right[order], domains[order]
        errors = []
        for own in (domains == domain for domain in np.unique(domains)):
            if own.all():  # no other domain is there to set a threshold
                estimate = probabilities.max(axis=1).mean()
            else:
                threshold = _thresholds(confidence[~own], right[~own], domains[~own])[0]
                estimate = (confidence[own] >= threshold).mean()
            errors.append(100 * abs(float(estimate - right[own].mean())))
        return cls(temperature, max(errors), confidence, right, domains)

    def estimate(self, confidence: np.ndarray) -> tuple[float, float, float]:
        """A new site's accuracy without its labels, then the ends of its range, in percent.

        It is the share of images above the threshold at which, on the held-out domains, that
        share equalled the accuracy (Garg and others, 2022).
        """
        sure, strictly = self.passes(confidence).sum(axis=0).tolist()
        estimate, (low, high) = 100 * sure / len(confidence), wilson(sure, len(confidence))
        below, above = (float(np.hypot(self.error, end - estimate)) for end in (low, high))
        # Where other readings of the same confidences disagree, the range holds them too.
        ends = [estimate - below, estimate + above, 100 * strictly / len(confidence)]
        ends.append(100 * float(confidence.mean()))
        return estimate, max(min(ends), 0.0), min(max(ends), 100.0)

    @cached_property
    def thresholds(self) -> tuple[float, float]:
        """The one that is used, and the one that the held-out domains alone would set."""
        return _thresholds(self.confidence, self.right, self.domains)

    def passes(self, confidence: np.ndarray | float) -> np.ndarray:
        return np.asarray(confidence)[..., None] >= self.thresholds

    def least_confidence(self, accuracy: float) -> float:
        """The lowest from which every held-out domain was this accurate. Infinite if none is."""
        if isinstance(accuracy, bool) or not 0 < accuracy <= 1:
            raise UserError(
                f"abstain is a share above 0 and up to 1, such as 0.99, not {accuracy}."
            )
        reached = np.append(np.diff(self.confidence) < 0, True)  # equals go in or out together
        reached[: FEWEST_ACCEPTED - 1] = False
        for own in (self.domains == domain for domain in np.unique(self.domains)):
            reached &= np.cumsum(own & self.right) >= accuracy * np.cumsum(own) - 1e-9
        return float(self.confidence[reached].min(initial=np.inf))

    def warning(self, passed: np.ndarray, total: int) -> str:
        """`passed` counts the images above each threshold. Are they clearly too few?"""
        worst = min(self.right[self.domains == each].mean() for each in np.unique(self.domains))
        sure, strictly = binom.cdf(passed, total, [max(worst - TOLERANCE, 0), worst / 3]) < 0.01
        advice = "Label a few, and check them with dgutils assess."
        if sure:
            return (
                f"Expect an accuracy of only about {passed[0] / total:.0%} on these {total:,} "
                f"images. The worst held-out domain had {worst:.0%}. {advice}"
            )
        doubt = f"The model is far less sure of these images than of any held-out domain. {advice}"
        return doubt if strictly else ""


def sharpness(probabilities: np.ndarray) -> float:
    """By how much a model's first choice usually leads its second, in logits."""
    second, first = np.sort(_logs(probabilities), axis=1)[:, -2:].T
    return max(float(np.median(first - second)), 1e-6)


def tempered(probabilities: np.ndarray, temperature: float | np.ndarray) -> np.ndarray:
    """In float64, where even very confident answers stay in order."""
    return softmax(_logs(probabilities) / temperature, axis=1)


def wilson(count: int, total: int) -> tuple[float, float]:
    """The 95% interval of a share, in percent."""
    low, high = binomtest(count, total).proportion_ci(method="wilson")
    return 100 * float(low), 100 * float(high)


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.astype(float).clip(1e-45))


def _thresholds(
    confidence: np.ndarray, right: np.ndarray, domains: np.ndarray
) -> tuple[float, float]:
    weights = domain_weights(domains)
    if not (count := np.searchsorted(np.cumsum(weights), weights @ right + 1e-9)):
        return np.inf, np.inf
    return min(found := float(confidence[count - 1]), HIGHEST_THRESHOLD), found
