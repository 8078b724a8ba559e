"""How unlike the training images a new image is, on a scale set by source validation."""

from dataclasses import dataclass
from typing import Self

import torch
import torch.nn.functional as F
from scipy.stats import binom
from torch import Tensor

__all__: list[str] = []

NEIGHBOURS = 5
UNUSUAL = 0.95  # one source image in twenty scores above this


def appearance(images: Tensor) -> Tensor:
    """Brightness, contrast, colour and grain. A good backbone is trained to ignore just these."""
    grey = images.mean(dim=1)
    grain = grey.diff(dim=1).abs()
    amounts = [grey, 1 - grey, images.amax(dim=1) - images.amin(dim=1), grain, grain.square()]
    amounts += [(grey - grey.mean(dim=(1, 2), keepdim=True)).abs()]
    return (torch.stack([amount.mean(dim=(1, 2)) for amount in amounts], dim=1) + 1e-3).log()


@dataclass(frozen=True)
class Novelty:
    """An image is as novel as the more unusual of its content and its appearance."""

    contents: Tensor  # unit features of some training images
    looks: Tensor  # their appearance
    centre: Tensor  # of the two distances, over source validation
    spread: Tensor
    usual: Tensor  # the sorted scores of source validation

    @classmethod
    def calibrated(cls, train: tuple[Tensor, Tensor], validation: tuple[Tensor, Tensor]) -> Self:
        """Each part is the backbone's features and the `appearance` of the same images."""
        known = F.normalize(train[0].cpu(), dim=1), train[1].cpu()
        distances = _distances(*known, *validation)
        centre, spread = distances.mean(dim=0), distances.std(dim=0, correction=0).clamp(min=1e-6)
        return cls(*known, centre, spread, ((distances - centre) / spread).amax(dim=1).sort()[0])

    def __call__(self, features: Tensor, looks: Tensor) -> Tensor:
        """The share of source validation images that are less unusual than each of these."""
        distances = _distances(self.contents, self.looks, features, looks)
        scores = ((distances - self.centre) / self.spread).amax(dim=1)
        return torch.searchsorted(self.usual, scores) / len(self.usual)


def _distances(contents: Tensor, known_looks: Tensor, features: Tensor, looks: Tensor) -> Tensor:
    scale = known_looks.std(dim=0, correction=0).clamp(min=0.05)
    by_content = 1 - F.normalize(features.cpu(), dim=1) @ contents.T
    by_look = ((looks.cpu()[:, None] - known_looks) / scale).norm(dim=2)
    nearest = torch.stack([by_content, by_look], dim=1).topk(
        min(NEIGHBOURS, len(contents)), largest=False
    )
    return nearest.values.mean(dim=2)


@dataclass
class Tally:
    """Counts novelty scores as they stream past, to say at the end whether they call for care."""

    total: int = 0
    unusual: int = 0
    lowest: float = 1.0

    def add(self, novelty: float) -> None:
        self.total, self.unusual = self.total + 1, self.unusual + (novelty > UNUSUAL)
        self.lowest = min(self.lowest, novelty)

    def warning(self) -> str:
        by_chance = binom.sf(self.unusual - 1, self.total, 1 - UNUSUAL)
        if 4 * self.unusual <= self.total or (by_chance > 0.01 and self.lowest < 0.99):
            return ""
        return (
            f"{self.unusual:,} of {self.total:,} images look unlike every source domain (novelty "
            f"above {UNUSUAL}, where one in twenty is usual). Check some predictions by hand."
        )
