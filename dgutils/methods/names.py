"""ERM, with SigLIP's reading of the class names as a prior. Held-out sources set its weight."""

import warnings
from copy import deepcopy
from dataclasses import replace
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgutils.methods.method import Method, SourceFeatures, cross_entropy
from dgutils.network import Network
from dgutils.network.backbones import Adapter
from dgutils.network.text_tower import name_directions
from dgutils.settings import Settings
from dgutils.settings.schema import reads_names
from dgutils.sources import Sources
from dgutils.sources.scores import best_temperature
from dgutils.training import fit

__all__: list[str] = []

WEIGHTS = (0.0, 0.125, 0.25, 0.5, 1.0, 2.0, 4.0, 8.0)
SCALE = 100.0  # turns SigLIP's cosines into logits of about the size that it was trained with
MOST_FOLDS = 3


def add_prior(
    network: Any, features: SourceFeatures, sources: Sources, settings: Settings
) -> dict[str, Any]:
    """Both classifiers are linear in the adapter's output, so their sum is one layer."""
    if not reads_names(settings):
        warnings.warn("Only a frozen siglip-base reads names, so erm+names is erm.", stacklevel=2)
        return {"prior_weight": 0.0}
    directions = name_directions(sources.class_names).to(network.device)
    # The adapter scales a feature to the length of the root of its width, and subtracts `centre`.
    prior = SCALE * directions / network.backbone.width**0.5

    def both(model: Any, seen: Tensor) -> np.ndarray:
        with torch.no_grad():
            named = (seen + model.backbone.adapter.centre) @ prior.T
            return torch.stack([model.head(seen), named]).cpu().numpy()

    logits, labels, domains = [], [], []
    for held_out, model in _without_each_source(network, sources, settings):
        logits.append(both(model, model.embed(held_out)))
        labels.append(held_out.labels)
        domains.append(held_out.domains)
    learnt, named = np.concatenate(logits, axis=1)
    truth = np.concatenate(labels), np.concatenate(domains)
    # Each at its own best temperature, or a weight could win by merely sharpening the answers.
    losses = [best_temperature(learnt + weight * named, *truth)[1] for weight in WEIGHTS]
    weight = WEIGHTS[int(np.argmin(losses))]
    with torch.no_grad():
        network.head.weight += weight * prior
        network.head.bias += weight * prior @ network.backbone.adapter.centre
        for values in network.head.parameters():
            values /= 1 + weight
    return {"prior_weight": weight, "weights": list(WEIGHTS), "held_out_losses": losses}


def _without_each_source(network: Network, sources: Sources, settings: Settings) -> list[Any]:
    """Images, each with an ERM that never saw their domain. Failing that, source validation."""
    found, domains = [], np.unique(sources.train.domains)
    for first in range(min(len(domains), MOST_FOLDS)):
        train, validation = (
            part.take(~np.isin(part.domains, domains[first::MOST_FOLDS]))
            for part in (sources.train, sources.validation)
        )
        held_out = sources.train.take(~np.isin(sources.train.rows, train.rows))
        # A class that only these domains have would make the names look better than they are.
        held_out = held_out.take(np.isin(held_out.labels, train.labels))
        if len(np.unique(train.labels)) > 1 and len(validation) and len(held_out):
            model = _untrained(network)
            fit(
                model,
                replace(sources, train=train, validation=validation),
                cross_entropy,
                {},
                settings,
            )
            found.append((held_out, model))
    return found or [(sources.validation, network)]


def _untrained(network: Network) -> Network:
    body = network.backbone.body
    model = deepcopy(network, {id(body): body})  # the frozen weights are shared
    model.backbone.adapter = Adapter(model.backbone.width).to(model.device)
    for values in model.head.parameters():
        torch.nn.init.zeros_(values)
    return model


NAMES = Method(
    name="erm+names",
    summary="ERM, with SigLIP's reading of the class names",
    citation="Zhai, Mustafa, Kolesnikov and Beyer, Sigmoid Loss for Language Image Pre-Training",
    revision=2,
    colour="#661100",
    builds_on="erm",
    finish=add_prior,
)
