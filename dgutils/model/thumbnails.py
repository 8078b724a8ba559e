"""Small copies of the training images that a model remembers. They stay in this machine's cache,
so that a model can be shared without them."""

from contextlib import suppress
from pathlib import Path

import numpy as np
from torch import uint8

from dgutils.data import cache
from dgutils.data.home import DAMAGED
from dgutils.sources import Images

__all__: list[str] = []

SIZE = 96


def keep(run_id: str, images: Images, size: int) -> None:
    def write(folder: Path) -> None:
        starts, side = range(0, len(images), 100), min(size, SIZE)
        parts = (images.batch(slice(start, start + 100), size=side) for start in starts)
        pixels = [part.mul(255).round().to(uint8).permute(0, 2, 3, 1).numpy() for part in parts]
        np.save(folder / "pixels.npy", np.concatenate(pixels))

    cache.kept(_place(run_id), _read, write)


def kept(run_id: str) -> np.ndarray | None:
    with suppress(*DAMAGED):
        return _read(_place(run_id))
    return None


def _place(run_id: str) -> Path:
    return cache.place("thumbnails", cache.digest(run_id))


def _read(folder: Path) -> np.ndarray:
    return np.load(folder / "pixels.npy", mmap_mode="r")
