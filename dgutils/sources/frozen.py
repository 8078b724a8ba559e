"""What a frozen backbone makes of each image, computed once for every method, target and seed.

Each domain is kept by itself, under its images' content. So no source depends on the target, and
adding a domain computes only that domain.
"""

from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgutils import augment
from dgutils.data import cache
from dgutils.sources.images import Images

__all__: list[str] = []

Network = Any  # its package builds on this one


def clean(network: Network, images: Images) -> Tensor:
    features = torch.empty(len(images), network.backbone.width)
    for domain in _whole_domains(images):
        _fill(features, images, network, domain)
    return features.to(network.device)


def views(
    network: Network, images: Images, policy: augment.Policy, count: int, limit: int
) -> Tensor:
    """The clean features, then `count` augmented ones: views × images × width.

    Only `limit` images of each domain are augmented. The others stay clean in every view.
    """
    features = clean(network, images).cpu().repeat(1 + count * bool(policy), 1, 1)
    alter = partial(augment.apply, policy=policy)
    for number in range(1, len(features)):
        for domain in _whole_domains(images):
            _fill(features[number], images, network, domain.sample(limit), alter, number)
    return features.to(network.device)


def altered(network: Network, images: Images, alter: partial[Tensor]) -> Tensor:
    """The features of just these images, after one of `augment`'s functions."""
    features = torch.empty(len(images), network.backbone.width)
    for index in np.unique(images.domains):
        _fill(features, images, network, images.take(images.domains == index), alter)
    return features.to(network.device)


def folder(images: Images, *recipe: object) -> Path:
    assert images.cache
    content = [images.cache.digests[row] for row in images.rows]
    return cache.place("features", cache.digest([images.cache.body, content, *recipe]))


def _whole_domains(images: Images) -> list[Images]:
    assert images.cache
    whole = (images.cache.domains[index] for index in np.unique(images.domains))
    return [replace(domain, cache=images.cache) for domain in whole]


def _fill(
    features: Tensor,
    images: Images,
    network: Network,
    known: Images,
    alter: partial[Tensor] | None = None,
    seed: int = 0,
) -> None:
    """Copy in the features of those `images` that are among the `known` ones."""
    recipe = (alter.keywords, seed, network.settings.precision) if alter else ()

    def write(place: Path) -> None:
        drawn = alter and partial(alter, generator=torch.Generator().manual_seed(seed))
        computed = network.over(known, network.backbone.extract, drawn, "caching features")
        np.save(place / "features.npy", computed.cpu().numpy())

    def read(place: Path) -> np.ndarray:
        return np.load(place / "features.npy", mmap_mode="r")[there]

    _, here, there = np.intersect1d(images.rows, known.rows, return_indices=True)
    features[here] = torch.from_numpy(cache.kept(folder(known, *recipe), read, write))
