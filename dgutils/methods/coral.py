"""CORAL (Sun and Saenko): give the features of every source the same mean and covariance."""

import torch
import torch.nn.functional as F
from scipy.stats import loguniform
from torch import Tensor

from dgutils.methods.method import Method
from dgutils.methods.penalties import Penalised, PenalisedNetwork, comparing_sources, pairing_images
from dgutils.network import Network
from dgutils.training.feeding import Batch

__all__ = ["loss", "moment_gap"]


def moment_gap(features: Tensor, members: Tensor) -> Tensor:
    """The mean squared differences of the means and of the covariances, over pairs of sources."""
    counts, width = members.sum(dim=1, keepdim=True), features.shape[1]
    means = members @ features / counts.clamp(min=1)
    centred = features - members.T @ means
    # The inner products of the covariances follow from those of the images, which are far fewer.
    shares = members / (counts - 1).clamp(min=1)
    products = means @ means.T / width + shares @ (centred @ centred.T / width) ** 2 @ shares.T
    gaps = products.diag()[:, None] + products.diag() - 2 * products
    pairs = ((counts > 1) & (counts > 1).T).triu(1)  # one image has no covariance
    return (gaps * pairs).sum() / pairs.sum().clamp(min=1)


def loss(network: Network, batch: Batch, settings: Penalised) -> Tensor:
    features = network.features(batch.images)
    risk = F.cross_entropy(network.classify(features), batch.labels)
    with torch.autocast(features.device.type, enabled=False):  # half precision would overflow
        gap = moment_gap(features.float(), batch.members)
    return risk + settings.weight_at(batch.progress) * gap


CORAL = Method(
    name="coral",
    summary="matches the mean and covariance of the sources' features",
    loss=loss,
    citation="Sun and Saenko, Deep CORAL: Correlation Alignment for Deep Domain Adaptation, 2016",
    colour="#CC6677",
    options=Penalised,
    space={"weight": loguniform(0.1, 10)},
    sampler="balanced",
    control="erm+balanced",
    network=PenalisedNetwork,
    adapt=lambda settings, sources: pairing_images(comparing_sources(settings, sources), sources),
)
