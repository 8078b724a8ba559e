"""From a trained network to a model: what it remembers, and its calibrations."""

from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from dgutils._version import __version__
from dgutils.model import thumbnails
from dgutils.model.calibration import FAMILIAR, Calibration, fit_temperature, newness, tempered
from dgutils.model.memory import Examples, Known
from dgutils.model.novelty import Novelty, appearance
from dgutils.model.prediction import Model
from dgutils.model.site import Looks, Site
from dgutils.model.stored_network import Description, built_in_method
from dgutils.network import Network
from dgutils.sources import Images, Sources, frozen
from dgutils.sources.scores import domain_weights

REMEMBERED, CALIBRATING = 2000, 1000  # at most, of training and of validation images
# The share of held-out images that count as familiar, in content and in appearance. An image's
# appearance seldom misleads a model, so that limit is only for such things as blank frames.
FAMILIAR_SHARES = 0.9, 0.99
# A site is in range up to this factor beyond the furthest held-out domain: in shift, and in its
# distances in content and in appearance.
SLACK = np.array([1.15, 1.15, 1.5])
LEAST_SHIFT = 0.15  # that a site may always have


class HeldOut(NamedTuple):
    """One domain, as a model that was trained without it saw it."""

    domain: int
    looks: Looks
    labels: np.ndarray
    site: Site


def extracted(network: Network, images: Images) -> Tensor:
    """The backbone's features."""
    if images.cache:
        return frozen.clean(network, images)
    return network.over(images, network.backbone.extract, None, "features")


def described(network: Network, images: Images) -> tuple[Tensor, Tensor]:
    return extracted(network, images), network.over(images, appearance, None, "appearance")


def uncalibrated(network: Network, sources: Sources) -> tuple[Model, Looks, np.ndarray]:
    """A model with no card, and the looks and labels of its validation images."""
    train, validation = sources.train.sample(REMEMBERED), sources.validation
    validation = validation.take(slice(None, None, 1 + (len(validation) - 1) // CALIBRATING))
    remembered, calibrating = described(network, train), described(network, validation)
    novelty = Novelty.calibrated(remembered, calibrating)
    model = Model(list(sources.class_names), {"calibration": None}, network, novelty)
    features = torch.as_tensor(model._looks(*remembered).features)
    model = replace(model, _examples=Examples(features, torch.as_tensor(train.labels)))
    return model, model._looks(*calibrating), validation.labels


def build(
    network: Network,
    record: Description,
    sources: Sources,
    known: Known,
    held_out: Sequence[HeldOut] = (),
) -> Model:
    """`record` is the run's, with its `run_id`, its `held_out` scores and its `verdict`.

    Without `held_out` domains, its probabilities stay as the network gives them.
    """
    model, validation, labels = uncalibrated(network, sources)
    thumbnails.keep(record["run_id"], sources.train.sample(REMEMBERED), network.settings.size)
    model = replace(model, card=_card(network, record, sources), _known=known)
    one_domain, familiar, general = np.zeros_like(labels), 1.0, []
    if held_out:
        familiar = fit_temperature(validation.probabilities, labels, one_domain)
        general = [found := _on_held_out(held_out, familiar, validation)]
        about = {"temperature": found.temperature, "familiar_temperature": familiar}
        model.card["calibration"] = about | {"error": found.error}
    served = model._probabilities(validation.features, validation.novelty)
    where = {"kind": FAMILIAR, "limits": model._novelty.limits}
    own = Calibration.of(served, labels, one_domain, familiar, **where)
    return replace(model, calibrations=(own, *general))


def _on_held_out(held_out: Sequence[HeldOut], familiar: float, validation: Looks) -> Calibration:
    looks = Looks.joined(each.looks for each in held_out)
    labels = np.concatenate([each.labels for each in held_out])
    domains = np.concatenate([np.full(len(e.labels), e.domain) for e in held_out])
    # Only novel images get the further temperature, so one failed fold spoils no familiar image.
    usual, shares = tempered(looks.probabilities, familiar), newness(looks.novelty)
    factor = max(fit_temperature(usual, labels, domains, shares[:, None]), 1) if shares.any() else 1
    limits = [
        np.quantile(column, share, weights=domain_weights(domains), method="inverted_cdf")
        for column, share in zip(looks.distances.T, FAMILIAR_SHARES, strict=True)
    ]
    limits = np.maximum(limits, np.quantile(validation.distances, 0.99, axis=0))
    reach = SLACK * np.max([each.site.position() for each in held_out], axis=0)
    where = {"limits": limits, "reach": np.maximum(reach, [LEAST_SHIFT, 0, 0])}
    served = tempered(usual, factor**shares)
    return Calibration.of(served, labels, domains, familiar * factor, **where)


def _card(network: Network, record: Description, sources: Sources) -> dict[str, object]:
    settings, method = network.settings, built_in_method(record)
    portable = {"weights": Path(settings.weights).name, "device": "auto"}
    return {
        "format": 0,  # which saving fills in
        "dgutils": __version__,
        "method": record["method"],
        "registered": method is None,
        "citation": method.citation if method else "",
        "run_id": record["run_id"],
        "class_names": record["class_names"],
        "source_domains": [record["domain_names"][i] for i in np.unique(sources.train.domains)],
        **{key: record.get(key) for key in ("verdict", "verdict_reason", "expected_score")},
        "group_column": record["group_column"],
        "val_score": record["scores"]["val_score"],
        "held_out": record.get("held_out"),
        "calibration": None,
        "preprocessing": {
            "resize": "RGB, squashed to a square, antialiased bilinear, scaled from 0 to 1",
            "size": settings.size,
            "mean": network.backbone.mean.flatten().tolist(),
            "std": network.backbone.std.flatten().tolist(),
        },
        "settings": settings.model_dump(mode="json") | portable,
    }
