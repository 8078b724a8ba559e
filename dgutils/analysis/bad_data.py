"""Labels that are probably wrong, and images that are nearly the same, from a model's features."""

from typing import NamedTuple

import numpy as np
import pandas as pd
from sklearn.linear_model import LogisticRegression
from sklearn.preprocessing import normalize

from dgutils.data import Domains
from dgutils.experiment import Rehearsal, Study
from dgutils.experiment.verdict import feature_pairs

__all__ = ["Suspects", "suspects"]

FOLDS = 5
LEAST_ODDS = 4  # in favour of the other class


class Suspects(NamedTuple):
    """Both are ranked, the most suspect first. `row` and `other_row` index the study's data."""

    labels: pd.DataFrame
    duplicates: pd.DataFrame


def suspects(study: Study, rehearsal: Rehearsal, method: str) -> Suspects:
    """Judge every image by the backbone features of `method`, trained on all domains."""
    data, spec = study.data, study._spec(method, None, None)
    rows, features, pairs = feature_pairs(spec, study.run(method, None))
    features = normalize(features)
    similarity = np.einsum("ij,ij->i", *features[np.searchsorted(rows, pairs)]).clip(max=1)
    order = np.argsort(-similarity, kind="stable")
    left, right = (_described(data, side) for side in pairs[:, order])
    duplicates = left.join(right.add_prefix("other_")).assign(similarity=similarity[order])
    return Suspects(_labels(data, rows, _out_of_fold(data, rows, features)), duplicates)


def _out_of_fold(data: Domains, rows: np.ndarray, features: np.ndarray) -> np.ndarray:
    """Probabilities by classifiers that know an image's domain, but not its group or its label.

    They weigh every class alike, or they would doubt each hard image of a rare class.
    """
    labels, units = data.labels[rows], np.unique(data.units[rows], return_inverse=True)[1]
    folds = np.random.default_rng(0).permutation(units.max() + 1)[units] % FOLDS
    beliefs = np.eye(len(data.class_names))[labels]
    for hidden in (folds == fold for fold in np.unique(folds)):
        if len(known := np.unique(labels[~hidden])) > 1:
            classifier = LogisticRegression(C=10, class_weight="balanced", max_iter=300, tol=1e-3)
            classifier.fit(features[~hidden], labels[~hidden])
            judged = hidden & np.isin(labels, known)
            if judged.any():
                beliefs[np.ix_(judged, known)] = classifier.predict_proba(features[judged])
    return beliefs


def _labels(data: Domains, rows: np.ndarray, beliefs: np.ndarray) -> pd.DataFrame:
    """Another class must be nearly as likely as it is for its own images."""
    labels, best = data.labels[rows], beliefs.argmax(axis=1)
    own, other = beliefs[np.arange(len(rows)), labels], beliefs.max(axis=1)
    count = len(data.class_names)
    usual = np.bincount(labels, own, count) / np.bincount(labels, minlength=count).clip(1)
    found = np.flatnonzero((other > LEAST_ODDS * own) & (other >= 0.9 * usual[best]))
    found = found[np.argsort((own - other)[found], kind="stable")]
    suggested = np.array(data.class_names)[best[found]]
    return _described(data, rows[found]).assign(suggested=suggested, doubt=(other - own)[found])


def _described(data: Domains, rows: np.ndarray) -> pd.DataFrame:
    return pd.DataFrame(
        {
            "row": rows,
            "path": [data.paths[row] for row in rows],
            "domain": np.array(data.domain_names)[data.domains[rows]],
            "label": np.array(data.class_names)[data.labels[rows]],
        }
    )
