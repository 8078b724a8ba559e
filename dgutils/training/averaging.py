"""Weight averaging: the mean of a network's weights over the last part of training."""

from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from dgutils.network import Network

Weights = dict[str, Tensor]


def copy_weights(network: Network) -> Weights:
    return {name: values.clone() for name, values in network.learned().items()}


def update_mean(mean: Weights, network: Network, count: int) -> None:
    """Make `mean` that of `count` steps, this being the last. Batch statistics are averaged too."""
    now = {name: each for name, each in network.learned().items() if each.is_floating_point()}
    if count == 1:
        mean.update({name: values.clone() for name, values in now.items()})
    else:
        torch._foreach_lerp_([mean[name] for name in now], list(now.values()), 1 / count)


@contextmanager
def swapped_in(weights: Weights, network: Network) -> Iterator[None]:
    """Lend the network these weights, if there are any, and then give it back its own."""
    own = copy_weights(network) if weights else {}
    network.load_state_dict(weights, strict=False)
    try:
        yield
    finally:
        network.load_state_dict(own, strict=False)
