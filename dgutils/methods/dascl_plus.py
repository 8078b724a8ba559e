"""dascl++, this project's own recipe: DASCL with changes of style, MixStyle and a probe first."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgutils.augment.transfer import sent
from dgutils.methods.dascl import DASCL, ContrastiveNetwork
from dgutils.settings import Settings
from dgutils.sources import Sources

__all__: list[str] = []

PROBE_IMAGES, PROBE_STEPS = 50, 100  # images for each class


def mix_style(maps: Tensor, partners: Tensor, own_share: Tensor) -> Tensor:
    """MixStyle (Zhou and others): move each image's channel statistics towards its partner's."""
    fixed = maps.detach().float()
    mean = fixed.mean(dim=(2, 3), keepdim=True)
    spread = ((fixed - mean).square_().mean(dim=(2, 3), keepdim=True) + 1e-6).sqrt()
    share = sent(own_share, maps.device, mean.dtype).view(-1, 1, 1, 1)
    partners = sent(partners, maps.device)
    scale = spread[partners].lerp(spread, share) / spread
    shift = mean[partners].lerp(mean, share) - mean * scale
    return torch.addcmul(shift.to(maps.dtype), maps, scale.to(maps.dtype))


class StyledNetwork(ContrastiveNetwork):
    def __init__(self, settings: Settings, n_classes: int) -> None:
        super().__init__(settings, n_classes)
        for layers in self.backbone.early:
            layers[-1].register_forward_hook(self._restyle)

    def _restyle(self, _: nn.Module, __: Any, maps: Tensor) -> Tensor:
        if not self.training or torch.rand(()) < 0.5:
            return maps
        shares = torch.distributions.Beta(0.1, 0.1).sample((len(maps),))
        return mix_style(maps, torch.randperm(len(maps)), shares)

    def before_epoch(self, sources: Sources, progress: float) -> None:
        """Fit the classifier alone first: a random one's gradients would spoil the features."""
        if progress > 0:
            return
        some = sources.train.sample(PROBE_IMAGES * sources.n_classes)
        features = self.embed(some)
        labels = torch.as_tensor(some.labels, device=self.device)
        optimizer = torch.optim.AdamW(self.head.parameters(), 3e-3)
        for _ in range(PROBE_STEPS):
            optimizer.zero_grad()
            F.cross_entropy(self.head(features), labels, label_smoothing=0.1).backward()
            optimizer.step()


DASCL_PLUS = replace(
    DASCL,
    name="dascl++",
    citation=f"This project's own recipe, after {DASCL.citation}",
    colour="#E69F00",
    policy="styled",
    network=StyledNetwork,
    needs=["early layers"],
)
