"""Scores in percent, defined even where a domain lacks a class."""

import numpy as np

__all__ = ["score"]


def score(metric: str, probabilities: np.ndarray, labels: np.ndarray) -> float:
    """`accuracy`, `balanced_accuracy` or `auc`. The last two average over the classes present."""
    correct, classes = probabilities.argmax(axis=1) == labels, np.unique(labels)
    if metric == "accuracy":
        return 100 * float(correct.mean())
    if metric == "balanced_accuracy":
        return 100 * float(np.mean([correct[labels == label].mean() for label in classes]))
    if len(classes) < 2:
        return float("nan")
    from sklearn.metrics import roc_auc_score

    areas = [roc_auc_score(labels == label, probabilities[:, label]) for label in classes]
    return 100 * float(np.mean(areas))


def suitable_metric(train_labels: np.ndarray, validation_labels: np.ndarray) -> str:
    """Accuracy, unless a class is so rare that ignoring it would score well."""
    counts = np.unique(train_labels, return_counts=True)[1]
    if counts.max() <= 3 * counts.min():
        return "accuracy"
    return "auc" if len(counts) == len(np.unique(validation_labels)) == 2 else "balanced_accuracy"
