"""What a model remembers of its training images, so that it is never scored on them."""

import hashlib
from collections.abc import Iterable
from typing import NamedTuple

import numpy as np
from torch import Tensor

from dgutils.data import copies
from dgutils.data.entries import fold
from dgutils.settings import Settings

# Stricter than the test that forms groups: leaving out images that are only alike biases a score.
SAME_PIXELS, SAME_FEATURES = 0.05, 0.15


class Examples(NamedTuple):
    """Some training images, as the classifier sees them."""

    features: Tensor
    labels: Tensor


class Known(NamedTuple):
    """All the images that it was trained, validated or adapted on."""

    signatures: np.ndarray = np.zeros((0, 2 * copies.HALF), np.int8)
    groups: np.ndarray = np.zeros(0, np.int64)  # hashed

    def plus(self, signatures: np.ndarray, groups: Iterable[str], salt: str) -> "Known":
        hashed = np.union1d(self.groups, _hashed(filter(None, groups), salt))
        return Known(np.concatenate([self.signatures, signatures]), hashed)

    def includes(self, signatures: np.ndarray, groups: Iterable[str], salt: str) -> np.ndarray:
        """For each image, whether a copy of it or another of its group is among them."""
        found = np.isin(_hashed(groups, salt), self.groups)
        return found | copies.has_copy(signatures, self.signatures, SAME_PIXELS)


def tells_copies(settings: Settings) -> bool:
    """Whether its features do. Those learnt from random weights only gather each class."""
    return settings.weights != "random" and settings.backbone != "small-cnn"


def resembles(contents: np.ndarray, known: np.ndarray) -> np.ndarray:
    """For each image, whether its features mark it as a copy of a known one, such as a crop."""
    centre = known.mean(axis=0)
    return copies.has_copy(contents - centre, known - centre, SAME_FEATURES)


def _hashed(names: Iterable[str], salt: str) -> np.ndarray:
    digests = (hashlib.sha256(f"{salt} {fold(name)}".encode()).digest()[:8] for name in names)
    return np.frombuffer(b"".join(digests), "<i8")
