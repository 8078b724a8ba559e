"""Labels that are probably wrong, and images that are nearly the same, from a model's features."""

from typing import NamedTuple

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from sklearn.neighbors import NearestNeighbors

from dgutils.data import Domains
from dgutils.experiment import Rehearsal, Study
from dgutils.model.calibration import tempered
from dgutils.sources import Images, frozen

__all__ = ["Suspects", "suspects"]

NEIGHBOURS = 10
NEAR = 0.2  # of the usual distance to the last of those neighbours
SAME_PIXELS = 0.93  # the least correlation at 16 px, which allows a slight crop


class Suspects(NamedTuple):
    """Both are ranked, the most suspect first. `row` and `other_row` index the study's data."""

    labels: pd.DataFrame
    duplicates: pd.DataFrame


def suspects(study: Study, rehearsal: Rehearsal, method: str) -> Suspects:
    run = study.run(method, None)
    network, data = run.network(), study.data
    names = {*(study.settings.sources or data.domain_names), *rehearsal.members()}
    parts = [study.images(name) for name in data.domain_names if name in names]
    features = torch.cat(
        [
            frozen.clean(network, part)
            if part.cache
            else network.over(part, network.backbone.extract, None, "features")
            for part in parts
        ]
    ).cpu()
    rows = np.concatenate([part.rows for part in parts])
    search = NearestNeighbors(n_neighbors=min(NEIGHBOURS, len(rows) - 1), algorithm="brute")
    distances, nearest = search.fit(F.normalize(features - features.mean(dim=0))).kneighbors()

    beliefs = np.zeros((len(rows), len(data.class_names)))
    np.add.at(beliefs, (np.arange(len(rows))[:, None], data.labels[rows[nearest]]), 1)
    beliefs /= nearest.shape[1]
    # The neighbours know an image's own domain. The held-out model never saw its label.
    held_out = rehearsal.as_if_by(run)[rehearsal.taught]
    places = np.searchsorted(rows, rehearsal.rows[rehearsal.taught])
    beliefs[places] += tempered(held_out, rehearsal.calibration(run).temperature)
    beliefs[places] /= 2
    pooled = Images(data.images, rows, data.labels[rows], data.domains[rows])
    return Suspects(
        _labels(data, rows, beliefs), _duplicates(data, pooled, distances**2 / 2, nearest)
    )


def _labels(data: Domains, rows: np.ndarray, beliefs: np.ndarray) -> pd.DataFrame:
    doubt = beliefs.max(axis=1) - beliefs[np.arange(len(rows)), data.labels[rows]]
    order = np.argsort(-doubt, kind="stable")[: (doubt > 0).sum()]
    suggested = np.array(data.class_names)[beliefs.argmax(axis=1)[order]]
    return _described(data, rows[order]).assign(suggested=suggested, doubt=doubt[order])


def _duplicates(
    data: Domains, images: Images, distances: np.ndarray, nearest: np.ndarray
) -> pd.DataFrame:
    """Near in features, and alike in pixels too: two images of one class are often the first."""
    first, rank = np.nonzero(distances <= max(NEAR * np.median(distances[:, -1]), 0.002))
    ends = np.sort([first, nearest[first, rank]], axis=0).T
    pairs, once = np.unique(ends, axis=0, return_index=True)
    correlation = np.zeros(len(pairs))
    for start in range(0, len(pairs), 100):
        looks = (images.batch(side, size=16).flatten(1) for side in pairs[start : start + 100].T)
        one, other = (look - look.mean(dim=1, keepdim=True) for look in looks)
        correlation[start : start + 100] = F.cosine_similarity(one, other)
    similarity = (1 - distances[first, rank][once]) * correlation
    order = np.argsort(-similarity, kind="stable")
    order = order[correlation[order] >= SAME_PIXELS]
    left, right = (_described(data, images.rows[side]) for side in pairs[order].T)
    return left.join(right.add_prefix("other_")).assign(similarity=similarity[order].clip(max=1))


def _described(data: Domains, rows: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "row": rows,
            "path": [data.paths[row] for row in rows],
            "domain": np.array(data.domain_names)[data.domains[rows]],
            "label": np.array(data.class_names)[data.labels[rows]],
        }
    )
