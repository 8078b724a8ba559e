"""A backbone with a classifier, and running it over many images."""

from collections.abc import Callable
from typing import Any, Self

import numpy as np
import torch
from torch import Tensor, nn

from dgutils.data.progress import bar
from dgutils.network.backbones import Backbone
from dgutils.network.runtime import keep_freed_memory, layout, mixed_precision, repeatable
from dgutils.settings import Settings
from dgutils.sources import Images, Sources, frozen

__all__: list[str] = []

PIXELS_AT_ONCE = {"cpu": 2**19, "mps": 2**22, "cuda": 2**24}

Alter = Callable[[Tensor], Tensor]


class Network(nn.Module):
    """f, then h. A method that needs other layers subclasses it."""

    not_plain = ""  # why predicting is more than one pass through its layers, if it is

    def __init__(self, settings: Settings, n_classes: int) -> None:
        super().__init__()
        self.settings = settings
        self.memory: dict[str, Any] = {}  # tensors and numbers that a method carries along
        self.backbone = Backbone(settings)
        self.head: nn.Module = nn.Linear(self.backbone.width, n_classes)
        if settings.frozen:  # a short run would never unlearn a random start
            for values in self.head.parameters():
                nn.init.zeros_(values)

    @property
    def device(self) -> torch.device:
        return self.backbone.mean.device

    @property
    def may_collapse(self) -> bool:
        """Whether one answer for every image can be what its loss asks for, and so a result."""
        return False

    @property
    def lead_in(self) -> float:
        """The share of training before the method takes effect. No checkpoint in it is kept."""
        return 0.0

    def place(self, device: torch.device) -> Self:
        """Move to the device, in the memory layout that suits it."""
        return self.to(device, memory_format=layout(device))  # type: ignore[call-overload]

    def learned(self) -> dict[str, Tensor]:
        """The state dict, less a frozen body."""
        state = self.state_dict()
        fixed = ("backbone.body.",) if self.settings.frozen else ()
        return {key: state[key] for key in state if not key.startswith(fixed)}

    def features(self, images: Tensor) -> Tensor:
        return self.backbone(images)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(features)

    def forward(self, images: Tensor) -> Tensor:
        return self.classify(self.features(images))

    def batch_count(self) -> int:
        """How many images to infer on at once."""
        return max(1, PIXELS_AT_ONCE[self.device.type] // self.settings.size**2)

    @torch.no_grad()
    def over(self, images: Images, function: Alter, alter: Alter | None, label: str) -> Tensor:
        """`function` of any number of images, each batch passed through `alter` first.

        Unaltered images get full float32, so that a prediction differs only by rounding elsewhere.
        """
        keep_freed_memory()
        self.eval()
        count, found = self.batch_count(), torch.empty(0)
        precision = self.settings.precision if alter else "float32"
        starts = range(0, len(images), count)
        for start in bar(starts, label, unit="batch", delay=10, mininterval=2, leave=False):
            batch = images.batch(slice(start, start + count), self.device)
            with repeatable(self.device):
                batch = alter(batch) if alter else batch
                with mixed_precision(self.device, precision):
                    part = function(batch).float()
            # Copied out at once: a transformer's output is a view that keeps all its tokens.
            found = found if start else part.new_empty(len(images), *part.shape[1:])
            found[start : start + count] = part
        return found

    @torch.no_grad()
    def embed(self, images: Images, alter: Alter | None = None) -> Tensor:
        """The features of any number of images, each batch passed through `alter` first."""
        if images.cache and self.settings.frozen and not alter:
            with repeatable(self.device):
                return self.eval().features(frozen.clean(self, images))
        return self.over(images, self.features, alter, "features")

    @torch.no_grad()
    def probabilities(self, features: Tensor) -> np.ndarray:
        self.eval()
        with repeatable(self.device):
            return self.classify(features.to(self.device)).softmax(dim=1).cpu().numpy()

    def validate(self, sources: Sources) -> np.ndarray:
        """Class probabilities on source validation, by which `fit` selects a checkpoint."""
        return self.probabilities(self.embed(sources.validation))

    # The hooks, in the order in which they come. What they keep belongs in `memory` or in a
    # buffer, so that an interrupted run resumes with it.

    def after_loading(self) -> None:
        """The starting weights are in place, on their device."""

    def before_epoch(self, sources: Sources, progress: float) -> None:
        """A pass over the sources begins, with this share of training done."""

    def before_step(self, progress: float) -> None:
        """The gradients are ready, and the optimiser is about to use them."""

    def after_step(self, progress: float) -> None:
        """The optimiser has stepped, and this share of training is done."""

    def select_weights(self, sources: Sources) -> str | None:
        """The last step is done. None keeps the checkpoint that did best on source validation.

        Or put other weights in place, and say in a few words which they are.
        """
        return None
