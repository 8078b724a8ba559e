"""DANN (Ganin and others): learn features from which a critic cannot tell the source."""

import math

import torch.nn.functional as F
from scipy.stats import loguniform
from torch import Tensor, nn

from dgutils.methods.method import Method
from dgutils.methods.penalties import Penalised, PenalisedNetwork, comparing_sources
from dgutils.settings.schema import Count, Settings
from dgutils.sources import Sources
from dgutils.training.feeding import Batch

__all__ = ["loss", "reverse_gradient"]

CRITIC_WIDTH = 256


class Options(Penalised):
    critic_outputs: Count = 1  # raised to the number of sources


def ramp(progress: float) -> float:
    """From 0 to 1, which keeps the critic's noisy early gradients from the features."""
    return 2 / (1 + math.exp(-10 * progress)) - 1


def reverse_gradient(features: Tensor, alpha: float) -> Tensor:
    """The same values, through which a gradient passes multiplied by −α."""
    return features.detach() - alpha * (features - features.detach())


class CriticisedNetwork(PenalisedNetwork):
    def __init__(self, settings: Options, n_classes: int) -> None:
        super().__init__(settings, n_classes)
        self.critic = nn.Sequential(
            nn.LayerNorm(self.backbone.width),  # or the features could fool it by growing for ever
            *(nn.Linear(self.backbone.width, CRITIC_WIDTH), nn.ReLU()),
            *(nn.Linear(CRITIC_WIDTH, CRITIC_WIDTH), nn.ReLU()),
            nn.Linear(CRITIC_WIDTH, settings.critic_outputs),
        )


def loss(network: CriticisedNetwork, batch: Batch, settings: Options) -> Tensor:
    features = network.features(batch.images)
    risk = F.cross_entropy(network.classify(features), batch.labels)
    strength = settings.weight_at(batch.progress) * ramp(batch.progress)
    guessed = network.critic(reverse_gradient(features, strength))
    return risk + F.cross_entropy(guessed, batch.sources)


def _with_critic(settings: Options, sources: Sources) -> Settings:
    outputs = max(settings.critic_outputs, sources.n_domains)
    return comparing_sources(settings, sources).model_copy(update={"critic_outputs": outputs})


DANN = Method(
    name="dann",
    summary="hides the source from a critic",
    loss=loss,
    citation="Ganin and others, Domain-Adversarial Training of Neural Networks, 2016",
    colour="#117733",
    options=Options,
    space={"weight": loguniform(0.01, 100)},
    sampler="balanced",
    control="erm+balanced",
    network=CriticisedNetwork,
    adapt=_with_critic,
)
