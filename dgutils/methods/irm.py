"""IRM (Arjovsky and others): find features on which one classifier is the best in every source."""

import torch.nn.functional as F
from scipy.stats import loguniform
from torch import Tensor

from dgutils.methods.method import Method
from dgutils.methods.penalties import Penalised, WarmedUpNetwork, longer_warm_up, pairing_images
from dgutils.network import Network
from dgutils.settings.schema import Amount
from dgutils.training.feeding import Batch

__all__ = ["loss", "squared_slope"]


class Options(Penalised):
    weight: Amount = 0.3  # a few images of each source make a noisy penalty, which must stay light


def squared_slope(logits: Tensor, labels: Tensor, members: Tensor) -> Tensor:
    """How steeply a source's risk changes with the scale of its logits: squared, and averaged."""
    slopes = (logits.softmax(dim=1) * logits).sum(dim=1) - logits.gather(1, labels[:, None])[:, 0]
    # The product of two independent halves estimates the square without bias.
    odd = members * (members.cumsum(dim=1) % 2)
    first, second = (
        (half * slopes).sum(dim=1) / half.sum(dim=1).clamp(min=1) for half in (odd, members - odd)
    )
    return (first * second).sum() / (members.sum(dim=1) > 1).sum().clamp(min=1)


def loss(network: Network, batch: Batch, settings: Options) -> Tensor:
    logits = network(batch.images).float()
    penalty = squared_slope(logits, batch.labels, batch.members)
    return F.cross_entropy(logits, batch.labels) + settings.weight_at(batch.progress) * penalty


IRM = Method(
    name="irm",
    summary="asks one classifier to suit every source",
    loss=loss,
    revision=2,
    citation="Arjovsky, Bottou, Gulrajani and Lopez-Paz, Invariant Risk Minimization, 2019",
    colour="#0072B2",
    options=Options,
    space={"weight": loguniform(0.1, 1e5), "warm_up": loguniform(0.02, 0.8)},
    tuning=longer_warm_up,
    sampler="balanced",
    control="erm+balanced",
    network=WarmedUpNetwork,
    adapt=pairing_images,
)
