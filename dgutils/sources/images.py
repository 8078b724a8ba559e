"""Some images of a data set, with their labels and domains."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from dgutils.augment.transfer import sent
from dgutils.data.cache import forget_pages

__all__: list[str] = []

CPU = torch.device("cpu")
BYTES_AT_ONCE = 2**26  # in the host's memory, on their way to a GPU


@dataclass(frozen=True, eq=False)
class FeatureCache:
    """What `frozen` needs in order to find or compute a frozen backbone's features."""

    body: str  # names the backbone, the image size and the weights
    digests: Sequence[str]  # of each row of the data
    domains: Mapping[int, "Images"]  # whole, and only those that its holder may see


@dataclass(frozen=True, eq=False)
class Images:
    """Some rows of a data set. Pixels stay in the uint8 cache until a batch asks for them."""

    _pixels: Any = field(repr=False)
    rows: np.ndarray
    labels: np.ndarray
    domains: np.ndarray
    cache: FeatureCache | None = field(default=None, repr=False)  # for a frozen backbone

    def __len__(self) -> int:
        return len(self.rows)

    def take(self, which: Any) -> "Images":
        return replace(
            self, rows=self.rows[which], labels=self.labels[which], domains=self.domains[which]
        )

    def sample(self, count: int) -> "Images":
        """At most `count` images, always the same ones, with the classes as even as can be."""
        return self.take(np.sort(np.argsort(ranks(self.labels), kind="stable")[:count]))

    def batch(self, which: Any = slice(None), device: torch.device = CPU, size: int = 0) -> Tensor:
        """Images as floats from 0 to 1, count × 3 × height × width, shrunk to `size` if given."""
        pixels = sent(self._read(which), device).permute(0, 3, 1, 2)
        if size and size != pixels.shape[2]:
            # Only the CPU resizes bytes, which it does several times as fast as floats.
            pixels = pixels if device.type == "cpu" else pixels.contiguous().float()
            pixels = interpolate(pixels, size, mode="bilinear", antialias=True)
        return pixels.contiguous().float().div_(255)

    def resident_on(self, device: torch.device) -> "Images":
        """The same images held on a GPU, if they take less than a third of its free memory."""
        shape, each = self._pixels.shape[1:], self._pixels[0].nbytes
        if device.type != "cuda" or 3 * len(self) * each > torch.cuda.mem_get_info(device)[0]:
            return self
        pixels = torch.empty(len(self), *shape, dtype=torch.uint8, device=device)
        count = max(1, BYTES_AT_ONCE // each)
        for start in range(0, len(self), count):
            pixels[start : start + count] = self._read(slice(start, start + count)).to(device)
        return replace(self, _pixels=pixels, rows=np.arange(len(self)))

    def _read(self, which: Any) -> Tensor:
        rows: Any = self.rows[which]
        if isinstance(self._pixels, Tensor):
            rows = sent(torch.as_tensor(rows), self._pixels.device)
        pixels = torch.as_tensor(self._pixels[rows])
        forget_pages(self._pixels)
        return pixels


def ranks(labels: np.ndarray) -> np.ndarray:
    """Each image's place in a fixed shuffle of its class."""
    generator, places = np.random.default_rng(0), np.empty(len(labels), int)
    for label in np.unique(labels):
        members = labels == label
        places[members] = generator.permutation(members.sum())
    return places
