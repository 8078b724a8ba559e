"""dascl++, this project's own recipe: DASCL with changes of style, and averaged weights."""

from dataclasses import replace
from typing import Any

import torch
import torch.nn.functional as F

from dgutils.methods.dascl import DASCL, ContrastiveNetwork
from dgutils.settings.profile_values import Situation, averaged_values
from dgutils.sources import Sources

__all__: list[str] = []

PROBE_IMAGES, PROBE_STEPS = 50, 100  # images for each class
SHORT_RESNET_RATE = 2.5e-4  # centred gradients bear a higher rate than ERM's


class CentredNetwork(ContrastiveNetwork):
    def before_epoch(self, sources: Sources, progress: float) -> None:
        """Fit the classifier alone first: a random one's gradients would spoil the features."""
        if progress > 0:
            return
        some = sources.train.sample(PROBE_IMAGES * sources.n_classes)
        features = self.embed(some)
        labels = torch.as_tensor(some.labels, device=self.device)
        optimizer = torch.optim.AdamW(self.head.parameters(), 3e-3)
        for _ in range(PROBE_STEPS):
            optimizer.zero_grad()
            F.cross_entropy(self.head(features), labels, label_smoothing=0.1).backward()
            optimizer.step()

    def before_step(self, progress: float) -> None:
        """Centre each filter's gradient (Yong and others, Gradient Centralization, 2020).

        After a ReLU no input is negative, so an uncentred step mostly shifts the filter's output.
        """
        for weight in self.backbone.parameters():
            if weight.grad is not None and weight.ndim == 4:
                weight.grad -= weight.grad.mean(dim=(1, 2, 3), keepdim=True)


def _tuning(situation: Situation) -> dict[str, Any]:
    values = averaged_values(situation)
    if values and (situation.profile, situation.backbone) == ("laptop", "resnet18"):
        values["lr"] = SHORT_RESNET_RATE
    return values


DASCL_PLUS = replace(
    DASCL,
    name="dascl++",
    summary="this project's DASCL, with changes of style and weight averaging",
    revision=2,
    citation=f"This project's own recipe, after {DASCL.citation}",
    colour="#E69F00",
    policy="retested",
    tuning=_tuning,
    network=CentredNetwork,
    needs=["augmentation"],
)
