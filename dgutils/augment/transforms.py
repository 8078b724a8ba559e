"""Image operations on whole batches, with one parameter value for each image.

Images are floats from 0 to 1, count × 3 × height × width. Where torchvision has the operation,
the results match.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor

from dgutils.augment.transfer import sent

__all__: list[str] = []


def _each(values: Tensor, images: Tensor) -> Tensor:
    return sent(values, images.device, images.dtype).view(-1, 1, 1, 1)


def _centres(size: int, images: Tensor) -> Tensor:
    return torch.arange(size, device=images.device) + 0.5


def _resample(images: Tensor, x: Tensor, y: Tensor) -> Tensor:
    grid = torch.stack(torch.broadcast_tensors(x, y), dim=-1).squeeze(1)
    return F.grid_sample(images, grid, align_corners=False)


def crop(images: Tensor, top: Tensor, left: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """Stretch a box, given in pixels, to fill the image."""

    def positions(start: Tensor, length: Tensor, size: int) -> Tensor:
        start, length = _each(start, images), _each(length, images)
        inside = (_centres(size, images) * length / size).clamp(min=0.5).minimum(length - 0.5)
        return (start + inside) * (2 / size) - 1

    y = positions(top, height, images.shape[2]).mT
    return _resample(images, positions(left, width, images.shape[3]), y)


def rotate(images: Tensor, degrees: Tensor) -> Tensor:
    """Turn anticlockwise about the centre; the corners become black."""
    height, width = images.shape[2:]
    angle = _each(degrees, images).deg2rad()
    x = _centres(width, images) - width / 2
    y = (_centres(height, images) - height / 2)[:, None]
    cos, sin = angle.cos(), angle.sin()
    return _resample(images, (x * cos - y * sin) * (2 / width), (x * sin + y * cos) * (2 / height))


def _luma(images: Tensor) -> Tensor:
    red, green, blue = images.split(1, dim=1)
    return (0.2989 * red).add_(green, alpha=0.587).add_(blue, alpha=0.114)


def greyscale(images: Tensor) -> Tensor:
    return _luma(images).expand_as(images)


def jitter(images: Tensor, brightness: Tensor, contrast: Tensor, saturation: Tensor) -> Tensor:
    """Scale brightness, contrast and saturation, in that order. A factor of 1 changes nothing."""
    images = (images * _each(brightness, images)).clamp_(0, 1)
    mean = _luma(images).mean(dim=(2, 3), keepdim=True)
    images = images.sub_(mean).mul_(_each(contrast, images)).add_(mean).clamp_(0, 1)
    grey = _luma(images)
    return images.sub_(grey).mul_(_each(saturation, images)).add_(grey).clamp_(0, 1)


def shift_hue(images: Tensor, turns: Tensor) -> Tensor:
    """Move every colour round the colour wheel."""
    red, green, blue = images.split(1, dim=1)
    value = images.amax(dim=1, keepdim=True)
    chroma = value - images.amin(dim=1, keepdim=True)
    not_red = torch.where(value == green, blue - red + 2 * chroma, red - green + 4 * chroma)
    sector = torch.where(value == red, green - blue, not_red) / chroma.clamp(min=1e-12)
    # A channel is full within one sector of its own hue, and falls to its lowest over the next.
    own_hues = torch.arange(0, 6, 2, device=images.device).view(3, 1, 1)
    offset = (sector + 6 * _each(turns, images) - own_hues) / 6
    distance = offset.sub_(offset.round()).abs_().mul_(6)
    return value - distance.sub_(1).clamp_(0, 1).mul_(chroma)


def blur(images: Tensor, sigma: Tensor) -> Tensor:
    """Gaussian blur, with `sigma` in pixels, cut at three sigmas and reflected at the edges."""
    sigma = _each(sigma, images).clamp(min=1e-3)

    def blurring_matrix(size: int) -> Tensor:
        # Positions beyond either edge, each adding its weight to the pixel that it mirrors.
        pixels = torch.arange(size, device=images.device)
        reach = torch.arange(1 - size, size, device=images.device)
        taps = torch.exp(-0.5 * (reach / sigma).square().clamp(max=2 * math.log(1e9)))
        taps = taps * (reach.abs() <= (3 * sigma).ceil())
        taps = (taps / taps.sum(dim=-1, keepdim=True)).expand(-1, -1, size, -1)
        mirrored = size - 1 - (size - 1 - (pixels[:, None] + reach).abs()).abs()
        matrix = images.new_zeros(len(images), 1, size, size)
        return matrix.scatter_add_(3, mirrored.expand_as(taps), taps)

    height, width = images.shape[2:]
    vertical = blurring_matrix(height)
    return vertical @ images @ (vertical if width == height else blurring_matrix(width)).mT


def erase(images: Tensor, top: Tensor, left: Tensor, height: Tensor, width: Tensor) -> Tensor:
    """Paint a box, given in pixels, mid-grey."""

    def covered(start: Tensor, length: Tensor, size: int) -> Tensor:
        offset = _centres(size, images) - _each(start, images)
        return (offset > 0) & (offset < _each(length, images))

    box = covered(top, height, images.shape[2]).mT & covered(left, width, images.shape[3])
    return images.masked_fill(box, 0.5)


def mix_amplitudes(images: Tensor, others: Tensor, share: Tensor) -> Tensor:
    """Keep each image's Fourier phase, which holds shapes, and borrow another's amplitudes."""
    spectrum = torch.fft.rfft2(images)
    own = spectrum.abs()
    mixed = own.lerp(torch.fft.rfft2(others).abs(), _each(share, images))
    return torch.fft.irfft2(spectrum * (mixed / own.clamp(min=1e-6)), images.shape[2:]).clamp_(0, 1)


def convolve(images: Tensor, kernels: Tensor, share: Tensor) -> Tensor:
    """Fade towards each image's own 3 × 3 × 3 × 3 filter, stretched to the full range."""
    padded = F.pad(images, (1, 1, 1, 1), "replicate").flatten(0, 1)
    kernels = sent(kernels, images.device, images.dtype).flatten(0, 1)
    filtered = F.conv2d(padded, kernels, groups=len(images)).view(images.shape)
    filtered = filtered - filtered.amin(dim=(2, 3), keepdim=True)
    filtered /= filtered.amax(dim=(2, 3), keepdim=True).clamp(min=1e-3)
    return images.lerp(filtered, _each(share, images))


def edges(images: Tensor) -> Tensor:
    """A line drawing: dark where brightness changes fastest, white elsewhere."""
    smooth = F.avg_pool2d(F.pad(_luma(images), (2, 2, 2, 2), "replicate"), 3, stride=1)
    across = smooth[..., 1:-1, 2:] - smooth[..., 1:-1, :-2]
    slope = across.hypot(smooth[..., 2:, 1:-1] - smooth[..., :-2, 1:-1])
    ink = slope / slope.square().mean(dim=(2, 3), keepdim=True).sqrt().clamp(min=1e-3)
    return (1 - ((ink - 0.7) / 1.8).clamp_(0, 1)).expand_as(images)
