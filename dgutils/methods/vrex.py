"""V-REx (Krueger and others): make the risk the same in every source."""

import torch.nn.functional as F
from scipy.stats import loguniform
from torch import Tensor

from dgutils.methods.method import Method
from dgutils.methods.penalties import Penalised, WarmedUpNetwork, comparing_sources, longer_warm_up
from dgutils.network import Network
from dgutils.settings.schema import Amount
from dgutils.training.feeding import Batch

__all__ = ["loss"]


class Options(Penalised):
    weight: Amount = 10.0


def loss(network: Network, batch: Batch, settings: Options) -> Tensor:
    losses = F.cross_entropy(network(batch.images), batch.labels, reduction="none")
    risks, present = batch.by_source(losses), batch.members.amax(dim=1)
    variance = (present * (risks - risks.sum() / present.sum()) ** 2).sum() / present.sum()
    return losses.mean() + settings.weight_at(batch.progress) * variance


V_REX = Method(
    name="vrex",
    summary="makes the sources' losses equal",
    loss=loss,
    revision=2,
    citation="Krueger and others, Out-of-Distribution Generalization via Risk Extrapolation, 2021",
    colour="#44AA99",
    options=Options,
    space={"weight": loguniform(0.1, 1e5), "warm_up": loguniform(0.02, 0.8)},
    tuning=longer_warm_up,
    sampler="balanced",
    control="erm+balanced",
    network=WarmedUpNetwork,
    adapt=comparing_sources,
)
