"""How unlike the training images a new image is, on a scale set by source validation."""

from dataclasses import dataclass
from typing import Self

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

__all__: list[str] = []

NEIGHBOURS = 5


def appearance(images: Tensor) -> Tensor:
    """Brightness, contrast, colour and grain. A good backbone is trained to ignore just these."""
    grey = images.mean(dim=1)
    grain = (grey[:, 1:] - grey[:, :-1]).abs()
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
        known, new = ((F.normalize(f.cpu(), dim=1), a.cpu()) for f, a in (train, validation))
        distances = _distances(*known, *new)
        centre, spread = distances.mean(dim=0), distances.std(dim=0, correction=0).clamp(min=1e-6)
        return cls(*known, centre, spread, ((distances - centre) / spread).amax(dim=1).sort()[0])

    def distances(self, contents: Tensor, looks: Tensor) -> Tensor:
        """From each image to its nearest training images: in content, and in appearance."""
        return _distances(self.contents, self.looks, contents, looks)

    def rank(self, distances: Tensor) -> Tensor:
        """The novelty: the share of validation images that are less unusual than each of these."""
        scores = ((distances - self.centre) / self.spread).amax(dim=1, keepdim=True)
        return (self.usual < scores).float().mean(dim=1)

    @property
    def limits(self) -> np.ndarray:
        """The distances beyond which an image is more unusual than any validation image."""
        return (self.centre + self.spread * self.usual[-1].clamp(min=2)).numpy()


def _distances(known: Tensor, known_looks: Tensor, contents: Tensor, looks: Tensor) -> Tensor:
    scale = known_looks.std(dim=0, correction=0).clamp(min=0.05)
    by_look = ((looks[:, None] - known_looks) / scale).square().sum(dim=2).sqrt()
    both = torch.stack([1 - contents @ known.T, by_look], dim=1)
    return both.topk(min(NEIGHBOURS, len(known)), largest=False).values.mean(dim=2)
