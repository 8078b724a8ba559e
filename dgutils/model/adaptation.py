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
from dgutils.model.calibration import ADAPTED, Calibration, fit_temperature, tempered
from dgutils.model.certification import whereabouts
from dgutils.model.files import save
from dgutils.model.memory import Examples
from dgutils.model.prediction import DO_NOT_SHIP, SHIP, UNKNOWN, Model, needed

__all__: list[str] = []

NEW_IMAGE_WEIGHT = 40.0  # against 1 for a training image that the model remembers
STIFFNESS = 0.3  # of the pull back to the old weights
IMAGES_FOR_STATISTICS = 512
FOLDS, FEWEST_TO_TEST = 5, 10  # groups of labelled images that the model has not seen
SHIFT_ALLOWED = 0.3  # more than for a certificate, since the images need not be a random sample


def adapt(site: Assessment, folder: str | Path | None = None) -> Model:
    """A new model, whose last layers also fit the site's labelled images. `folder` stores it.

    Cross-validation on those images gives its verdict, and calibrates it for this site.
    """
    if not (labelled := site.labels != NO_LABEL).any():
        example = site.model.class_names[0]
        raise UserError(f"Adapting needs images in class folders, such as {example}/.")
    new, groups = _refitted(site), [image.group for image in site.take(labelled)._images]
    known = new._known.plus(site._signatures[labelled], groups, new.card["run_id"])
    new = _tested(replace(new, _known=known), site)
    if folder is not None:
        save(new, Path(folder))
    return new


def _tested(new: Model, site: Assessment) -> Model:
    rows = np.flatnonzero((site.labels != NO_LABEL) & ~site.seen)
    _, first, units = np.unique(site.units[rows], return_index=True, return_inverse=True)
    if len(first) < FEWEST_TO_TEST:
        reason = f"It takes {FEWEST_TO_TEST} new labelled images to test an adapted model."
        about: dict[str, object] = {
            "verdict": UNKNOWN,
            "verdict_reason": reason,
            "expected_score": None,
        }
        return replace(new, card=new.card | about, calibrations=())
    # Groups are dealt out class by class, so that each fold has its share of each.
    labels = site.labels[rows]
    folds = np.argsort(np.argsort(labels[first], kind="stable"))[units] % FOLDS
    guessed = np.zeros((len(rows), len(new.class_names)))
    for hidden in (folds == fold for fold in range(FOLDS)):
        others = _refitted(site.take(~np.isin(site.units, site.units[rows[hidden]])))
        guessed[hidden] = others._network.probabilities(site._features[rows[hidden]])
    before, after = (
        100 * float((each.argmax(axis=1) == labels).mean())
        for each in (site.probabilities[rows], guessed)
    )
    reason = (
        f"Right on its labelled images: {before:.0f}% before, and {after:.0f}% after, by "
        "cross-validation."
    )
    by_guessing = 100 * np.bincount(labels).max() / len(labels)
    verdict = SHIP if after >= before and after > min(by_guessing, 99) else DO_NOT_SHIP
    if verdict != SHIP:
        worse = " Adapting made it worse: keep the earlier model, or label more."
        reason += worse if after < before else " Always naming the commonest class does as well."
    temperature = fit_temperature(guessed, labels, one_domain := np.zeros_like(labels))
    temperatures = {"temperature": temperature, "familiar_temperature": temperature}
    about = {"verdict": verdict, "verdict_reason": reason, "expected_score": after}
    new = replace(new, card=new.card | about | {"calibration": temperatures})
    where = whereabouts(new, site, SHIFT_ALLOWED) | {"kind": ADAPTED}
    found = Calibration.of(tempered(guessed, temperature), labels, one_domain, temperature, **where)
    return replace(new, calibrations=(found,))


def _refitted(site: Assessment) -> Model:
    model, labelled = site.model, np.flatnonzero(site.labels != NO_LABEL)
    # A copy would count its picture twice.
    pictures = np.c_[site._signatures[labelled], site.labels[labelled]]
    labelled = labelled[np.sort(np.unique(pictures, axis=0, return_index=True)[1])]
    old = needed(model._examples, "adapt")
    examples = Examples(
        torch.cat([old.features, site._features[labelled]]),
        torch.cat([old.labels, torch.as_tensor(site.labels[labelled])]),
    )
    counts = [*model.card.get("adapted_with", []), len(labelled)]
    weights = torch.ones(len(examples.labels))
    weights[len(weights) - sum(counts) :] = NEW_IMAGE_WEIGHT
    body = model._network.backbone
    network = deepcopy(model._network, {id(body): body})
    features = examples.features.to(network.device)
    if isinstance(network, SearchingNetwork):
        features = network.search(features).neighbours
    temperature = float(model._temperature(np.zeros(())))
    _refit(network.head.cpu(), features.cpu(), examples.labels, weights, temperature)
    card = model.card | {"adapted_with": counts}
    return replace(model, card=card, _network=network.place(network.device), _examples=examples)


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
    """The accuracy after each way of adapting, on half the groups of a labelled site."""
    units = np.random.default_rng(0).permutation(np.unique(site.units))
    is_tested = np.isin(site.units, units[(len(units) + 1) // 2 :])
    pool, test = np.flatnonzero(~is_tested), np.flatnonzero(is_tested)
    answers = {
        "As it is": site.probabilities.argmax(axis=1),
        "Prototypes": with_prototypes(site),
        "Statistics": with_statistics(site),
        "A few labels": with_labels(site, pool[site.take(pool).worth_labelling(labels)]),
    }
    return {way: 100 * float((said == site.labels)[test].mean()) for way, said in answers.items()}


def with_labels(site: Assessment, rows: np.ndarray) -> np.ndarray:
    """Every image's label by a model that was adapted with the labels of just these rows."""
    return _refitted(site.take(rows))._network.probabilities(site._features).argmax(axis=1)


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
        return model._network.probabilities(site._features + shift).argmax(axis=1)
    backbone = (network := deepcopy(model._network)).backbone
    rows = np.random.default_rng(0).permutation(count)[:IMAGES_FOR_STATISTICS]
    parts = (np.stack(site.pixels(part)) for part in np.array_split(rows, 1 + len(rows) // 64))
    batches = (torch.as_tensor(part, device=network.device).permute(0, 3, 1, 2) for part in parts)
    update_bn((backbone.normalised(batch / 255) for batch in batches), backbone.body)
    chunks = replace(model, _network=network.eval())._chunks(iter(site._images))
    return np.concatenate([c.looks.probabilities.argmax(axis=1) for c in chunks if c.looks])
