"""Fitting a model to a new site: with a few labels, and two ways of trying without."""

from copy import deepcopy
from dataclasses import replace
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.optim.swa_utils import update_bn

from dgutils.errors import UserError
from dgutils.methods.gnndm import SearchingNetwork, class_means
from dgutils.model.assessment import NO_LABEL, Assessment
from dgutils.model.export import Examples, write_files
from dgutils.model.prediction import Model, needed

__all__: list[str] = []

NEW_IMAGE_WEIGHT = 40.0  # against 1 for a training image that the model remembers
STIFFNESS = 0.3  # of the pull back to the old weights
IMAGES_FOR_STATISTICS = 512


def adapt(site: Assessment, folder: str | Path | None = None) -> Model:
    """A new model, whose last layers also fit the site's labelled images. `folder` stores it."""
    model, labelled = site.model, site.labels != NO_LABEL
    if not labelled.any():
        raise UserError(f"Adapting needs images in class folders, such as {model.class_names[0]}/.")
    old = needed(model._examples, "adapt")
    examples = Examples(
        torch.cat([old.features, site._features[labelled]]),
        torch.cat([old.labels, torch.as_tensor(site.labels[labelled])]),
    )
    counts = [*model.card.get("adapted_with", []), int(labelled.sum())]
    weights = torch.ones(len(examples.labels))
    weights[-sum(counts) :] = NEW_IMAGE_WEIGHT
    body = model._network.backbone
    network = deepcopy(model._network, {id(body): body})
    features = examples.features.to(network.device)
    if isinstance(network, SearchingNetwork):
        features = network.search(features).neighbours
    temperature = model.calibration.temperature if model.calibration else 1.0
    _refit(network.head.cpu(), features.cpu(), examples.labels, weights, temperature)
    card = model.card | {"adapted_with": counts}
    new = replace(model, card=card, _network=network.place(network.device), _examples=examples)
    if folder is not None:
        write_files(Path(folder), card, network, model._novelty, examples, model.calibration)
    return new


@torch.enable_grad()
def _refit(
    head: nn.Module, features: Tensor, labels: Tensor, weights: Tensor, temperature: float
) -> None:
    """The remembered images hold the classes that the new ones lack in place."""
    start = nn.utils.parameters_to_vector(head.parameters()).detach().clone()
    optimizer = torch.optim.LBFGS(head.parameters(), max_iter=60, line_search_fn="strong_wolfe")

    def loss() -> Tensor:
        optimizer.zero_grad()
        each = F.cross_entropy(head(features) / temperature, labels, reduction="none")
        moved = nn.utils.parameters_to_vector(head.parameters()) - start
        # Against the weights' own size, so that one stiffness suits every network.
        pull = moved.square().sum() / start.square().sum()
        value = each @ weights / weights.sum() + STIFFNESS * pull
        value.backward()
        return value

    optimizer.step(loss)


def try_adapting(site: Assessment, labels: int = 50) -> dict[str, float]:
    """The accuracy after each way of adapting, on half of a site whose labels are all known."""
    pool, test = np.array_split(np.random.default_rng(0).permutation(len(site.labels)), 2)
    answers = {
        "As it is": site.probabilities.argmax(axis=1),
        "Prototypes": with_prototypes(site),
        "Statistics": with_statistics(site),
        "A few labels": with_labels(site, pool[site.take(pool).worth_labelling(labels)]),
    }
    return {way: 100 * float((said == site.labels)[test].mean()) for way, said in answers.items()}


def with_labels(site: Assessment, rows: np.ndarray) -> np.ndarray:
    """Every image's label by a model that was adapted with the labels of just these rows."""
    return adapt(site.take(rows))._probabilities(site._features).argmax(axis=1)


def with_prototypes(site: Assessment) -> np.ndarray:
    """Labels by the nearest class mean, each moved half way to the site's images of that guess."""
    known, guesses = needed(site.model._examples, "adapt"), site.probabilities.argmax(axis=1)
    centre, count = known.features.mean(dim=0), len(site.model.class_names)
    old, new = F.normalize(known.features - centre), F.normalize(site._features - centre)
    prototypes = class_means(old, known.labels.numpy(), count) + class_means(new, guesses, count)
    return (new @ F.normalize(prototypes).T).argmax(dim=1).numpy()


@torch.no_grad()
def with_statistics(site: Assessment) -> np.ndarray:
    """Labels after batch normalisation has taken the site's own means and variances.

    A backbone that has none gets its features moved to the training images' mean instead.
    """
    model, count = site.model, len(site.labels)
    if not any(isinstance(layer, nn.BatchNorm2d) for layer in model._network.modules()):
        shift = needed(model._examples, "adapt").features.mean(dim=0) - site._features.mean(dim=0)
        return model._probabilities(site._features + shift).argmax(axis=1)
    backbone = (network := deepcopy(model._network)).backbone
    rows = np.random.default_rng(0).permutation(count)[:IMAGES_FOR_STATISTICS]
    parts = (np.stack(site.pixels(part)) for part in np.array_split(rows, 1 + len(rows) // 64))
    batches = (torch.as_tensor(part, device=network.device).permute(0, 3, 1, 2) for part in parts)
    update_bn((backbone.normalised(batch / 255) for batch in batches), backbone.body)
    looks = replace(model, _network=network.eval())._looked_at(iter(site._images))
    return np.array([seen.probabilities.argmax() for _, seen in looks if seen])
