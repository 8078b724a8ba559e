"""Rehearsing the move to a new domain: each method predicts domains that it was not trained on."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import partial
from itertools import product
from typing import Any

import numpy as np
import pandas as pd

from dgutils.data import results
from dgutils.data.entries import some
from dgutils.data.progress import Step, work_through
from dgutils.errors import UserError
from dgutils.experiment import fitting
from dgutils.experiment.identity import RunSpec
from dgutils.experiment.scoring import result_row, scored
from dgutils.experiment.store import Run
from dgutils.methods import BUILT_IN
from dgutils.methods.method import Method
from dgutils.model import building
from dgutils.model.calibration import sharpness, tempered
from dgutils.model.site import Site
from dgutils.sources import frozen
from dgutils.sources.scores import score

__all__: list[str] = []

SECONDS_A_FROZEN_RUN = 5.0  # until one has been timed

Fold = tuple[str, ...]  # the domains that one run leaves out


@dataclass(frozen=True, eq=False)
class Rehearsal:
    """One row for each held-out image. `domains` index `domain_names`."""

    folds: list[Fold]
    metric: str  # accuracy, unless a class is rare
    domain_names: list[str]
    rows: np.ndarray = field(repr=False)  # in the study's data
    labels: np.ndarray = field(repr=False)
    domains: np.ndarray = field(repr=False)
    units: np.ndarray = field(repr=False)  # shared by the images of a group, and by near-copies
    taught: np.ndarray = field(repr=False)  # whether its fold had training images of its class
    probabilities: dict[str, np.ndarray] = field(repr=False)  # by method: seeds × images × classes
    _sharpness: dict[str, np.ndarray] = field(repr=False)  # of each image's run, on its validation
    _runs: dict[Fold, RunSpec] = field(repr=False)  # those of the first method and seed

    def scores(self, metric: str | None = None) -> pd.DataFrame:
        """Methods down and held-out domains across, as means over seeds."""

        def mean(seeds: np.ndarray, own: np.ndarray) -> float:
            return float(
                np.mean([score(metric or self.metric, p[own], self.labels[own]) for p in seeds])
            )

        return pd.DataFrame(
            {
                name: {m: mean(seeds, own) for m, seeds in self.probabilities.items()}
                for name, own in self.members().items()
            }
        )

    def members(self) -> dict[str, np.ndarray]:
        """Each held-out domain's rows here."""
        by_domain = pd.Series(self.domains).groupby(self.domains).indices
        return {self.domain_names[index]: own for index, own in by_domain.items()}

    def described(self, method: str) -> dict[str, Any]:
        """For a model's card."""
        scores = self.scores().loc[method]
        return {
            "metric": self.metric,
            "mean": float(scores.mean()),
            "worst": float(scores.min()),
            "scores": scores.to_dict(),
            "accuracy": self.scores("accuracy").loc[method].to_dict(),
        }

    def as_if_by(self, run: Run) -> np.ndarray:
        """The first seed's probabilities by this run's method, made as sharp as this run's own.

        Each fold's model has its own scale of confidence, and so has the final one.
        """
        method = run.record["method"]
        ratio = self._sharpness[method] / sharpness(run.arrays["val_probabilities"])
        return tempered(self.probabilities[method][0], ratio)

    def held_out(self, run: Run, method: Method) -> list[building.HeldOut]:
        """Each domain as its fold's model saw it, by which to calibrate this run's model."""
        found, probabilities, members = [], self.as_if_by(run), self.members()
        for fold, spec in self._runs.items():
            network = fitting.fitted(spec := replace(spec, method=method))[0].network()
            model = building.uncalibrated(network, spec.sources)[0]
            for name in fold:
                own, images = members[name], spec.held_out(name)
                if (taught := self.taught[own]).any():
                    looks = model._looks(*building.described(network, images.take(taught)))
                    looks = looks._replace(probabilities=probabilities[own][taught])
                    labels, site = images.labels[taught], model._add(Site(), looks)
                    found.append(building.HeldOut(images.domains[0], looks, labels, site))
        return found


