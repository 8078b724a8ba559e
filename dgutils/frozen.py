"""What a frozen backbone makes of each image, computed once for every method, target and seed."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np
import torch
from torch import Tensor

from dgutils import augment
from dgutils.data import cache
from dgutils.home import atomic_folder, locked

if TYPE_CHECKING:
    from dgutils.network import Network
    from dgutils.sources import Images

__all__: list[str] = []


@dataclass(frozen=True, eq=False)
class FeatureCache:
    """Each domain is kept by itself, under its images' content.

    So no source depends on the target, and adding a domain computes only that domain.
    """

    body: str  # names the backbone, the image size and the weights
    digests: Sequence[str]  # of each row of the data
    domain: Callable[[int], "Images"]

    def clean(self, network: "Network", images: "Images") -> Tensor:
        features = torch.empty(len(images), network.backbone.width)
        for index in np.unique(images.domains):
            self._fill(features, images, network, self.domain(index))
        return features.to(network.device)

    def views(
        self, network: "Network", images: "Images", policy: augment.Policy, count: int, limit: int
    ) -> Tensor:
        """The clean features, then `count` augmented ones: views × images × width.

        Only `limit` images of each domain are augmented. The others stay clean in every view.
        """
        views = self.clean(network, images).cpu().repeat(1 + count * bool(policy), 1, 1)
        alter = partial(augment.apply, policy=policy)
        for number in range(1, len(views)):
            for index in np.unique(images.domains):
                some = self.domain(index).sample(limit)
                self._fill(views[number], images, network, some, alter, number)
        return views.to(network.device)

    def altered(self, network: "Network", images: "Images", alter: partial[Tensor]) -> Tensor:
        """The features of just these images, after one of `augment`'s functions."""
        features = torch.empty(len(images), network.backbone.width)
        for index in np.unique(images.domains):
            self._fill(features, images, network, images.take(images.domains == index), alter)
        return features.to(network.device)

    def folder(self, known: "Images", *recipe: object) -> Path:
        content = [self.digests[row] for row in known.rows]
        return cache.place("features", cache.digest([self.body, content, *recipe]))

    def _fill(
        self,
        features: Tensor,
        images: "Images",
        network: "Network",
        known: "Images",
        alter: partial[Tensor] | None = None,
        seed: int = 0,
    ) -> None:
        """Copy in the features of those `images` that are among the `known` ones."""
        recipe = (alter.keywords, seed, network.settings.precision) if alter else ()
        folder = self.folder(known, *recipe)
        with locked(folder.name):
            if not folder.is_dir():
                drawn = alter and partial(alter, generator=torch.Generator().manual_seed(seed))
                computed = network.over(known, network.backbone.extract, drawn, "caching features")
                with atomic_folder(folder) as draft:
                    np.save(draft / "features.npy", computed.cpu().numpy())
        _, here, there = np.intersect1d(images.rows, known.rows, return_indices=True)
        features[here] = torch.from_numpy(np.load(folder / "features.npy", mmap_mode="r")[there])
