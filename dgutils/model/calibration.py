"""What a model's confidence was worth on labelled images, and at which sites that still holds."""

from dataclasses import dataclass, field
from functools import cached_property
from typing import Any, Self

import numpy as np
from scipy.special import softmax
from scipy.stats import binom, norm

from dgutils.errors import UserError
from dgutils.model.site import FEWEST_FOR_A_SITE, UNUSUAL, Site
from dgutils.sources.scores import best_temperature, domain_weights

__all__ = ["Calibration"]

# The images behind a calibration, from the most particular to the most general.
CERTIFIED, ADAPTED, FAMILIAR, HELD_OUT = "certified", "adapted", "familiar", "held-out"
TOLERANCE = 0.03  # below the worst held-out domain's accuracy, before there is a warning
# With hardly a mistake to go by, the threshold would count even very sure answers as wrong.
HIGHEST_THRESHOLD = 0.9
RISK = 0.05  # that a certified threshold falls short
NOVEL_FROM = 0.9  # the novelty at which an image begins to get the temperature for new sites


@dataclass(frozen=True, eq=False)
class Calibration:
    """The arrays hold labelled images that the model had not seen, most confident first.

    Each domain counts the same.
    """

    temperature: float
    error: float  # the most, in points, by which a domain's estimate missed
    confidence: np.ndarray
    right: np.ndarray
    domains: np.ndarray
    kind: str = HELD_OUT
    # An image is familiar enough to accept if neither of its distances exceeds its limit.
    limits: np.ndarray = field(default_factory=lambda: np.full(2, np.inf))
    # It speaks for a site whose position, measured from the centre, is within its reach.
    centre: np.ndarray = field(default_factory=lambda: np.zeros(1))
    reach: np.ndarray = field(default_factory=lambda: np.full(3, np.inf))

    @classmethod
    def of(
        cls,
        probabilities: np.ndarray,
        labels: np.ndarray,
        domains: np.ndarray,
        temperature: float,
        **where: Any,
    ) -> Self:
        """Of probabilities as the model serves them. `where` gives the remaining fields."""
        order = np.argsort(-probabilities.max(axis=1), kind="stable")
        confidence, domains = probabilities.max(axis=1)[order], domains[order]
        right, errors = (probabilities.argmax(axis=1) == labels)[order], []
        for own in (domains == domain for domain in np.unique(domains)):
            if own.all():  # no other domain is there to set a threshold
                estimate = confidence.mean()
            else:
                threshold = _thresholds(confidence[~own], right[~own], domains[~own])[0]
                estimate = (confidence[own] >= threshold).mean()
            errors.append(100 * abs(float(estimate - right[own].mean())))
        return cls(temperature, max(errors), confidence, right, domains, **where)

    def covers(self, site: Site) -> bool:
        """Whether the site is enough like these images for their thresholds to apply."""
        if site.count < FEWEST_FOR_A_SITE:  # whose shift is rough, and for one image unknown
            shift = site.position(self.centre)[0] if site.count > 1 else 0
            is_near = (site.distances <= self.limits).all()
            return bool(is_near and shift <= np.hypot(self.reach[0], site.noise))
        if self.kind != FAMILIAR:
            return bool((site.position(self.centre) <= self.reach).all())
        # Twice the usual share, since a few validation images set the scale only roughly.
        usual = 2 * (1 - UNUSUAL + 1 / (len(self.right) + 1))
        return bool(binom.sf(site.unusual - 1, site.count, min(usual, 0.5)) > 0.01)

    def estimate(self, confidence: np.ndarray) -> tuple[float, float, float]:
        """The accuracy of a site that it `covers`, then the ends of its range, in percent.

        It is the share of images above the threshold at which, on the labelled ones, that share
        equalled the accuracy (Garg and others, 2022).
        """
        sure, strictly = self.passes(confidence).sum(axis=0).tolist()
        estimate, (low, high) = 100 * sure / len(confidence), wilson(sure, len(confidence))
        # A few domains can all be estimated well by luck, so how much they differ counts too.
        if len(accuracies := self.accuracies) > 1:
            error = self.error + 100 * float(accuracies.std(ddof=1))
        else:
            error = self.error + float(np.ptp(wilson(self.right.sum(), len(self.right)))) / 2
        below, above = (float(np.hypot(error, end - estimate)) for end in (low, high))
        # Where other readings of the same confidences disagree, the range holds them too.
        ends = [estimate - below, estimate + above, 100 * strictly / len(confidence)]
        ends.append(100 * float(confidence.mean()))
        return estimate, max(min(ends), 0.0), min(max(ends), 100.0)

    @cached_property
    def accuracies(self) -> np.ndarray:
        """Each domain's, as a share."""
        return np.array([self.right[self.domains == d].mean() for d in np.unique(self.domains)])

    @cached_property
    def thresholds(self) -> tuple[float, float]:
        """The estimate's threshold, and what it would be without `HIGHEST_THRESHOLD`."""
        return _thresholds(self.confidence, self.right, self.domains)

    def passes(self, confidence: np.ndarray | float) -> np.ndarray:
        return np.asarray(confidence)[..., None] >= self.thresholds

    def least_confidence(self, accuracy: float) -> float:
        """The lowest from which every domain was this accurate. Infinite if none is."""
        check_share(accuracy)
        if self.kind == CERTIFIED:
            return self._certified(accuracy)
        reached = np.append(np.diff(self.confidence) < 0, True)  # equals go in or out together
        # As if the next image were a mistake, so that a lucky few set no threshold.
        reached &= np.cumsum(self.right) >= accuracy * (np.arange(len(reached)) + 2) - 1e-9
        for own in (self.domains == domain for domain in np.unique(self.domains)):
            reached &= np.cumsum(own & self.right) >= accuracy * np.cumsum(own) - 1e-9
        # Easy domains can be right even when unsure. No answer may be ten times as risky as asked.
        return max(float(self.confidence[reached].min(initial=np.inf)), 1 - 10 * (1 - accuracy))

    def contradicts(self, threshold: float, accuracy: float) -> bool:
        """Whether these images fall short of the accuracy at another calibration's threshold."""
        right = self.right[self.confidence >= threshold]
        return bool(right.sum() < accuracy * len(right) - 1e-9)

    def _certified(self, accuracy: float) -> float:
        """Learn then Test (Angelopoulos and others, 2021), with exact binomial tests.

        Ever more images are accepted, in an order that the labels do not affect, until a test
        fails. So the risk is spent once.
        """
        counts = np.arange(1, len(self.right) + 1)
        bearable = binom.ppf(RISK, counts, 1 - accuracy)  # one more than the mistakes that pass
        rungs = counts[(np.diff(bearable, prepend=0) > 0) & (counts >= len(counts) // 4)]
        found, below = np.inf, np.append(self.confidence, 0)
        for count in (*rungs, len(counts)):
            wrong = ~self.right[self.confidence > below[count]]
            if not binom.cdf(wrong.sum(), len(wrong), 1 - accuracy) <= RISK:
                break
            found = float(np.nextafter(below[count], 1))
        return found

    def warning(self, passed: np.ndarray, total: int) -> str:
        """`passed` counts the images above each threshold. Are they clearly too few?"""
        worst = self.accuracies.min()
        sure, strictly = binom.cdf(passed, total, [max(worst - TOLERANCE, 0), worst / 3]) < 0.01
        advice = "Label a few, and check them with dgutils assess."
        if sure:
            return (
                f"Expect an accuracy of only about {passed[0] / total:.0%} on these {total:,} "
                f"images. The worst held-out domain had {worst:.0%}. {advice}"
            )
        doubt = f"The model is far less sure of these images than of any held-out domain. {advice}"
        return doubt if strictly else ""


def check_share(accuracy: float) -> None:
    if isinstance(accuracy, bool) or not 0 < accuracy < 1:
        raise UserError(f"abstain is a share between 0 and 1, such as 0.99, not {accuracy}.")


def labels_to_certify(accuracy: float) -> float:
    """How many accepted images it takes, if none is wrong."""
    return float(np.ceil(np.log(RISK) / np.log(accuracy)))


def newness(novelty: Any) -> Any:
    """From 0 for a familiar image to 1 for one of a new site. It takes arrays and tensors."""
    return ((novelty - NOVEL_FROM) / (1 - NOVEL_FROM)).clip(0, 1)


def fit_temperature(
    probabilities: np.ndarray, labels: np.ndarray, domains: np.ndarray, shares: Any = 1.0
) -> float:
    """The one with the least cross-entropy, if each image gets it to the power of its share."""
    return best_temperature(_logs(probabilities), labels, domains, shares)[0]


def sharpness(probabilities: np.ndarray) -> float:
    """By how much a model's first choice usually leads its second, in logits."""
    second, first = np.sort(_logs(probabilities), axis=1)[:, -2:].T
    return max(float(np.median(first - second)), 1e-6)


def tempered(probabilities: np.ndarray, temperature: float | np.ndarray) -> np.ndarray:
    """With one temperature, or one for each image. In float64, very sure answers stay in order."""
    return softmax(_logs(probabilities) / np.reshape(temperature, (-1, 1)), axis=1)


def wilson(count: float, total: float) -> tuple[float, float]:
    """The 95% interval of a share, in percent. The counts need not be whole."""
    z = float(norm.isf(0.025))
    half = z * (max(count * (1 - count / total), 0) + z**2 / 4) ** 0.5
    low, high = (100 * float(count + z**2 / 2 + end) / (total + z**2) for end in (-half, half))
    return float(max(low, 0)), float(min(high, 100))


def _logs(probabilities: np.ndarray) -> np.ndarray:
    return np.log(probabilities.astype(float).clip(1e-45))


def _thresholds(
    confidence: np.ndarray, right: np.ndarray, domains: np.ndarray
) -> tuple[float, float]:
    weights = domain_weights(domains)
    if not (count := np.searchsorted(np.cumsum(weights), weights @ right + 1e-9)):
        return np.inf, np.inf
    return min(found := float(confidence[count - 1]), HIGHEST_THRESHOLD), found
