"""SWAD (Cha and others): average the weights of every step in the valley of the validation loss."""

from collections.abc import Sequence
from dataclasses import replace
from statistics import fmean
from typing import Annotated, Any

import numpy as np
import torch
from pydantic import Field
from scipy.stats import uniform
from torch import Tensor

from dgutils.methods.erm import ERM
from dgutils.methods.method import Method
from dgutils.network import Network
from dgutils.settings.profile_values import Situation
from dgutils.settings.schema import Count, Positive, Settings
from dgutils.sources import Sources

__all__ = ["valley"]


class Options(Settings):
    optimum_patience: Count = 3  # both in evaluations, which are spread evenly over the run
    overfit_patience: Count = 6
    tolerance: Annotated[Positive, Field(ge=1)] = 1.3


def valley(losses: Sequence[float], settings: Options) -> tuple[int, int]:
    """Its first and last evaluation, as far as the losses go.

    It opens at the first loss that the next few do not beat, and closes before a run of high ones.
    """
    width = settings.optimum_patience
    first = next(at for at, loss in enumerate(losses) if loss <= min(losses[at : at + width]))
    limit = settings.tolerance * fmean(losses[first : first + width])
    last = min(first + width, len(losses)) - 1
    for at in range(last + 1, len(losses)):
        if losses[at] <= limit and at - last <= settings.overfit_patience:
            last = at
    return first, last


class AveragingNetwork(Network):
    """It keeps three means, each with its number of steps, however long the run."""

    settings: Options

    def averaged(self) -> list[Tensor]:
        return [values for values in self.learned().values() if values.is_floating_point()]

    def join(self, name: str, weights: Tensor, steps: int) -> None:
        mean, count = self.memory.get(name, (weights, 0))
        self.memory[name] = mean.lerp(weights, steps / (count + steps)), count + steps

    def after_step(self, progress: float) -> None:
        self.join("recent", torch.cat([values.flatten() for values in self.averaged()]), 1)

    def validate(self, sources: Sources) -> np.ndarray:
        probabilities, memory = super().validate(sources), self.memory
        if "recent" in memory and np.isfinite(probabilities).all():
            right = probabilities[np.arange(len(probabilities)), sources.validation.labels]
            memory.setdefault("losses", []).append(-float(np.log(right.clip(1e-12)).mean()))
            first, last = valley(memory["losses"], self.settings)
            if first == len(memory["losses"]) - 1:
                memory.pop("opened", None)
            self.join("opened", *memory.pop("recent"))
            if last == len(memory["losses"]) - 1:
                memory["valley"] = memory["opened"]
        return probabilities

    def select_weights(self, sources: Sources) -> str:
        (mean, steps), self.memory, own = self.memory["valley"], {}, self.averaged()
        for values, part in zip(own, mean.split([each.numel() for each in own]), strict=True):
            values.copy_(part.view(values.shape))
        return f"the mean of {steps:,} steps, chosen by the loss on source validation"


def _tuning(situation: Situation) -> dict[str, Any]:
    # A rate that falls to nothing would leave nothing to average.
    values: dict[str, Any] = {"schedule": "constant"}
    if situation.profile == "laptop":
        values["evaluations"] = 20
        if not situation.frozen and situation.backbone != "small-cnn":
            values["lr"] = 5e-5  # the paper's: ERM's peak, with no warm-up, ruins pretrained layers
    return values


SWAD = Method(
    name="swad",
    summary="averages the weights over a valley of the loss",
    citation="Cha and others, SWAD: Domain Generalization by Seeking Flat Minima, 2021",
    colour="#6699CC",
    options=Options,
    space={"tolerance": uniform(1.1, 0.4), "optimum_patience": [2, 3, 4]},
    tuning=_tuning,
    network=AveragingNetwork,
    control="erm+constant",
)
ERM_CONSTANT = replace(
    ERM,
    name="erm+constant",
    summary="ERM at SWAD's constant learning rate, keeping one checkpoint",
    colour="#A0A0A0",
    tuning=_tuning,
    same_runs_as="erm",
)
