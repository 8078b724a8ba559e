"""A model at a new site, with or without its labels."""

import warnings
from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from dgutils.data import copies
from dgutils.data.entries import check_count, fold, number, some
from dgutils.data.folders import FILLERS, UNLABELLED
from dgutils.data.group_column import with_groups
from dgutils.data.images import decode, quietly
from dgutils.data.masks import masks_among
from dgutils.data.progress import bar
from dgutils.errors import UserError, did_you_mean, unknown
from dgutils.model import thumbnails
from dgutils.model.calibration import HELD_OUT, Calibration, wilson
from dgutils.model.inputs import Given, Input, inputs, is_manifest, manifest_rows
from dgutils.model.memory import SAME_FEATURES, resembles, tells_copies
from dgutils.model.prediction import BASES, Model, needed
from dgutils.model.site import Looks, Site

__all__: list[str] = []

NO_LABEL = -1
MOST_TO_CHOOSE_FROM = 20_000
MOST_ALTERED_COPIES = 0.25  # of training images. With more, others must have gone unrecognised
LABELS_TO_MEASURE = "Label 100 of them, drawn at random, to measure it to within 10 points."


@dataclass(frozen=True, eq=False)
class Assessment:
    """A row for each readable image. `labels` index the model's classes, or are -1 if unknown."""

    model: Model
    labels: np.ndarray = field(repr=False)
    seen: np.ndarray = field(repr=False)  # whether the model has met it, a copy or its group
    units: np.ndarray = field(repr=False)  # a number that it shares with its group and its copies
    unreadable: int
    _signatures: np.ndarray = field(repr=False)
    _images: list[Input] = field(repr=False)
    _looks: Looks = field(repr=False)

    @property
    def paths(self) -> list[str]:
        return [image.name for image in self._images]

    @property
    def probabilities(self) -> np.ndarray:
        return self._looks.probabilities

    @property
    def novelty(self) -> np.ndarray:
        return self._looks.novelty

    @property
    def _features(self) -> Tensor:
        return torch.as_tensor(self._looks.features)

    @cached_property
    def calibration(self) -> Calibration | None:
        """The model's calibration that speaks for this site. None if the site is out of range."""
        if self.seen.all():
            return None
        site = self.model._add(Site(), self._looks.take(~self.seen))
        return next(iter(self.model._covering(site)), None)

    def take(self, rows: np.ndarray) -> "Assessment":
        """The same for only these rows."""
        rows = np.arange(len(self.labels))[rows]
        arrays = ("labels", "seen", "units", "_signatures")
        taken: Any = {name: getattr(self, name)[rows] for name in arrays}
        images, looks = [self._images[row] for row in rows], self._looks.take(rows)
        return replace(self, unreadable=0, _images=images, _looks=looks, **taken)

    def summary(self) -> dict[str, Any]:
        """What `dgutils assess --json` prints. Accuracies are in percent, and of unseen images."""
        estimate, ends = None, None
        if self.calibration:
            estimate, *ends = self.calibration.estimate(self.probabilities[~self.seen].max(axis=1))
        scored = self.take((self.labels != NO_LABEL) & ~self.seen)
        right = scored.probabilities.argmax(axis=1) == scored.labels
        return {
            "format": 1,
            "images": len(self.labels),
            "unreadable": self.unreadable,
            "seen": int(self.seen.sum()),
            "estimated_accuracy": estimate,
            "estimated_range": ends,
            "labelled": len(right),
            "accuracy": 100 * float(right.mean()) if len(right) else None,
            "accuracy_interval": _interval(right, scored.units) if len(right) else None,
            "balanced_accuracy": float(self._recall().mean()) if len(right) else None,
        }

    def _recall(self) -> pd.Series:
        right = pd.Series(100.0 * (self.probabilities.argmax(axis=1) == self.labels))
        labels = np.where(self.seen, NO_LABEL, self.labels)
        return right.groupby(labels).mean().drop(NO_LABEL, errors="ignore")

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
        if self.calibration:
            (low, high), kind = found["estimated_range"], self.calibration.kind
            lowest, highest = 100 * np.sort(self.calibration.accuracies)[[0, -1]]
            had = f"{lowest:.0f}% to {highest:.0f}%" if kind == HELD_OUT else f"{lowest:.0f}%"
            lines.append(
                f"Judged without labels, the accuracy on these {(~self.seen).sum():,} images is "
                f"about {found['estimated_accuracy']:.0f}% (range {low:.0f} to {high:.0f}). That "
                f"rests on {BASES[kind]}, which had {had}."
            )
            if (card["held_out"] or {}).get("metric", "accuracy") != "accuracy":
                lines.append("That is plain accuracy, in which a rare class counts for little.")
        elif not self.seen.all():
            advice = LABELS_TO_MEASURE if found["labelled"] < 100 else ""
            reason = self.model._why_uncovered()
            lines.append(
                f"The accuracy cannot be judged without labels: {reason}. {advice}".strip()
            )
        if found["seen"]:
            lines.append(
                f"The model has met {found['seen']:,} of these {found['images']:,} images before, "
                "or copies of them, or others of their group, so no figure counts those."
            )
        if self.unreadable:
            lines.append(f"Left out as unreadable: {self.unreadable:,}.")
        return lines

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