def folds(whole: RunSpec, targets: Sequence[str], most: Any) -> dict[Fold, RunSpec]:
    """Past `most` targets, each run leaves out several, so that more domains add no runs."""
    if not str(most).isdecimal() or (most := int(str(most))) < 2:
        raise UserError(f"most_folds is a whole number of 2 or more, not {most!r}.")
    names = whole.settings.sources or [n for n in whole.data.domain_names if n != whole.target]
    found = {}
    for fold in (tuple(targets[first::most]) for first in range(min(most, len(targets)))):
        if not (sources := [name for name in names if name not in fold]):
            raise UserError("A rehearsal needs two domains besides the target.")
        # Only the usual run for a target has a place in a table of results.
        target = fold[0] if len(targets) <= most and whole.target is None else None
        found[fold] = replace(whole, target=target, changes={"sources": sources})
    return found


def rehearse(wholes: Sequence[RunSpec], targets: Sequence[str], most_folds: object) -> Rehearsal:
    """`wholes` has each method's run with each seed, on all the domains that may be used."""
    whole, data = wholes[0], wholes[0].data
    runs = folds(whole, targets, most_folds)
    held_out = {name: runs[fold].held_out(name) for fold in runs for name in fold}
    found: dict[tuple[str, int], list[np.ndarray]] = {}
    scales: dict[str, list[float]] = {}

    def predict(spec: RunSpec, fold: Fold) -> None:
        own = found.setdefault((spec.method.name, spec.seed), [])
        if spec.target is None:
            run, network = fitting.fitted(spec)
            network = network or run.network()
            own += [network.probabilities(network.embed(held_out[name])) for name in fold]
        else:
            run, is_new = scored(spec)
            results.record(result_row(spec, run), is_new)
            own.append(run.arrays["target_probabilities"])
        if spec.seed == whole.seed:
            scale = sharpness(run.arrays["val_probabilities"])
            scales.setdefault(spec.method.name, []).extend([scale] * len(fold))

    steps = _feature_steps(whole, targets)
    for (fold, run), each in product(runs.items(), wholes):
        spec = replace(run, method=each.method, seed=each.seed)
        label = f"{spec.method.name} without {some(fold, 1)}"
        work = partial(predict, spec, fold)
        steps.append(Step("comparing", label, int(not spec.folder.is_dir()), work))
    work_through(steps, {"comparing": SECONDS_A_FROZEN_RUN} if whole.settings.frozen else {})

    rows = np.concatenate([images.rows for images in held_out.values()])
    known = {name: np.unique(runs[fold].sources.train.labels) for fold in runs for name in fold}
    taught = np.concatenate([np.isin(held_out[name].labels, known[name]) for name in held_out])
    if not taught.any():
        raise UserError("No class occurs in two domains, so there is nothing to rehearse.")
    metric: str = whole.sources.resolve(whole.settings).metric
    if metric == "auc" and any(len(set(images.labels)) < 2 for images in held_out.values()):
        metric = "balanced_accuracy"
    by_method: dict[str, list[np.ndarray]] = {}
    for (method, _), parts in found.items():
        by_method.setdefault(method, []).append(np.concatenate(parts))
    stacked = {method: np.stack(seeds) for method, seeds in by_method.items()}
    sizes = list(map(len, held_out.values()))
    by_image = {method: np.repeat(each, sizes) for method, each in scales.items()}
    columns = rows, data.labels[rows], data.domains[rows], data.units[rows], taught
    return Rehearsal(list(runs), metric, data.domain_names, *columns, stacked, by_image, runs)


def _feature_steps(whole: RunSpec, targets: Sequence[str]) -> list[Step]:
    """A frozen backbone's one pass over the images, as far as it is not cached."""
    if not whole.settings.frozen:
        return []
    names = [whole.data.domain_names[index] for index in np.unique(whole.sources.train.domains)]
    images = {name: whole.images(name) for name in (*names, *targets)}
    if not (due := [name for name in images if not frozen.folder(images[name]).exists()]):
        return []
    network = fitting.untrained(BUILT_IN["erm"], whole.settings, 2, 0)
    return [
        Step("features", name, len(images[name]), partial(frozen.clean, network, images[name]))
        for name in due
    ]
