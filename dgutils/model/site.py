"""What a model made of some images, and how far their site lies from its training images."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

UNUSUAL = 0.95  # the novelty that one validation image in twenty exceeds
FEWEST_FOR_A_SITE = 10  # fewer images are judged one by one


class Looks(NamedTuple):
    """A row for each image."""

    features: np.ndarray  # what the classifier is given
    contents: np.ndarray  # the backbone's features, of unit length
    distances: np.ndarray  # to the nearest training images: in content, and in appearance
    novelty: np.ndarray
    probabilities: np.ndarray

    def take(self, rows: Any) -> "Looks":
        return Looks(*(column[rows] for column in self))

    @staticmethod
    def joined(parts: Iterable["Looks"]) -> "Looks":
        return Looks(*map(np.concatenate, zip(*parts, strict=True)))


@dataclass
class Site:
    """Sums over a site's images, so that any number of them can be judged in constant memory."""

    count: int = 0
    unusual: int = 0
    least_novelty: float = 1.0
    residuals: Any = 0.0
    squares: float = 0.0
    log_distances: Any = 0.0

    def add(self, looks: Looks, residuals: np.ndarray) -> "Site":
        """A residual is an image's content less its predicted class's mean, in class spreads."""
        self.count += len(residuals)
        self.unusual += int((looks.novelty > UNUSUAL).sum())
        self.least_novelty = float(looks.novelty.min(initial=self.least_novelty))
        self.residuals = self.residuals + residuals.sum(axis=0, dtype=float)
        self.squares += float(np.square(residuals).sum(dtype=float))
        self.log_distances = self.log_distances + np.log(looks.distances.clip(1e-6)).sum(axis=0)
        return self

    @property
    def centre(self) -> np.ndarray:
        return self.residuals / self.count

    @property
    def noise(self) -> float:
        """How far `centre` usually lies from that of all the site's images."""
        variance = self.squares / self.count - self.centre @ self.centre
        return float(np.sqrt(max(variance, 0) / max(self.count - 1, 1)))

    @property
    def distances(self) -> np.ndarray:
        """The typical ones, as a geometric mean."""
        return np.exp(self.log_distances / self.count)

    def position(self, centre: Any = 0.0) -> np.ndarray:
        """The shift from `centre`, less what chance gives a sample, and then the `distances`."""
        squared = np.square(self.centre - centre).sum() - self.noise**2
        return np.r_[np.sqrt(max(squared, 0)), self.distances]
