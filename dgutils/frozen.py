"""What a frozen backbone makes of each image, computed once for every method, target and seed."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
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
    """Each domain is computed and kept by itself, so that no source depends on the target."""

    key: str  # of the data, the image size and the weights
    domain: Callable[[int], "Images"]

    def clean(self, network: "Network", images: "Images") -> Tensor:
        features = torch.empty(len(images), network.backbone.width)
        for index in np.unique(images.domains):
            self._fill(features, images, network, self.domain(index), {}, 0)
        return features.to(network.device)

    def views(
        self, network: "Network", images: "Images", policy: augment.Policy, count: int, limit: int
    ) -> Tensor:
        """The clean features, then `count` augmented ones: views × images × width.

        Only `limit` images of each domain are augmented. The others stay clean in every view.
        """
        views = self.clean(network, images).cpu().repeat(1 + count * bool(policy), 1, 1)
        for number in range(1, len(views)):
            for index in np.unique(images.domains):
                some = self.domain(index).sample(limit)
                self._fill(views[number], images, network, some, policy, number)
        return views.to(network.device)

    def _fill(
        self,
        features: Tensor,
        images: "Images",
        network: "Network",
        known: "Images",
        policy: augment.Policy,
        view: int,
    ) -> None:
        """Copy in the features of those `images` that are among the `known` ones."""
        recipe = [self.key, known.rows.tolist(), sorted(policy.items()), view]
        folder = cache.place("features", cache.digest(recipe))
        with locked(folder.name):
            if not folder.is_dir():
                generator = torch.Generator().manual_seed(view)
                alter = partial(augment.apply, policy=policy, generator=generator) if view else None
                computed = network.over(known, network.backbone.extract, alter, "caching features")
                with atomic_folder(folder) as draft:
                    np.save(draft / "features.npy", computed.cpu().numpy())
        _, here, there = np.intersect1d(images.rows, known.rows, return_indices=True)
        features[here] = torch.from_numpy(np.load(folder / "features.npy", mmap_mode="r")[there])
