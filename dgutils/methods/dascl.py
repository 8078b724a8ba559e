"""DASCL (Le, Akmeliawati and Carneiro), and the three baselines that take it apart."""

from dataclasses import replace

import numpy as np
import torch.nn.functional as F
from torch import Tensor

from dgutils.losses import contrastive_loss
from dgutils.methods.method import Method
from dgutils.network import Network
from dgutils.settings import CONTRASTIVE, PAIRWISE, SEARCH, Settings
from dgutils.sources import Sources
from dgutils.training import Batch

__all__ = ["contrastive_weight", "total_loss"]


def total_loss(network: Network, batch: Batch, settings: Settings) -> Tensor:
    features = network.features(batch.images)  # one view of each image, no projection layer
    classification = F.cross_entropy(network.classify(features), batch.labels)  # Eq. 6
    contrastive = contrastive_loss(features, batch.labels, settings.temperature)  # Eq. 5
    return classification + float(settings.contrastive_weight) * contrastive  # Eq. 7


def contrastive_weight(batch_size: int, labels: np.ndarray) -> float:
    """λ = 0.02 suits a batch of 128 from 7 even classes. Eq. 5 grows with the positives."""
    shares = np.bincount(labels) / len(labels)
    positives = (batch_size - 1) * float(np.square(shares).sum())
    return 0.02 * (127 / 7) / positives


def _with_weight(settings: Settings, sources: Sources) -> Settings:
    if settings.contrastive_weight != "auto":
        return settings
    weight = contrastive_weight(settings.batch_size, sources.train.labels)
    return settings.model_copy(update={"contrastive_weight": weight})


ERM = Method(name="erm", ignores=CONTRASTIVE | PAIRWISE | SEARCH)
ERM_AUG = replace(ERM, name="erm+aug", policy="tuned")
ERM_CL = Method(name="erm+cl", loss=total_loss, adapt=_with_weight, ignores=PAIRWISE | SEARCH)
DASCL = replace(ERM_CL, name="dascl", policy="tuned")
