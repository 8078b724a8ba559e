"""Whether to ship a model, and what to promise of it, given its rehearsal."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch

from dgutils.data import copies
from dgutils.experiment.identity import RunSpec
from dgutils.experiment.rehearsal import Rehearsal
from dgutils.experiment.store import Run
from dgutils.model.building import extracted
from dgutils.model.memory import tells_copies
from dgutils.model.prediction import DO_NOT_SHIP, SHIP, UNKNOWN
from dgutils.sources.scores import score

# The share of images that may have an altered copy in another domain. Pixels find fewer of them.
MOST_COPIES, MOST_BY_PIXELS = 0.1, 0.035
LARGEST_GAP = 10  # points by which familiar images may score below held-out ones


class Verdict(NamedTuple):
    """Its fields go into `model.json` under these names."""

    verdict: str
    verdict_reason: str
    expected_score: float | None  # at a new site, in percent


def verdict_on(spec: RunSpec, run: Run, rehearsal: Rehearsal) -> Verdict:
    """`run` is the final one, which `spec` describes."""
    method = run.record["method"]
    advice = "List the images in a manifest with a group column that names each one's subject."
    share = _share_of_copies(spec, run)
    if share > (MOST_COPIES if tells_copies(spec.settings) else MOST_BY_PIXELS):
        reason = (
            f"{share:.0%} of the images have a near-copy in another domain. Others must have gone "
            f"unnoticed, and they would flatter every score. {advice}"
        )
        return Verdict(UNKNOWN, reason, None)
    arrays, guessed = run.arrays, rehearsal.probabilities[method][0]
    familiar = score(rehearsal.metric, arrays["val_probabilities"], arrays["val_labels"])
    held_out = score(rehearsal.metric, guessed, rehearsal.labels)
    count = len(np.unique(spec.data.units[arrays["val_rows"]]))
    if held_out - familiar > max(LARGEST_GAP, 2 * np.sqrt(held_out * (100 - held_out) / count)):
        reason = (
            f"It scores {familiar:.0f}% on unseen subjects of familiar domains, yet "
            f"{held_out:.0f}% on held-out domains. So those probably share subjects with the "
            f"others. {advice}"
        )
        return Verdict(UNKNOWN, reason, None)
    expected = float(rehearsal.scores().loc[method].mean())
    if (blind := _no_better_than_chance(rehearsal, guessed)) is not None:
        reason = f"With {blind} left out, it tells the classes apart little better than chance."
        return Verdict(DO_NOT_SHIP, reason, expected)
    return Verdict(SHIP, "It beats chance on every domain that was left out.", expected)


def feature_pairs(spec: RunSpec, run: Run) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The rows of the run's domains, their centred features, and the pairs of near-copies.

    Features find the crops and the new photographs of one object that pixels miss.
    """
    data, network = spec.data, run.network()
    parts = [spec.images(data.domain_names[at]) for at in np.unique(spec.sources.train.domains)]
    features = torch.cat([extracted(network, part).cpu() for part in parts]).numpy()
    rows, features = np.concatenate([part.rows for part in parts]), features - features.mean(axis=0)
    by_pixels = data.near_copies[:, np.isin(data.near_copies, rows).all(axis=0)]
    by_features = rows[copies.near_pairs(features)] if tells_copies(spec.settings) else by_pixels
    return rows, features, np.unique(np.hstack([by_pixels, by_features]), axis=1)


def _share_of_copies(spec: RunSpec, run: Run) -> float:
    """Identical files and declared groups are all known, and so say nothing of hidden ones."""
    data = spec.data
    if data.is_benchmark:
        return 0.0
    rows, _, (first, second) = feature_pairs(spec, run)
    digests = np.array(data.digests)
    telling = (data.domains[first] != data.domains[second]) & (digests[first] != digests[second])
    if data.groups is not None:
        telling &= data.groups[first] != data.groups[second]
    return len(np.union1d(first[telling], second[telling])) / len(rows)


def _no_better_than_chance(rehearsal: Rehearsal, guessed: np.ndarray) -> str | None:
    """The first held-out domain on which the mean recall is within reach of guessing."""
    n_classes = len(np.unique(rehearsal.labels[rehearsal.taught]))
    for name, own in rehearsal.members().items():
        if len(own := own[rehearsal.taught[own]]):
            labels = rehearsal.labels[own]
            recall = 100 * pd.Series(guessed[own].argmax(axis=1) == labels).groupby(labels).mean()
            if (
                recall.mean() - 5 - 50 / np.sqrt(len(np.unique(rehearsal.units[own])))
                < 100 / n_classes
            ):
                return name
    return None
