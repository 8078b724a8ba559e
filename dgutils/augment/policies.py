"""Augmentation policies: which operations, how strong and how often, drawn for each image."""

import math
from collections.abc import Callable, Mapping
from dataclasses import dataclass

import torch
from torch import Tensor

from dgutils.augment import transforms
from dgutils.augment.transfer import sent
from dgutils.errors import UserError, unknown

__all__: list[str] = []

Policy = Mapping[str, tuple[float, float]]  # operation → (largest magnitude, probability)


@dataclass(frozen=True)
class _Draw:
    """Random numbers, one for each image. They come from the CPU, so every device sees the same."""

    count: int
    magnitude: float
    generator: torch.Generator | None
    exact: bool = False

    def uniform(self, low: float = 0.0) -> Tensor:
        return low + (1 - low) * torch.rand(self.count, generator=self.generator)

    def level(self) -> Tensor:
        return self.magnitude * (torch.ones(self.count) if self.exact else self.uniform())

    def signed(self) -> Tensor:
        return self.level() * self.uniform(-1).sign()

    def box(self, area: Tensor, widest: float, images: Tensor) -> tuple[Tensor, ...]:
        """Top, left, height and width of a box that covers a share `area` of the image."""
        log_ratio = self.uniform(-1) * (-area.log()).clamp(max=math.log(widest))
        height = (area / log_ratio.exp()).sqrt() * images.shape[2]
        width = (area * log_ratio.exp()).sqrt() * images.shape[3]
        top = self.uniform() * (images.shape[2] - height)
        return top, self.uniform() * (images.shape[3] - width), height, width


def _crop(images: Tensor, draw: _Draw) -> Tensor:
    return transforms.crop(images, *draw.box(1 - draw.level(), 4 / 3, images))


def _erase(images: Tensor, draw: _Draw) -> Tensor:
    return transforms.erase(images, *draw.box(draw.level(), 3.3, images))


def _jitter(images: Tensor, draw: _Draw) -> Tensor:
    return transforms.jitter(images, 1 + draw.signed(), 1 + draw.signed(), 1 + draw.signed())


def _blur(images: Tensor, draw: _Draw) -> Tensor:
    return transforms.blur(images, draw.level() / 100 * images.shape[3])


def _noise(images: Tensor, draw: _Draw) -> Tensor:
    seed = int(torch.randint(2**62, (), generator=draw.generator))
    generator = torch.Generator(images.device).manual_seed(seed)
    noise = torch.randn(images.shape, generator=generator, device=images.device)
    level = sent(draw.level(), images.device, images.dtype)
    return noise.mul_(level.view(-1, 1, 1, 1)).add_(images).clamp_(0, 1)


def _fourier(images: Tensor, draw: _Draw) -> Tensor:
    others = images[sent(torch.randperm(draw.count, generator=draw.generator), images.device)]
    return transforms.mix_amplitudes(images, others, draw.level())


def _convolve(images: Tensor, draw: _Draw) -> Tensor:
    kernels = torch.randn(draw.count, 3, 3, 3, 3, generator=draw.generator)
    return transforms.convolve(images, kernels, draw.level())


@dataclass(frozen=True)
class Operation:
    transform: Callable[[Tensor, _Draw], Tensor]
    unit: str  # what the magnitude measures; empty if the operation is only on or off
    magnitudes: tuple[float, ...]  # what the realism test tries
    probability: float  # how often a derived policy applies it
    limit: float = 1.0


