"""The order of an epoch. A sampler is given each image's domain, and batches are cut from it."""

import math

import numpy as np
import torch
from torch import Tensor

__all__: list[str] = []


def shuffled(domains: np.ndarray, generator: torch.Generator) -> Tensor:
    """Every image once, so that a large domain counts for more."""
    return torch.randperm(len(domains), generator=generator)


def balanced(domains: np.ndarray, generator: torch.Generator) -> Tensor:
    """The domains take turns, so that each batch holds as many of each, to within one.

    A small domain repeats an image only when it has shown them all.
    """
    members = [torch.as_tensor(np.flatnonzero(domains == each)) for each in np.unique(domains)]
    turns, queues = math.ceil(len(domains) / len(members)), []
    for own in members:
        passes = range(math.ceil(turns / len(own)))
        order = torch.cat([torch.randperm(len(own), generator=generator) for _ in passes])
        queues.append(own[order[:turns]])
    return torch.stack(queues, dim=1).flatten()[: len(domains)]


SAMPLERS = {"auto": shuffled, "shuffled": shuffled, "balanced": balanced}
