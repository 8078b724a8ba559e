"""Winograd's 3 × 3 convolution (Lavin and Gray), for training on a CPU, where PyTorch has none.

An image is cut into overlapping tiles. In the right basis, convolving a tile takes 36 products
where the direct way takes 144, and each of the 36 is one large matrix product over the channels.
"""

import math
from functools import cache
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.nn.grad import conv2d_input, conv2d_weight

__all__: list[str] = []

POINTS = (0, 1, -1, 2, -0.5)  # where polynomials are evaluated; these round off least
FEWEST_CHANNELS, FEWEST_TILES = 64, 32  # below these, changing basis costs more than it saves


class Convolution(nn.Conv2d):
    """The same weights and, to rounding, the same result. Inference takes the direct way."""

    def forward(self, maps: Tensor) -> Tensor:
        count, _, height, width = maps.shape
        side = min((4, 3), key=lambda m: math.ceil(height / m) * (m + 2))
        suits = maps.is_cpu and maps.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
        large = count * math.ceil(height / side) ** 2 >= FEWEST_TILES and height == width >= 4
        if suits and large and torch.is_grad_enabled() and self.weight.requires_grad:
            return _Tiled.apply(maps, self.weight, side)
        return super().forward(maps)


def accelerate(network: nn.Module) -> None:
    """Switch over every plain 3 × 3 convolution that is wide enough to gain."""
    for layer in network.modules():
        if type(layer) is nn.Conv2d and layer.bias is None and layer.padding_mode == "zeros":
            shape = layer.kernel_size, layer.stride, layer.padding, layer.dilation, layer.groups
            if (
                shape == ((3, 3), (1, 1), (1, 1), (1, 1), 1)
                and layer.in_channels >= FEWEST_CHANNELS
            ):
                layer.__class__ = Convolution


@cache
def _bases(side: int) -> list[Tensor]:
    """The changes of basis for a tile of input, for a filter, and back to `side`² outputs."""

    def evaluation(terms: int) -> np.ndarray:
        powers = np.vander(POINTS[: side + 1], terms, increasing=True)
        return np.vstack([powers, np.eye(terms)[-1]])  # the last point is infinity

    along_one_axis = np.linalg.inv(evaluation(side + 2)).T, evaluation(3), evaluation(side).T
    return [torch.tensor(np.kron(basis, basis), dtype=torch.float32) for basis in along_one_axis]


def _each(basis: Tensor, tiles: Tensor) -> Tensor:
    # One small product for each tile stays in the cache. One large one measures twice as slow.
    return torch.bmm(basis.expand(len(tiles), -1, -1), tiles)


def _tiles(maps: Tensor, side: int, margin: int) -> Tensor:
    """Tiles × positions × channels."""
    far, span = margin + -maps.shape[2] % side, side + 2 * margin
    padded = F.pad(maps.permute(0, 2, 3, 1), (0, 0, margin, far, margin, far))
    tiles = padded.unfold(1, span, side).unfold(2, span, side).permute(0, 1, 2, 4, 5, 3)
    return tiles.reshape(-1, span * span, maps.shape[1])


def _maps(tiles: Tensor, first: int, size: int) -> Tensor:
    """From images × tile rows × rows × tile columns × columns × channels."""
    inside = slice(first, first + size)
    return tiles.flatten(1, 2).flatten(2, 3)[:, inside, inside].contiguous().permute(0, 3, 1, 2)


class _Tiled(torch.autograd.Function):
    @staticmethod
    def forward(context: Any, maps: Tensor, weight: Tensor, side: int) -> Tensor:
        of_input, of_filter, back = _bases(side)
        size, across = maps.shape[2], math.ceil(maps.shape[2] / side)
        filters = _each(of_filter, weight.permute(0, 2, 3, 1).flatten(1, 2)).transpose(0, 1)
        tiles = _each(of_input, _tiles(maps, side, 1)).transpose(0, 1)
        context.save_for_backward(maps, weight, filters, tiles)
        context.side = side
        outputs = _each(back, torch.bmm(tiles, filters.mT).transpose(0, 1))
        return _maps(
            outputs.view(len(maps), across, across, side, side, -1).transpose(2, 3), 0, size
        )

    @staticmethod
    def backward(context: Any, *gradients: Tensor) -> tuple[Tensor | None, Tensor, None]:
        (gradient,), side = gradients, context.side
        maps, weight, filters, tiles = context.saved_tensors
        if torch.is_grad_enabled():  # a second derivative may follow, and the tiles have no graph
            for_maps = conv2d_input(maps.shape, weight, gradient, padding=1)
            return for_maps, conv2d_weight(maps, weight.shape, gradient, padding=1), None
        of_input, of_filter, back = _bases(side)
        count, outputs, size, _ = gradient.shape
        products = _each(back.T, _tiles(gradient, side, 0)).transpose(0, 1)
        for_weight = _each(of_filter.T, torch.bmm(products.mT, tiles).transpose(0, 1))
        for_weight = for_weight.view(outputs, 3, 3, -1).permute(0, 3, 1, 2)
        if not context.needs_input_grad[0]:
            return None, for_weight, None
        across = math.ceil(size / side)
        parts = _each(of_input.T, torch.bmm(products, filters).transpose(0, 1))
        parts = parts.view(count, across, across, side + 2, side + 2, -1).transpose(2, 3)
        # A tile's last two rows and columns lie on its neighbours.
        total = parts.new_zeros(count, across + 1, side, across + 1, side, parts.shape[-1])
        total[:, :-1, :, :-1] = parts[:, :, :side, :, :side]
        total[:, 1:, :2, :-1] += parts[:, :, side:, :, :side]
        total[:, :-1, :, 1:, :2] += parts[:, :, :side, :, side:]
        total[:, 1:, :2, 1:, :2] += parts[:, :, side:, :, side:]
        return _maps(total, 1, size), for_weight, None
