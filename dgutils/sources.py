"""What a method may see: the source domains, split for training and validation."""

from dataclasses import dataclass, field, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn.functional import interpolate

from dgutils.data import Domains
from dgutils.data.cache import forget_pages
from dgutils.errors import UserError
from dgutils.frozen import FeatureCache
from dgutils.scores import suitable_metric
from dgutils.settings import Settings

__all__ = ["Images", "Sources"]

CPU = torch.device("cpu")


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
        return self.take(np.sort(_interleaved(self.labels)[:count]))

    def batch(self, which: Any = slice(None), device: torch.device = CPU, size: int = 0) -> Tensor:
        """Images as floats from 0 to 1, count × 3 × height × width, shrunk to `size` if given."""
        rows: Any = self.rows[which]
        if isinstance(self._pixels, Tensor):
            rows = torch.as_tensor(rows).to(self._pixels.device, non_blocking=True)
        pixels = torch.as_tensor(self._pixels[rows])
        forget_pages(self._pixels)
        pixels = pixels.to(device, non_blocking=True).permute(0, 3, 1, 2)
        if size and size != pixels.shape[2]:
            # Only the CPU resizes bytes, which it does several times as fast as floats.
            pixels = pixels if device.type == "cpu" else pixels.float()
            pixels = interpolate(pixels, size, mode="bilinear", antialias=True)
        return pixels.contiguous().float().div_(255)

    def resident_on(self, device: torch.device) -> "Images":
        """The same images held on a GPU, if they take less than a third of its free memory."""
        needed = len(self) * self._pixels[0].nbytes
        if device.type != "cuda" or 3 * needed > torch.cuda.mem_get_info(device)[0]:
            return self
        pixels = torch.as_tensor(self._pixels[self.rows]).to(device)
        return replace(self, _pixels=pixels, rows=np.arange(len(self)))


@dataclass(frozen=True, eq=False)
class Sources:
    """All that training is given. Labels and domains index the whole data set's names."""

    train: Images
    validation: Images
    n_classes: int

    def resolve(self, settings: Settings) -> Settings:
        """The settings, with a metric that suits these labels and a batch that they can fill."""
        metric: str = settings.metric
        if metric == "auto":
            metric = suitable_metric(self.train.labels, self.validation.labels)
        batch_size = min(settings.batch_size, len(self.train))
        return settings.model_copy(update={"metric": metric, "batch_size": batch_size})


def domain_images(
    data: Domains, domain: str, settings: Settings, cache: FeatureCache | None = None
) -> Images:
    rows = np.flatnonzero(data.domains == data.domain_names.index(domain))
    images = Images(data.images, rows, data.labels[rows], data.domains[rows], cache)
    return images.sample(settings.image_limit) if settings.image_limit else images


def split_sources(
    data: Domains, target: str | None, settings: Settings, cache: FeatureCache | None = None
) -> Sources:
    """Pool every domain but the target. The split is the same for every method and seed."""
    names = [name for name in data.domain_names if name != target]
    parts = [domain_images(data, name, settings) for name in names]
    rows = np.concatenate([part.rows for part in parts])
    pooled = Images(data.images, rows, data.labels[rows], data.domains[rows], cache)
    if data.groups is None:
        held = np.concatenate([_stratified(part.labels, settings.val_fraction) for part in parts])
    else:
        held = _by_group(data.groups[rows], pooled.labels, settings.val_fraction)
    if len(np.unique(pooled.labels[~held])) < 2 or not held.any():
        raise UserError(
            f"The sources ({', '.join(names)}) have too few images: training needs two classes, "
            "and validation at least one image."
        )
    return Sources(pooled.take(~held), pooled.take(held), len(data.class_names))


def _ranks(labels: np.ndarray) -> np.ndarray:
    """Each image's place in a fixed shuffle of its class."""
    generator, ranks = np.random.default_rng(0), np.empty(len(labels), int)
    for label in np.unique(labels):
        members = labels == label
        ranks[members] = generator.permutation(members.sum())
    return ranks


def _interleaved(labels: np.ndarray) -> np.ndarray:
    return np.argsort(_ranks(labels), kind="stable")


def _stratified(labels: np.ndarray, fraction: float) -> np.ndarray:
    """The same share of each class. Unlike scikit-learn's split, it allows a class of one."""
    counts = np.bincount(labels)
    return _ranks(labels) < np.round(counts * fraction).clip(1, counts - 1)[labels]


def _by_group(groups: np.ndarray, labels: np.ndarray, fraction: float) -> np.ndarray:
    """Whole groups, stratified by the rarest class in each, so that validation has rare cases."""
    rarest_first = np.argsort(np.bincount(labels)[labels], kind="stable")
    # In order of appearance, because the groups' numbers depend on the target's groups too.
    first = rarest_first[np.sort(np.unique(groups[rarest_first], return_index=True)[1])]
    held = _stratified(labels[first], fraction)
    held[-1] |= not held.any()
    return np.isin(groups, groups[first[held]])