def _interval(right: np.ndarray, units: np.ndarray) -> list[float]:
    """Wilson's, for as many independent images as would vary as much as these groups do."""
    which = np.unique(units, return_inverse=True)[1]
    sizes, pulls = np.bincount(which), np.bincount(which, right - right.mean())
    count = sizes.sum() ** 2 / (sizes @ sizes)  # if each group is all right or all wrong
    if pulls @ pulls > 1e-9:
        count = min(len(right), right.var() * len(right) ** 2 / (pulls @ pulls))
    return list(wilson(right.mean() * count, count))


def assess(model: Model, images: Given, labels: Sequence[str] | None = None) -> Assessment:
    """Look at a site: a folder of class folders, a manifest, or any images with their `labels`."""
    needed(model._examples, "assessing or adapting")
    found, truth = listed(model.class_names, images, labels, model.card.get("group_column", ""))
    kept: list[int] = []
    looks, signatures, start = [], [], 0
    with bar(desc="Looking", total=len(found), unit=" images", delay=3) as progress:
        for chunk in model._chunks(iter(found)):
            kept += [start + at for at in chunk.readable]
            start += len(chunk.images)
            if chunk.looks:
                looks.append(chunk.looks)
                signatures.append(copies.signatures(chunk.pixels))
            progress.update(len(chunk.images))
    if not kept:
        raise UserError("None of the images can be read.")
    readable, whole, marks = (
        [found[row] for row in kept],
        Looks.joined(looks),
        np.vstack(signatures),
    )
    groups = [image.group for image in readable]
    seen = model._known.includes(marks, groups, model.card["run_id"])
    pairs = copies.near_pairs(marks)
    if not len(model._known.signatures):  # an earlier release's model, which has only features
        seen |= copies.has_copy(whole.contents, model._novelty.contents.numpy(), 0)
    if tells_copies(model._network.settings):
        altered = resembles(whole.contents, model._novelty.contents.numpy()) & ~seen
        seen |= altered | (altered.sum() > max(MOST_ALTERED_COPIES * (~seen).sum(), 2))
        centred = whole.contents - whole.contents.mean(axis=0)
        pairs = np.hstack([pairs, copies.near_pairs(centred, SAME_FEATURES)])
    numbered = np.array(number(groups)[1]) if groups[0] else None
    units = copies.joined(len(kept), pairs, numbered)
    unreadable = len(found) - len(kept)
    return Assessment(model, truth[kept], seen, units, unreadable, marks, readable, whole)


def listed(
    class_names: Sequence[str],
    images: Given,
    labels: Sequence[str] | None = None,
    group_column: str = "",
) -> tuple[list[Input], np.ndarray]:
    """The images and their labels, before any is read."""
    numbers = {fold(name): at for at, name in enumerate(class_names)}
    root = Path(images).expanduser() if isinstance(images, str | Path) else None
    if root and is_manifest(root) and labels is None:
        rows, column = with_groups(manifest_rows(root), group_column)
        for row in rows:
            if fold(row.label) not in (*numbers, "", *UNLABELLED):
                raise UserError(f"{row.origin}{unknown('class', row.label, class_names)}")
        found = [
            Input(row.path, row.content, (row.group or row.path) if column else "") for row in rows
        ]
        return found, np.array([numbers.get(fold(row.label), NO_LABEL) for row in rows])
    found = list(inputs(images))
    if labels is not None:
        if len(labels) != len(found):
            raise UserError(f"There are {len(found)} images, and {len(labels)} labels.")
        if strange := [str(label) for label in labels if fold(str(label)) not in numbers]:
            raise unknown("class", strange[0], class_names)
        return found, np.array([numbers[fold(str(label))] for label in labels])
    if not (root and root.is_dir()):
        return found, np.full(len(found), NO_LABEL)
    check_count(len(found), root)
    masks = masks_among(Path(image.name) for image in found)
    found = [image for image in found if Path(image.name) not in masks]
    folders = [Path(image.name).relative_to(root).parts[:-1] for image in found]
    label_of, strange = {}, []
    for folder in dict.fromkeys(folders):
        matching = [fold(part) for part in folder if fold(part) in numbers]
        # Above another class's folder, `valid` or `train` is a split.
        named = {numbers[name] for name in matching if name not in FILLERS or name == matching[-1]}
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
