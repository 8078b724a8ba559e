"""ResNet's 3 × 3 and 7 × 7 convolutions, on convolutions.c."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.autograd.function import once_differentiable

from c_layers.binding import LAST, is_plain, panel, run

MOST_CHANNELS = 4096


def call(name: str, maps: Tensor, other: Tensor, result: Tensor, *sizes: int) -> None:
    count, channels, size, _ = maps.shape
    run(name, maps, other, result, count, size, channels, *sizes)


def tiled(maps: Tensor, filters: Tensor) -> Tensor:
    outputs = filters.shape[3]
    result = torch.empty(len(maps), outputs, *maps.shape[2:], dtype=maps.dtype, memory_format=LAST)
    call("tiled", maps, filters.contiguous(), result, outputs)
    return result


class Tiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(maps, weight)
        return tiled(maps, weight.permute(2, 3, 1, 0))

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor, Tensor]:
        (maps, weight), gradient = context.saved_tensors, gradient.contiguous(memory_format=LAST)
        by_thread = torch.zeros(torch.get_num_threads(), 3, 3, maps.shape[1], len(weight))
        call("tiled_gradient", maps, gradient, by_thread, len(weight))
        for_maps = tiled(gradient, weight.flip(2, 3).permute(2, 3, 0, 1))
        return for_maps, by_thread.sum(0).permute(3, 2, 0, 1)


class Strided(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor) -> Tensor:
        context.save_for_backward(maps, weight)
        size = (maps.shape[2] + 1) // 2
        result = torch.empty(len(maps), len(weight), size, size, memory_format=LAST)
        panels = weight.unflatten(0, (-1, panel())).permute(0, 3, 4, 2, 1).contiguous()
        call("strided", maps, panels, result, len(weight), weight.shape[2])
        return result

    @staticmethod
    @once_differentiable
    def backward(context: Any, gradient: Tensor) -> tuple[Tensor | None, Tensor]:
        (maps, weight), gradient = context.saved_tensors, gradient.contiguous(memory_format=LAST)
        (outputs, inputs, side, _), patch = weight.shape, weight[0].numel()
        rows = patch + -patch % 6
        by_thread = torch.zeros(torch.get_num_threads(), outputs // panel(), rows, panel())
        call("strided_gradient", maps, gradient, by_thread, outputs, side)
        for_weight = by_thread.sum(0)[:, :patch].mT.reshape(outputs, side, side, inputs)
        for_maps = None
        if context.needs_input_grad[0]:
            shape = [2, 2], [side // 2] * 2, [1, 1], False, [0, 0], 1
            backward = torch.ops.aten.convolution_backward
            for_maps, _, _ = backward(gradient, maps, weight, None, *shape, [True, False, False])
        return for_maps, for_weight.permute(0, 3, 1, 2)


class Convolution(nn.Conv2d):
    def forward(self, maps: Tensor) -> Tensor:
        if not (is_plain(maps, self.in_channels) and self.weight.dtype == torch.float32):
            return super().forward(maps)
        way = Tiled if self.stride == (1, 1) else Strided
        if way is Strided and maps.dtype != torch.float32:  # PyTorch's is faster
            return super().forward(maps)
        return way.apply(maps.contiguous(memory_format=LAST), self.weight)


def suits(layer: nn.Conv2d) -> bool:
    side = layer.kernel_size[0]
    return (
        (side, layer.stride) in [(3, (1, 1)), (3, (2, 2)), (7, (2, 2))]
        and (layer.kernel_size, layer.padding) == ((side, side), (side // 2, side // 2))
        and (layer.dilation, layer.groups, layer.padding_mode) == ((1, 1), 1, "zeros")
        and layer.bias is None
        and layer.out_channels % panel() == 0
        and (layer.in_channels % panel() == 0 or layer.stride == (2, 2))
        and max(layer.in_channels, layer.out_channels) <= MOST_CHANNELS
    )
