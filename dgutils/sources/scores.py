"""Scores in percent, defined even where a domain lacks a class."""

from typing import Any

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


def domain_weights(domains: np.ndarray) -> np.ndarray:
    """A weight for each image, by which every domain counts the same. They sum to 1."""
    _, index, counts = np.unique(domains, return_inverse=True, return_counts=True)
    return 1 / (len(counts) * counts[index])


def best_temperature(
    logits: np.ndarray, labels: np.ndarray, domains: np.ndarray, shares: Any = 1.0
) -> tuple[float, float]:
    """What to divide the logits by for the least cross-entropy, and that cross-entropy.

    Each image's logits are divided by it to the power of the image's share.
    """
    from scipy.optimize import minimize_scalar
    from scipy.special import log_softmax

    # As if one more image had been a mistake. With none, nothing would stop the sharpening.
    weights, doubt = domain_weights(domains), 1 / (len(labels) + 2)

    def loss(exponent: float) -> float:
        logs = log_softmax(logits / np.exp(exponent * shares), axis=1)
        own = logs[np.arange(len(labels)), labels]
        return -float(weights @ ((1 - doubt) * own + doubt * logs.mean(axis=1)))

    found = minimize_scalar(loss, bounds=(-4, 4), method="bounded", options={"xatol": 1e-3})
    return float(np.exp(found.x)), float(found.fun)


def suitable_metric(train_labels: np.ndarray, validation_labels: np.ndarray) -> str:
    """Accuracy, unless a class is so rare that ignoring it would score well."""
    counts = np.unique(train_labels, return_counts=True)[1]
    if counts.max() <= 3 * counts.min():
        return "accuracy"
    return "auc" if len(counts) == len(np.unique(validation_labels)) == 2 else "balanced_accuracy"
