"""Mixup (Zhang and others), across sources: train on blends of two images and of their labels."""

import torch
import torch.nn.functional as F
from scipy.stats import loguniform
from torch import Tensor

from dgutils.augment.transfer import sent
from dgutils.methods.method import Method, cross_entropy
from dgutils.network import Network
from dgutils.settings.schema import Amount, Settings
from dgutils.training.feeding import Batch

__all__ = ["blended_loss"]


class Options(Settings):
    alpha: Amount = 0.2  # near 0, most blends are nearly all one image


def partners_of(sources: Tensor) -> Tensor:
    """For each image of a batch, a random other one: from another source, if there is any."""
    lots = sent(torch.rand(len(sources), len(sources)).fill_diagonal_(-1), sources.device)
    return (lots + (sources[:, None] != sources)).argmax(dim=1)


def blended_loss(network: Network, batch: Batch, own: Tensor) -> Tensor:
    """Blend each image with a partner, keeping the share `own` of the image and of its label."""
    images, partners = batch.images, partners_of(batch.sources)
    logits = network(images[partners].lerp(images, own.view(-1, *[1] * (images.ndim - 1))))
    first = F.cross_entropy(logits, batch.labels, reduction="none")
    second = F.cross_entropy(logits, batch.labels[partners], reduction="none")
    return (own * first + (1 - own) * second).mean()


def loss(network: Network, batch: Batch, settings: Options) -> Tensor:
    if not settings.alpha:
        return cross_entropy(network, batch, settings)
    own = torch.distributions.Beta(settings.alpha, settings.alpha).sample(batch.labels.shape)
    return blended_loss(network, batch, sent(own, batch.images.device))


MIXUP = Method(
    name="mixup",
    summary="trains on blends of images and labels",
    loss=loss,
    revision=2,
    citation="Zhang, Cisse, Dauphin and Lopez-Paz, mixup: Beyond Empirical Risk Minimization, 2018",
    colour="#997700",
    options=Options,
    space={"alpha": loguniform(0.1, 10)},
    sampler="balanced",
    control="erm+balanced",
)