# In the order in which a policy applies them.
OPERATIONS = {
    "crop": Operation(_crop, "share of the area cut away", (0.2, 0.4, 0.6, 0.8), 1.0, 0.99),
    "flip": Operation(lambda images, _: images.flip(3), "", (1,), 0.5),
    "rotate": Operation(
        lambda images, draw: transforms.rotate(images, draw.signed()),
        "degrees",
        (10, 20, 30, 45, 60, 90, 135, 180),
        0.5,
        180,
    ),
    "fourier": Operation(_fourier, "share borrowed from another image", (0.25, 0.5, 1), 0.5),
    "convolve": Operation(_convolve, "share of the filtered image", (0.25, 0.5, 1), 0.5),
    "edges": Operation(lambda images, _: transforms.edges(images), "", (1,), 0.2),
    "jitter": Operation(_jitter, "relative change", (0.4, 0.6, 0.8), 1.0),
    "hue": Operation(
        lambda images, draw: transforms.shift_hue(images, draw.signed()),
        "turns of the colour wheel",
        (0.4, 0.5),
        1.0,
        0.5,
    ),
    "greyscale": Operation(lambda images, _: transforms.greyscale(images), "", (1,), 0.2),
    "blur": Operation(_blur, "σ, % of the width", (0.5, 1, 2, 4, 8), 0.5, 30),
    "noise": Operation(_noise, "σ, share of the range", (0.05, 0.1, 0.2, 0.4), 0.5),
    "erase": Operation(_erase, "share of the area covered", (0.05, 0.1, 0.2, 0.4), 0.5),
}

FIXED_POLICIES: dict[str, Policy] = {
    "none": {},
    # MMLD's, which both papers give their baselines.
    "conservative": {"crop": (0.2, 1), "flip": (1, 0.5), "jitter": (0.4, 1), "hue": (0.4, 1)},
    "domainbed": {
        "crop": (0.3, 1),
        "flip": (1, 0.5),
        "jitter": (0.3, 1),
        "hue": (0.3, 1),
        "greyscale": (1, 0.1),
    },
    # GNNDM's paper gives none. This is its first author's, with milder crops.
    "gnndm": {
        "crop": (0.5, 1),
        "flip": (1, 0.5),
        "rotate": (30, 0.5),
        "edges": (1, 0.1),
        "jitter": (0.8, 0.5),
        "hue": (0.2, 0.5),
        "greyscale": (1, 0.5),
    },
    # From the code of its authors' follow-up paper.
    "ddmn": {
        "crop": (0.92, 1),
        "flip": (1, 0.5),
        "jitter": (0.8, 0.8),
        "hue": (0.2, 0.8),
        "greyscale": (1, 0.2),
        "blur": (0.9, 0.5),
        "noise": (0.2, 1),
    },
}


def _operation(name: str, magnitude: float) -> Operation:
    if name not in OPERATIONS:
        raise unknown("operation", name, OPERATIONS)
    if not 0 <= magnitude <= (limit := OPERATIONS[name].limit):
        raise UserError(f"The magnitude of {name} runs from 0 to {limit:g}, not {magnitude:g}.")
    return OPERATIONS[name]


def apply(images: Tensor, policy: Policy, generator: torch.Generator | None = None) -> Tensor:
    """Augment a batch. Each image draws its own operations, and a magnitude up to the policy's."""
    operations = {name: _operation(name, magnitude) for name, (magnitude, _) in policy.items()}
    images = images.clone()
    for name in OPERATIONS:
        magnitude, probability = policy.get(name, (0, 0))
        if not magnitude:
            continue
        chosen = (torch.rand(len(images), generator=generator) < probability).nonzero()[:, 0]
        transform, draw = operations[name].transform, _Draw(len(chosen), magnitude, generator)
        if len(chosen) == len(images):
            images = transform(images, draw).contiguous()
        elif len(chosen):
            chosen = sent(chosen, images.device)
            images.index_copy_(0, chosen, transform(images.index_select(0, chosen), draw))
    return images


def at_magnitude(
    images: Tensor, operation: str, magnitude: float, generator: torch.Generator | None = None
) -> Tensor:
    """One operation on every image, at exactly this magnitude; direction and place are drawn."""
    transform = _operation(operation, magnitude).transform
    draw = _Draw(len(images), magnitude, generator, exact=True)
    return transform(images, draw) if magnitude else images
