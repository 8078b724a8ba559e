"""What a method consists of."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

import torch.nn.functional as F
from torch import Tensor

from dgutils.feeding import Batch
from dgutils.network import Network
from dgutils.settings import Settings
from dgutils.sources import Sources
from dgutils.training import Loss

__all__ = ["Method"]


@dataclass(frozen=True)
class SourceFeatures:
    train: Tensor
    validation: Tensor


def cross_entropy(network: Network, batch: Batch, settings: Settings) -> Tensor:
    return F.cross_entropy(network(batch.images), batch.labels)


@dataclass(frozen=True, kw_only=True)
class Method:
    """A loss and a policy are enough. The other fields are for methods with more stages."""

    name: str
    loss: Loss = cross_entropy
    policy: str = "conservative"
    network: type[Network] = Network
    # Fills in settings that depend on the source labels.
    adapt: Callable[[Settings, Sources], Settings] | None = None
    # A stage on the finished backbone's features. What it returns is stored as the run's notes.
    finish: Callable[[Any, SourceFeatures, Sources, Settings], dict[str, Any]] | None = None
    builds_on: str | None = None  # take that method's trained network, and only `finish`
    revision: int | str = 1  # change it with the method's code, so that stored runs are not reused
