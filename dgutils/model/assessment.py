"""A model at a new site, with or without its labels."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from dgutils.data.entries import check_count, fold, some
from dgutils.data.folders import FILLERS, UNLABELLED
from dgutils.data.images import decode, quietly
from dgutils.data.progress import bar
from dgutils.errors import UserError, did_you_mean, unknown
from dgutils.model import thumbnails
from dgutils.model.calibration import wilson
from dgutils.model.inputs import Given, Input, inputs
from dgutils.model.prediction import Model, needed

__all__: list[str] = []

NO_LABEL = -1
MOST_TO_CHOOSE_FROM = 20_000


@dataclass(frozen=True, eq=False)
class Assessment:
    """A row for each readable image. `labels` index the model's classes, or are -1 if unknown."""

    model: Model
    labels: np.ndarray = field(repr=False)
    probabilities: np.ndarray = field(repr=False)
    novelty: np.ndarray = field(repr=False)
    unreadable: int
    _images: list[Input] = field(repr=False)
    _features: Tensor = field(repr=False)

    @property
    def paths(self) -> list[str]:
        return [image.name for image in self._images]

    def take(self, rows: np.ndarray) -> "Assessment":
        """The same for only these rows."""
        arrays = self.labels[rows], self.probabilities[rows], self.novelty[rows]
        images = [self._images[row] for row in rows]
        return Assessment(self.model, *arrays, 0, images, self._features[rows])

    def summary(self) -> dict[str, Any]:
        """What `dgutils assess --json` prints. Accuracies are in percent."""
        confidence, known = self.probabilities.max(axis=1), self.labels != NO_LABEL
        estimate, *ends = needed(self.model.calibration, "assess").estimate(confidence)
        right, count = (
            int((self.probabilities.argmax(axis=1) == self.labels).sum()),
            int(known.sum()),
        )
        return {
            "format": 1,
            "images": len(self.labels),
            "unreadable": self.unreadable,
            "estimated_accuracy": estimate,
            "estimated_range": ends,
            "labelled": count,
            "accuracy": 100 * right / count if count else None,
            "accuracy_interval": list(wilson(right, count)) if count else None,
            "balanced_accuracy": float(self._recall().mean()) if count else None,
        }

    def _recall(self) -> pd.Series:
        right = pd.Series(100.0 * (self.probabilities.argmax(axis=1) == self.labels))
        return right.groupby(self.labels).mean().drop(NO_LABEL, errors="ignore")

    def findings(self) -> list[str]:
        """The summary in sentences."""
        found, card, recall, lines = self.summary(), self.model.card, self._recall(), []
        if found["labelled"]:
            (low, high), weakest = found["accuracy_interval"], recall.idxmin()
            lines.append(
                f"On the {found['labelled']:,} labelled images, the accuracy is "
                f"{found['accuracy']:.1f}% (95% interval {low:.1f} to {high:.1f}). The mean over "
                f"classes is {recall.mean():.1f}%"
                + f", and the weakest is {card['class_names'][weakest]}, at {recall.min():.0f}%"
                * bool(recall.min() < 100)
                + "."
            )
        (low, high), held_out = found["estimated_range"], card["held_out"]["accuracy"].values()
        lines.append(
            f"Judged without labels, the accuracy on these {found['images']:,} images is about "
            f"{found['estimated_accuracy']:.0f}% (range {low:.0f} to {high:.0f}). The held-out "
            f"domains had {min(held_out):.0f}% to {max(held_out):.0f}%."
        )
        cautions = {
            "That estimate says nothing of the rare classes.": card["held_out"]["metric"]
            != "accuracy",
            "It rests on thresholds from before the model was adapted.": "adapted_with" in card,
            f"Left out as unreadable: {self.unreadable:,}.": self.unreadable,
        }
        return lines + [text for text, applies in cautions.items() if applies]

    def worth_labelling(self, count: int = 50) -> np.ndarray:
        """Rows that each stand for a cluster of doubtful images, the weightiest first.

        Only those without a label are chosen from, if there are any.
        """
        from sklearn.cluster import KMeans

        rows = np.flatnonzero((self.labels == NO_LABEL) | (self.labels != NO_LABEL).all())
        rows = rows[:: 1 + len(rows) // MOST_TO_CHOOSE_FROM]
        points = F.normalize(self._features[rows]).numpy()
        doubt = 1.01 - self.probabilities[rows].max(axis=1)
        count = min(count, len(np.unique(points.round(4), axis=0)))
        clusters = KMeans(count, n_init=1, random_state=0).fit(points, sample_weight=doubt)
        distance = np.linalg.norm(points - clusters.cluster_centers_[clusters.labels_], axis=1)
        own = pd.DataFrame({"distance": distance, "doubt": doubt}, rows).groupby(clusters.labels_)
        return own["distance"].idxmin()[own["doubt"].sum().nlargest(count).index].to_numpy()

    def pixels(self, rows: Sequence[int] | np.ndarray) -> list[np.ndarray]:
        """These images as the model saw them."""
        with quietly():
            size = self.model.card["preprocessing"]["size"]
            return [decode(self._images[row].content, size) for row in rows]

    def nearest(self, row: int, count: int = 4) -> list[tuple[str, np.ndarray | None]]:
        """The most similar training images: each one's class, and its picture if at hand."""
        known = needed(self.model._examples, "assess")
        pictures: Any = thumbnails.kept(self.model.card["run_id"])
        pictures = [] if pictures is None else pictures
        likeness = F.cosine_similarity(known.features, self._features[row])
        return [
            (
                self.model.class_names[known.labels[index]],
                np.array(pictures[index]) if index < len(pictures) else None,
            )
            for index in likeness.argsort(descending=True)[:count].tolist()
        ]


def assess(model: Model, images: Given, labels: Sequence[str] | None = None) -> Assessment:
    """Look at a site: a folder, whose class folders label it, or any images with their `labels`."""
    needed(model._examples, "assessing or adapting")
    found, truth = listed(model.class_names, images, labels)
    looks = model._looked_at(iter(found))
    results = [seen for _, seen in bar(looks, "Looking", len(found), unit=" images", delay=3)]
    kept = [row for row, seen in enumerate(results) if seen]
    if not kept:
        raise UserError("None of the images can be read.")
    features, probabilities, novelty = zip(*filter(None, results), strict=True)
    arrays = truth[kept], np.stack(probabilities), np.array(novelty)
    unreadable = len(found) - len(kept)
    return Assessment(model, *arrays, unreadable, [found[r] for r in kept], torch.stack(features))


def listed(
    class_names: Sequence[str], images: Given, labels: Sequence[str] | None = None
) -> tuple[list[Input], np.ndarray]:
    """The images and their labels, before any is read."""
    found, number = list(inputs(images)), {fold(name): at for at, name in enumerate(class_names)}
    if labels is not None:
        if len(labels) != len(found):
            raise UserError(f"There are {len(found)} images, and {len(labels)} labels.")
        if strange := [str(label) for label in labels if fold(str(label)) not in number]:
            raise unknown("class", strange[0], class_names)
        return found, np.array([number[fold(str(label))] for label in labels])
    if not (isinstance(images, str | Path) and (root := Path(images).expanduser()).is_dir()):
        return found, np.full(len(found), NO_LABEL)
    check_count(len(found), root)
    folders = [Path(image.name).relative_to(root).parts[:-1] for image in found]
    label_of, strange = {}, []
    for folder in dict.fromkeys(folders):
        matching = [fold(part) for part in folder if fold(part) in number]
        # Above another class's folder, `valid` or `train` is a split.
        named = {number[name] for name in matching if name not in FILLERS or name == matching[-1]}
        if len(named) > 1:
            raise UserError(f"{root.joinpath(*folder)} names two classes, so its label is unclear.")
        label_of[folder] = min(named, default=NO_LABEL)
        parts = set(map(fold, folder))
        if not (named or parts <= FILLERS or parts & UNLABELLED):
            strange.append("/".join(folder))
    if strange and set(label_of.values()) != {NO_LABEL}:
        raise UserError(
            f"Beside the class folders in {root}, the model has no class for: {some(strange)}."
            f"{did_you_mean(strange[0], class_names)} Its classes are {some(class_names)}. Rename "
            "those folders, move them out, or put their images in one called unlabelled."
        )
    if strange:
        warnings.warn(
            f"No folder ({some(strange, 3)}) is named after a class ({some(class_names, 3)}), so "
            "these images count as unlabelled.",
            stacklevel=3,
        )
    return found, np.array([label_of[folder] for folder in folders])
