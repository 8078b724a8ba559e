"""ResNet's batch normalisation, joined to what follows it, on normalisation.c."""

from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor
from torch.autograd.function import once_differentiable
from torchvision.models.resnet import BasicBlock, ResNet

from c_layers.binding import LAST, is_plain, run


def rows_of(maps: Tensor) -> tuple[int, int]:
    return maps.numel() // maps.shape[1], maps.shape[1]


def summed(name: str, maps: Tensor, *arguments: Tensor | None) -> Tensor:
    by_thread = torch.zeros(torch.get_num_threads(), 2, maps.shape[1], dtype=torch.float64)
    run(name, maps, *arguments, by_thread, *rows_of(maps))
    return by_thread.sum(0)


class Activated(torch.autograd.Function):
    """relu(norm(maps) + skip), or the max-pooled relu(norm(maps))."""

    @staticmethod
    def forward(
        context: Any,
        maps: Tensor,
        weight: Tensor,
        bias: Tensor,
        skip: Tensor | None,
        norm: Any,
        pool: bool,
    ) -> Tensor:
        (count, channels, size, _), (rows, _) = maps.shape, rows_of(maps)
        mean, square = summed("moments", maps) / rows
        variance = (square - mean**2).clamp(min=0)
        norm.running_mean.lerp_(mean.float(), norm.momentum)
        norm.running_var.lerp_(variance.float() * rows / (rows - 1), norm.momentum)
        norm.num_batches_tracked += 1
        inverse = (variance + norm.eps).rsqrt()
        scale, shift = (weight * inverse).float(), (bias - weight * inverse * mean).float()
        picked, places = maps, None
        if pool:
            shape = count, channels, *[(size + 1) // 2] * 2
            picked = torch.empty(shape, dtype=maps.dtype, memory_format=LAST)
            places = torch.empty_like(picked, dtype=torch.int32)
            run("pick", maps, scale, picked, places, count, size, channels)
        result = torch.empty_like(picked)
        run("activate", picked, scale, shift, skip, result, *rows_of(picked))
        gated_by = result if skip is not None else None
        context.save_for_backward(maps, picked, places, gated_by, scale, shift, mean, inverse)
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, ...]:
        maps, picked, places, gated_by, scale, shift, mean, inverse = context.saved_tensors
        gradient, (rows, channels) = gradient.contiguous(memory_format=LAST), rows_of(maps)
        gated = None if places is None and gated_by is None else torch.empty_like(picked)
        total, product = summed(
            "gate", gradient, picked, scale, shift, mean.float(), gated_by, gated
        )
        slope = -scale * inverse**2 * product / rows
        line = slope.float(), (-scale * total / rows - slope * mean).float()
        for_maps = torch.empty_like(maps)
        if places is not None:
            sizes = len(maps), maps.shape[2], channels
            run("spread_picked", gated, places, maps, scale, *line, for_maps, *sizes)
        elif gated is not None:
            run("spread", gated, maps, scale, None, *line, for_maps, rows, channels)
        else:
            run("spread", gradient, maps, scale, shift, *line, for_maps, rows, channels)
        for_skip = gated if gated_by is not None else None
        return for_maps, (product * inverse).float(), total.float(), for_skip, None, None


def activated(norm: Any, maps: Tensor, skip: Tensor | None = None, pool: bool = False) -> Tensor:
    if norm.training and is_plain(maps, norm.num_features) and rows_of(maps)[0] > 1:
        maps = maps.contiguous(memory_format=LAST)
        skip = skip if skip is None else skip.to(maps.dtype).contiguous(memory_format=LAST)
        return Activated.apply(maps, norm.weight, norm.bias, skip, norm, pool)
    maps = norm(maps) if skip is None else norm(maps).add_(skip)
    return F.max_pool2d(maps.relu_(), 3, 2, 1) if pool else maps.relu_()


class Block(BasicBlock):
    def forward(self, maps: Tensor) -> Tensor:
        skip = self.downsample(maps) if self.downsample else maps
        return activated(self.bn2, self.conv2(activated(self.bn1, self.conv1(maps))), skip)


class Residual(ResNet):
    def forward(self, maps: Tensor) -> Tensor:
        maps = activated(self.bn1, self.conv1(maps), pool=True)
        for stage in self.layer1, self.layer2, self.layer3, self.layer4, self.avgpool:
            maps = stage(maps)
        return self.fc(maps.flatten(1))
