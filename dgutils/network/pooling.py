"""Adaptive average pooling between any two sizes. MPS needs one to divide the other."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

__all__: list[str] = []


def averaged(maps: Tensor, size: Any) -> Tensor:
    """`F.adaptive_avg_pool2d`, to rounding."""
    if maps.device.type != "mps":
        return F.adaptive_avg_pool2d(maps, size)
    sides = (size, size) if isinstance(size, int) else size
    # Pooling is linear along each axis, so what it makes of the identity is its matrix.
    down, across = (
        F.adaptive_avg_pool1d(torch.eye(old), new or old).to(maps)
        for old, new in zip(maps.shape[-2:], sides, strict=True)
    )
    return down.T @ maps @ across


class Pool(nn.AdaptiveAvgPool2d):
    def forward(self, maps: Tensor) -> Tensor:
        return averaged(maps, self.output_size)


def allow_any_size(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.AdaptiveAvgPool2d and layer.output_size not in (1, (1, 1)):
            layer.__class__ = Pool
