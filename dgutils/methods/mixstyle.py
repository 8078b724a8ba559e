"""MixStyle (Zhou and others): blend the channel statistics of early layers between images."""

from typing import Any

import torch
from scipy.stats import loguniform, uniform
from torch import Tensor, nn

from dgutils.augment.transfer import sent
from dgutils.methods.method import Method
from dgutils.network import Network
from dgutils.settings.schema import Positive, Settings, Share

__all__ = ["mix_style"]


class Options(Settings):
    style_alpha: Positive = 0.1
    style_probability: Share = 0.5  # for each batch and layer


def mix_style(maps: Tensor, partners: Tensor, own_share: Tensor) -> Tensor:
    """Move the mean and spread of each channel of each image towards its partner's."""
    fixed = maps.detach().float()
    mean = fixed.mean(dim=(2, 3), keepdim=True)
    spread = ((fixed - mean).square_().mean(dim=(2, 3), keepdim=True) + 1e-6).sqrt()
    share = sent(own_share, maps.device, mean.dtype).view(-1, 1, 1, 1)
    partners = sent(partners, maps.device)
    scale = spread[partners].lerp(spread, share) / spread
    shift = mean[partners].lerp(mean, share) - mean * scale
    return torch.addcmul(shift.to(maps.dtype), maps, scale.to(maps.dtype))


class MixingNetwork(Network):
    settings: Options

    def __init__(self, settings: Options, n_classes: int) -> None:
        super().__init__(settings, n_classes)
        for layers in self.backbone.early:
            layers[-1].register_forward_hook(self._restyle)

    def _restyle(self, _: nn.Module, __: Any, maps: Tensor) -> Tensor:
        if not self.training or torch.rand(()) < 1 - self.settings.style_probability:
            return maps
        alpha = self.settings.style_alpha
        shares = torch.distributions.Beta(alpha, alpha).sample((len(maps),))
        return mix_style(maps, torch.randperm(len(maps)), shares)


MIX_STYLE = Method(
    name="mixstyle",
    summary="mixes channel statistics between images",
    citation="Zhou, Yang, Qiao and Xiang, Domain Generalization with MixStyle, 2021",
    colour="#CC79A7",
    options=Options,
    space={"style_alpha": loguniform(0.05, 0.5), "style_probability": uniform(0.2, 0.6)},
    network=MixingNetwork,
    needs=["early layers"],
)
