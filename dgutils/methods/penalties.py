"""What the methods that add a weighted penalty share."""

from typing import Any

import torch
from torch.nn.utils import get_total_norm

from dgutils.errors import Diverged, UserError
from dgutils.network import Network
from dgutils.settings.profile_values import Situation
from dgutils.settings.schema import Amount, Settings, Share
from dgutils.sources import Sources
from dgutils.training.loop import planned_steps

__all__: list[str] = []


class Penalised(Settings):
    weight: Amount = 1.0
    warm_up: Share = 0.1  # of training, during which the weight is at most 1

    def weight_at(self, progress: float) -> float:
        return min(self.weight, 1) if progress < self.warm_up else self.weight


class PenalisedNetwork(Network):
    """A heavy penalty may turn the gradient, but not make it longer than it was in the warm-up.

    So SGD does not blow up when the weight jumps, and Adam's moments stay on the right scale.
    """

    settings: Penalised

    @property
    def may_collapse(self) -> bool:
        return self.settings.weight > 1

    def before_step(self, progress: float) -> None:
        if self.settings.weight <= 1:
            return
        gradients = [each.grad for each in self.parameters() if each.grad is not None]
        length = get_total_norm(gradients)
        usual = self.memory.setdefault("length", torch.ones_like(length))
        if progress < self.settings.warm_up:
            usual.lerp_(length.where(length.isfinite(), usual), 0.1)  # float16 can overflow
        else:  # torch's own clipping would wait for a GPU, to read the limit
            torch._foreach_mul_(gradients, (usual / (length + 1e-6)).clamp(max=1))


class WarmedUpNetwork(PenalisedNetwork):
    """For IRM and V-REx, whose warm-up is little more than ERM, and must not pass for them."""

    @property
    def lead_in(self) -> float:
        return self.settings.warm_up if self.settings.weight > 1 else 0.0


def longer_warm_up(situation: Situation) -> dict[str, Any]:
    """A tenth of a few hundred steps ends before there is a classifier to constrain."""
    return {"warm_up": 0.5} if situation.profile == "laptop" else {}


def comparing_sources(settings: Settings, sources: Sources) -> Settings:
    """Refuse a run with nothing to compare, which would be ERM under another name."""
    if sources.n_domains == 1:
        raise UserError(
            "This method compares sources, and this run has only one, so it would be ERM. It "
            "needs three domains, or four for a search that leaves a source out."
        )
    return _reaching_the_weight(settings, sources)


def pairing_images(settings: Settings, sources: Sources) -> Settings:
    """Refuse batches that are too small for a penalty that needs two images of a source."""
    if settings.batch_size < (needed := 2 * sources.n_domains):
        raise UserError(
            "This method's penalty needs two images of each source in a batch, and has no effect "
            f"without them. Set batch_size to {needed} or more."
        )
    return _reaching_the_weight(settings, sources)


def _reaching_the_weight(settings: Settings, sources: Sources) -> Settings:
    steps = planned_steps(settings, len(sources.train))[0]
    if isinstance(settings, Penalised) and settings.weight_at(1 - 1 / steps) != settings.weight:
        # As `Diverged`, it makes a search drop the trial and go on.
        raise Diverged(
            f"The run would end before its weight of {settings.weight:g} starts. Lower warm_up."
        )
    return settings
