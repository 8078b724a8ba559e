"""Scoring a fitted run on its target. Nothing is chosen from here on."""

import time
from dataclasses import replace
from typing import Any

import numpy as np

from dgutils.data import results
from dgutils.data.contributions import contributions
from dgutils.data.home import locked
from dgutils.experiment import store
from dgutils.experiment.fitting import embedded, fitted, predictions
from dgutils.experiment.identity import RunSpec
from dgutils.experiment.store import Run
from dgutils.network import Network
from dgutils.sources import Sources
from dgutils.sources.scores import score

__all__: list[str] = []

METRICS = ("accuracy", "balanced_accuracy", "auc")


def scored(spec: RunSpec) -> tuple[Run, bool]:
    """The run with its target's scores, and whether they are new."""
    run, network = fitted(spec)
    if spec.target is None or is_scored(run):
        return run, False
    base = scored(spec.base)[0] if spec.base else None
    with locked(run.id):
        if is_scored(run := store.open_run(run.folder, run.device)):  # by another process
            return run, False
        started = time.perf_counter()
        network, held_out = network or run.network(), spec.held_out(spec.target)
        features = embedded("target", network, held_out, base)
        arrays = predictions("target", network, held_out, features)
        scores, notes = _scores(arrays["target_probabilities"], held_out.labels), {}
        if spec.settings.hindsight and not base:
            chosen, *by_step = _in_hindsight(
                network, run, replace(spec.sources, validation=held_out)
            )
            scores["hindsight"], notes["target_by_step"] = max([chosen, *by_step]) - chosen, by_step
        record = {
            "scores": run.record["scores"] | scores,
            "notes": run.record["notes"] | notes,
            "seconds": round(run.record["seconds"] + time.perf_counter() - started, 1),
        }
        return store.add_scores(run, record, arrays), True


def score_on_source(spec: RunSpec, domain: str, metric: str) -> float:
    """A run's score on a source that it left out. The run keeps it."""
    run, network = fitted(spec)
    with locked(run.id):
        run, key = store.open_run(run.folder, run.device), f"{metric} on {domain}"
        if key in (notes := run.record["notes"]):
            return notes[key]
        network, images = network or run.network(), spec.held_out(domain)
        value = score(metric, network.probabilities(network.embed(images)), images.labels)
        store.add_scores(run, {"notes": notes | {key: value}}, {})
    return value


def is_scored(run: Run) -> bool:
    return "accuracy" in run.record["scores"]


def described(spec: RunSpec) -> results.ResultRow:
    return {
        "data": spec.data.name,
        "backbone": spec.settings.backbone,
        "profile": spec.plan.profile,
        "method": spec.method.name,
        "variant": spec.variant,
        "target": spec.target,
        "seed": spec.seed,
    }


def result_row(spec: RunSpec, run: Run) -> results.ResultRow:
    return {
        **described(spec),
        **run.record["scores"],
        "seconds": run.record["seconds"],
        "device": run.record["device"],
        "run_id": run.id,
        "control": spec.control,
        "metric": run.record["settings"]["metric"],
        **{name: results.pack_numbers(name, each) for name, each in _by_image(spec, run).items()},
    }


def _by_image(spec: RunSpec, run: Run) -> dict[str, np.ndarray]:
    labels, units = run.arrays["target_labels"], spec.data.units
    found = {"labels": labels}
    if units.max() + 1 < len(units):
        found["groups"] = units[run.arrays["target_rows"]]
    if len(spec.data.class_names) == 2 or run.record["settings"]["metric"] == "auc":
        found["auc_by_image"] = contributions("auc", run.arrays["target_probabilities"], labels)
    return found


def _scores(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    values = {metric: score(metric, probabilities, labels) for metric in METRICS}
    correct = results.pack(probabilities.argmax(axis=1) == labels)
    defined = {metric: None if np.isnan(value) else value for metric, value in values.items()}
    return defined | {"n_target": len(labels), "correct": correct}


def _in_hindsight(network: Network, run: Run, probe: Sources) -> list[float]:
    """The target accuracy of the chosen weights, then of every checkpoint. It spoils `network`."""

    def accuracy() -> float:
        return score("accuracy", network.validate(probe), probe.validation.labels)

    found = [accuracy()]
    for weights in store.snapshots(run):
        network.load_state_dict(weights, strict=False)
        found.append(accuracy())
    return found
