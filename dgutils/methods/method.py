"""What a method consists of. Any `Method` that a file in this folder defines is found."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field
from typing import Any, Literal

import torch.nn.functional as F
from torch import Tensor

from dgutils.network import Network
from dgutils.settings import Settings
from dgutils.settings.profile_values import Situation
from dgutils.settings.schema import METHOD_SPECIFIC, idle, obstacle
from dgutils.sources import Sources
from dgutils.training.feeding import Batch
from dgutils.training.loop import Loss

__all__ = ["Method"]


@dataclass(frozen=True)
class SourceFeatures:
    train: Tensor
    validation: Tensor


def cross_entropy(network: Network, batch: Batch, settings: Settings) -> Tensor:
    return F.cross_entropy(network(batch.images), batch.labels)


@dataclass(frozen=True, kw_only=True)
class Method:
    """A name and a loss are enough."""

    name: str
    loss: Loss = cross_entropy
    revision: int | str = 1  # change it with the method's code, so that stored runs are not reused
    summary: str = ""  # a few words, to follow its name in a report
    citation: str = ""
    colour: str = "#000000"

    options: type[Settings] = Settings  # a subclass adds the method's own
    reads: Collection[str] = ()  # those of `METHOD_SPECIFIC` that it uses
    # Where a search looks: for an option or a setting, a list or a SciPy distribution.
    space: Mapping[str, Any] = field(default_factory=dict, hash=False)
    tuning: Callable[[Situation], dict[str, Any]] | None = None  # its changes to a profile

    policy: str = "conservative"
    sampler: str = "shuffled"
    network: type[Network] = Network  # a subclass adds layers and hooks
    needs: Collection[Literal["early layers", "augmentation"]] = ()
    # The ERM that is trained as this method is, and so the one to compare it with.
    control: str = "erm"
    same_runs_as: str | None = None  # it is that method with other defaults, and shares its ids

    # Fills in settings that depend on the sources.
    adapt: Callable[[Any, Sources], Settings] | None = None
    # A stage on the finished backbone's features. What it returns is stored as the run's notes.
    finish: Callable[[Any, SourceFeatures, Sources, Any], dict[str, Any]] | None = None
    builds_on: str | None = None  # take that method's trained network, and only `finish`
    finish_loss: Callable[..., Tensor] | None = None  # `finish` is then given it as `loss`
    edited: Callable[..., Tensor] | None = None  # a loss that its reader has changed
    edited_base: "Method | None" = None  # the method that it builds on, if that one's was changed

    def unread(self, settings: Settings) -> set[str]:
        """The settings that cannot change its run, and so stay out of the run's id."""
        return idle(settings) | (set(METHOD_SPECIFIC) - set(self.reads))

    def obstacle(self, settings: Settings) -> str:
        """Why it cannot apply under these settings; empty if it can."""
        return obstacle(self.name, self.needs, settings)
