"""Certifying a model's threshold for one site, from a random sample of its labelled images."""

from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np

from dgutils.errors import UserError
from dgutils.model.assessment import NO_LABEL, Assessment
from dgutils.model.building import LEAST_SHIFT, SLACK
from dgutils.model.calibration import CERTIFIED, Calibration, labels_to_certify
from dgutils.model.files import save
from dgutils.model.prediction import Model
from dgutils.model.site import Site

LOWEST_ACCURACY = 0.9  # a sample that could not certify even this is refused


def certify(site: Assessment, folder: str | Path | None = None) -> Model:
    """The same model, with exact thresholds for `abstain` at this site. `folder` stores it.

    The site's labelled images must be a random sample of it. Those that the model has seen are
    left out, and so are all but one of each group.
    """
    model = site.model
    where = whereabouts(model, site, LEAST_SHIFT)
    usable = (site.labels != NO_LABEL) & ~site.seen
    rows = np.random.default_rng(0).permutation(np.flatnonzero(usable))
    rows = rows[np.unique(site.units[rows], return_index=True)[1]]
    rows = rows[(site._looks.distances[rows] <= where["limits"]).all(axis=1)]
    if len(rows) < (least := labels_to_certify(LOWEST_ACCURACY)):
        raise UserError(
            f"Certifying takes at least {least:.0f} labelled images that the model has not seen, "
            f"each of another group, and there are {len(rows)}. An accuracy of 95% takes "
            f"{labels_to_certify(0.95):.0f}, and 99% takes {labels_to_certify(0.99):.0f}."
        )
    sample = site.probabilities[rows], site.labels[rows], np.zeros_like(rows)
    found = Calibration.of(*sample, float(model._temperature(np.ones(()))), kind=CERTIFIED, **where)
    others = (each for each in model.calibrations if each.kind != CERTIFIED)
    new = replace(model, calibrations=(found, *others))
    if folder is not None:
        save(new, Path(folder))
    return new


def whereabouts(model: Model, site: Assessment, shift: float) -> dict[str, Any]:
    """The fields by which a calibration knows this site's images again, give or take `shift`."""
    looks = site._looks
    looks = looks._replace(probabilities=model._probabilities(looks.features, looks.novelty))
    seen = model._add(Site(), looks)
    return {
        "limits": np.quantile(looks.distances, 0.99, axis=0, method="higher"),
        "centre": seen.centre,
        "reach": np.r_[np.hypot(shift, 1.5 * seen.noise), SLACK[1:] * seen.distances],
    }
