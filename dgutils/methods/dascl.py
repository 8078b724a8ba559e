"""DASCL (Le, Akmeliawati and Carneiro), and the three baselines that take it apart."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch.nn.functional as F
from torch import Tensor, nn

from dgutils.feeding import Batch
from dgutils.losses import contrastive_loss
from dgutils.methods.method import Method
from dgutils.network import Network
from dgutils.settings import Settings
from dgutils.sources import Sources

__all__ = ["contrastive_weight", "total_loss"]


class ContrastiveNetwork(Network):
    """DASCL compares the features themselves. A `projector` is for the ablation in its Fig. 7."""

    def __init__(self, settings: Settings, n_classes: int) -> None:
        super().__init__(settings, n_classes)
        width, self.projector = self.backbone.width, nn.Sequential()
        if settings.projector:
            hidden = min(width, 512)
            layers = nn.Linear(width, hidden), nn.ReLU(), nn.Linear(hidden, settings.projector)
            self.projector = nn.Sequential(*layers)


def total_loss(network: Any, batch: Batch, settings: Settings) -> Tensor:
    features = network.features(batch.images)  # one view of each image
    classification = F.cross_entropy(network.classify(features), batch.labels)  # Eq. 6
    compared = network.projector(features)  # unchanged, unless the ablation asks for a projector
    contrastive = contrastive_loss(compared, batch.labels, settings.temperature)  # Eq. 5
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


ERM = Method(name="erm")
ERM_AUG = replace(ERM, name="erm+aug", policy="tuned")
ERM_CL = Method(name="erm+cl", loss=total_loss, adapt=_with_weight, network=ContrastiveNetwork)
DASCL = replace(ERM_CL, name="dascl", policy="tuned")
