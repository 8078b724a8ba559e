"""A score as the mean of a number for each image, so that one interval serves every metric."""

import numpy as np


def contributions(metric: str, probabilities: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """A number for each image. Their mean is the score, and its standard error is the score's."""
    if metric != "auc":
        return from_answers(metric, probabilities.argmax(axis=1) == labels, labels)
    if len(classes := np.unique(labels)) < 2:
        return np.full(len(labels), np.nan)
    from scipy.stats import rankdata

    found = np.zeros(len(labels))
    for label in classes:
        # DeLong's placements: the share of the other side with which an image is in order.
        own, values = labels == label, probabilities[:, label]
        placed = rankdata(values)
        for side in (own, ~own):
            placed[side] = (placed[side] - rankdata(values[side])) / (~side).sum()
        placed[~own] = 1 - placed[~own]
        area, sizes = placed[own].mean(), np.where(own, own.sum(), (~own).sum())
        found += area + (placed - area) * len(labels) / sizes
    return 100 * found / len(classes)


def from_answers(metric: str, correct: np.ndarray, labels: np.ndarray) -> np.ndarray:
    """`contributions` to accuracy or balanced accuracy, given which answers were right."""
    if metric == "accuracy":
        return 100.0 * correct
    _, which, sizes = np.unique(labels, return_inverse=True, return_counts=True)
    recall = np.bincount(which, correct) / sizes
    return 100 * (
        recall.mean() + (correct - recall[which]) * len(labels) / len(sizes) / sizes[which]
    )
