"""A backbone with a classifier, and running it over many images."""

from collections.abc import Callable
from typing import Self

import numpy as np
import torch
from torch import Tensor, nn

from dgutils.backbones import Backbone
from dgutils.runtime import keep_freed_memory, mixed_precision
from dgutils.settings import Settings
from dgutils.sources import Images, Sources

__all__ = ["Network"]

PIXELS_AT_ONCE = {"cpu": 2**19, "mps": 2**22, "cuda": 2**24}


class Network(nn.Module):
    """f, then h. A method that needs other layers subclasses it."""

    def __init__(self, settings: Settings, n_classes: int) -> None:
        super().__init__()
        self.backbone = Backbone(settings)
        self.head: nn.Module = nn.Linear(self.backbone.width, n_classes)

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    def place(self, device: torch.device) -> Self:
        """Move to the device, in the memory layout that convolutions run fastest in."""
        return self.to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]

    def features(self, images: Tensor) -> Tensor:
        return self.backbone(images)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features)

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.features(images))

    @torch.no_grad()
    def embed(self, images: Images, alter: Callable[[Tensor], Tensor] | None = None) -> Tensor:
        """The features of any number of images, each batch passed through `alter` first."""
        keep_freed_memory()
        self.eval()
        count = max(1, PIXELS_AT_ONCE[self.device.type] // images.batch([0])[0, 0].numel())
        parts = []
        for start in range(0, len(images), count):
            batch = images.batch(slice(start, start + count), self.device)
            batch = alter(batch) if alter else batch
            with mixed_precision(self.device):
                parts.append(self.features(batch).float())
        return torch.cat(parts)

    @torch.no_grad()
    def probabilities(self, features: Tensor) -> np.ndarray:
        self.eval()
        return self.classify(features.to(self.device)).softmax(dim=1).cpu().numpy()

    def validate(self, sources: Sources) -> np.ndarray:
        """Class probabilities on source validation, by which `fit` selects a checkpoint."""
        return self.probabilities(self.embed(sources.validation))
