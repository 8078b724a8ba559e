"""Classifying images with an exported model."""

import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch
from scipy.stats import binom
from torch import Tensor

from dgutils.data.images import decode, quietly
from dgutils.errors import UserError
from dgutils.model.calibration import (
    ADAPTED,
    CERTIFIED,
    FAMILIAR,
    HELD_OUT,
    Calibration,
    check_share,
    labels_to_certify,
    newness,
    tempered,
)
from dgutils.model.inputs import Given, Input, inputs
from dgutils.model.memory import Examples, Known
from dgutils.model.novelty import Novelty, appearance
from dgutils.model.site import FEWEST_FOR_A_SITE, UNUSUAL, Looks, Site
from dgutils.network import Network
from dgutils.network.runtime import keep_freed_memory, repeatable

__all__: list[str] = []

T = TypeVar("T")
SHIP, DO_NOT_SHIP, UNKNOWN = "ship", "do not ship", "unknown"  # the verdicts
BASES = {
    CERTIFIED: "the images that it was certified with",
    ADAPTED: "the images that it was adapted with",
    FAMILIAR: "its validation images",
    HELD_OUT: "the held-out domains",
}


class Threshold(NamedTuple):
    """What an image needs in order to be accepted, and a sentence on what that rests on."""

    confidence: float
    limits: np.ndarray
    is_certified: bool
    basis: str


class Chunk(NamedTuple):
    """Some images in their order. Only those that are `readable` have pixels and looks."""

    images: list[Input]
    readable: list[int]
    pixels: list[np.ndarray]
    looks: Looks | None


@dataclass(frozen=True, eq=False)
class Model:
    class_names: list[str]
    card: dict[str, Any] = field(repr=False)  # its model.json
    _network: Network = field(repr=False)
    _novelty: Novelty = field(repr=False)
    _examples: Examples | None = field(default=None, repr=False)
    calibrations: tuple[Calibration, ...] = field(default=(), repr=False)  # most particular first
    _known: Known = field(default=Known(), repr=False)

    @property
    def columns(self) -> list[str]:
        return ["path", "label", *(f"p_{name}" for name in self.class_names), "novelty"]

    @property
    def calibration(self) -> Calibration | None:
        """The most general one. After a rehearsal, that is the one from the held-out domains."""
        return self.calibrations[-1] if self.calibrations else None

    def predict(self, paths: Given, abstain: float | None = None) -> pd.DataFrame:
        """A row for each image: files, folders, manifests, Pillow images, arrays or bytes.

        See `stream`.
        """
        return pd.DataFrame(list(self.stream(paths, abstain)), columns=columns(self, abstain))

    def stream(self, paths: Given, abstain: float | None = None) -> Iterator[dict[str, Any]]:
        """The same rows one by one. An unreadable file gets a warning, and a row with no label.

        `abstain`, such as 0.99, adds `confidence`, and `accepted` for images that are confident and
        familiar enough for that accuracy. None is accepted at a site that is out of the model's
        range, so those rows come only when all the images have been seen. An iterator's images are
        judged with those that came before them.
        """
        if abstain is not None:
            check_share(abstain)
            needed(self._examples, "abstain")
        images = inputs(paths)
        self.repeat_verdict()
        return self._rows(images, abstain, is_endless=isinstance(paths, Iterator))

    def repeat_verdict(self) -> None:
        """Warn, unless whatever made this model found it fit to ship."""
        if self.card.get("verdict") in (DO_NOT_SHIP, UNKNOWN):
            verdict, reason = self.card["verdict"], self.card["verdict_reason"]
            warnings.warn(f"This model's verdict is '{verdict}'. {reason}", stacklevel=3)

    def threshold(self, accuracy: float, site: Site | None = None) -> Threshold:
        """For `abstain` at a site. With none, it is the one for the site that it was made for."""
        covering = self._covering(site)
        sampled = [each for each in covering if each.kind == CERTIFIED]
        found = [
            (each.kind != CERTIFIED, each.least_confidence(accuracy), each) for each in covering
        ]
        # The site's own labels overrule whatever was learnt elsewhere.
        found = [
            (is_uncertified, least, each)
            for is_uncertified, least, each in found
            if least <= 1 and not any(sample.contradicts(least, accuracy) for sample in sampled)
        ]
        advice = (
            f"To certify one, label at least {labels_to_certify(accuracy):,.0f} images of this "
            "site, drawn at random, and run dgutils certify."
        )
        if not found:
            cause = f"no threshold reached {100 * accuracy:g}% on images like these"
            cause = cause if covering else self._why_uncovered()
            text = f"Nothing is accepted: {cause}." + ("" if sampled else f" {advice}")
            return Threshold(np.inf, np.zeros(2), False, text)
        _, least, basis = min(found, key=lambda each: each[:2])
        if basis.kind == CERTIFIED:
            text = (
                f"The threshold is certified, with 95% confidence, for the site of the "
                f"{len(basis.right):,} labelled images that dgutils certify was given."
            )
            return Threshold(least, basis.limits, True, text)
        limits = basis.limits
        if basis.kind == HELD_OUT and (not site or site.count < FEWEST_FOR_A_SITE):
            # Alone, a new site's image cannot be told from a foreign one.
            limits = np.minimum(limits, self._novelty.limits)
        text = f"The threshold is not certified: it rests on {BASES[basis.kind]}. {advice}"
        return Threshold(least, limits, False, text)

    def _covering(self, site: Site | None) -> list[Calibration]:
        """The calibrations that speak for a site."""
        found = list(self.calibrations)
        if self.card.get("verdict") == UNKNOWN:  # its scores are void, and so are their thresholds
            found = [each for each in found if each.kind in (CERTIFIED, ADAPTED)]
        if not site or site.count < FEWEST_FOR_A_SITE:  # too few to show that they are familiar
            is_rehearsed = any(each.kind == HELD_OUT for each in found)
            found = [each for each in found if each.kind != FAMILIAR or not is_rehearsed]
        return [each for each in found if not site or each.covers(site)]

    def _why_uncovered(self) -> str:
        if not self._covering(None):
            return "the model has no trustworthy score to go by"
        return "these images lie further from its training images than any that it was tested on"

    def _rows(
        self, images: Iterator[Input], abstain: float | None, is_endless: bool
    ) -> Iterator[dict[str, Any]]:
        site, passed, known = Site(), np.zeros(2, int), self.calibration
        waiting: list[tuple[dict[str, Any], Any]] = []

        def judged() -> Iterator[dict[str, Any]]:
            rule = self.threshold(abstain, site) if abstain and site.count else None
            for row, distances in waiting:
                if abstain:
                    row["confidence"], row["accepted"] = row.get("confidence"), False
                if rule and distances is not None:
                    is_familiar = (distances <= rule.limits).all()
                    row["accepted"] = bool(is_familiar and row["confidence"] >= rule.confidence)
                yield row
            waiting.clear()

        for chunk in self._chunks(images):
            rows: list[Any] = [({"path": image.name}, None) for image in chunk.images]
            if looks := chunk.looks:
                self._add(site, looks)
                passed += known.passes(looks.probabilities.max(axis=1)).sum(axis=0) if known else 0
                for at, p, novelty, distances in zip(
                    chunk.readable, looks.probabilities, looks.novelty, looks.distances, strict=True
                ):
                    values = [self.class_names[p.argmax()], *p.tolist(), float(novelty), p.max()]
                    names = columns(self, abstain)[1:]
                    rows[at] = rows[at][0] | dict(zip(names, values, strict=False)), distances
            waiting += rows
            if is_endless or not abstain:
                yield from judged()
        yield from judged()
        if site.count and abstain:
            warnings.warn(self.threshold(abstain, site).basis, stacklevel=2)
        elif site.count and (message := self._concern(site, passed)):
            warnings.warn(message, stacklevel=2)

    def _concern(self, site: Site, passed: np.ndarray) -> str:
        known, covering = self.calibration, self._covering(site)
        if known and known.kind != FAMILIAR and self._covering(None):
            if not covering:
                advice = "Label a few, and run dgutils assess."
                return f"The accuracy here is unknown: {self._why_uncovered()}. {advice}"
            return known.warning(passed, site.count) if covering[0].kind == HELD_OUT else ""
        by_chance = binom.sf(site.unusual - 1, site.count, 1 - UNUSUAL)
        if 4 * site.unusual <= site.count or (by_chance > 0.01 and site.least_novelty < 0.99):
            return ""
        return (
            f"{site.unusual:,} of {site.count:,} images look unlike every source domain (novelty "
            f"above {UNUSUAL}, where one in twenty is usual). Check some predictions by hand."
        )

    def _chunks(self, images: Iterator[Input]) -> Iterator[Chunk]:
        """Each batch is decoded while the one before it is classified."""

        def attempt(image: Input) -> np.ndarray | str:
            try:
                return decode(image.content, self._network.settings.size)
            except UserError as error:
                return f"Cannot read {image.name}: {error}."

        keep_freed_memory()
        count, ready = min(256, self._network.batch_count()), list[Any]()
        with ThreadPoolExecutor(1) as decoder:
            while (some := list(islice(images, count))) or ready:
                readable = [at for at, (_, p) in enumerate(ready) if not isinstance(p, str)]
                pixels = [ready[at][1] for at in readable]
                with quietly():
                    coming = decoder.submit(list, map(attempt, some))
                    looks = self._look_at(pixels) if pixels else None
                    earlier, ready = ready, list(zip(some, coming.result(), strict=True))
                for message in (p for _, p in earlier if isinstance(p, str)):
                    warnings.warn(message, stacklevel=3)
                yield Chunk([image for image, _ in earlier], readable, pixels, looks)

    @torch.no_grad()
    def _look_at(self, pixels: list[np.ndarray]) -> Looks:
        stacked = torch.as_tensor(np.stack(pixels), device=self._network.device)
        images = stacked.permute(0, 3, 1, 2).contiguous().float().div_(255)
        return self._looks(self._network.backbone.extract(images), appearance(images))

    @torch.no_grad()
    def _looks(self, extracted: Tensor, appearances: Tensor) -> Looks:
        with repeatable(self._network.device):
            features = self._network.eval().features(extracted).cpu().clone()
        contents = torch.nn.functional.normalize(extracted.cpu(), dim=1)
        distances = self._novelty.distances(contents, appearances.cpu())
        novelty = self._novelty.rank(distances).numpy()
        probabilities = self._probabilities(features.numpy(), novelty)
        return Looks(features.numpy(), contents.numpy(), distances.numpy(), novelty, probabilities)

    def _probabilities(self, features: np.ndarray, novelty: np.ndarray) -> np.ndarray:
        found = self._network.probabilities(torch.as_tensor(features))
        return tempered(found, self._temperature(novelty)) if self.card["calibration"] else found

    def _temperature(self, novelty: Any) -> Any:
        """That of familiar sites, rising with an image's novelty to that of new ones."""
        if not (about := self.card["calibration"]):
            return 1.0
        familiar = about["familiar_temperature"]
        return familiar * (about["temperature"] / familiar) ** newness(novelty)

    def _add(self, site: Site, looks: Looks) -> Site:
        means, spread = self._classes
        return site.add(
            looks, (looks.contents - means[looks.probabilities.argmax(axis=1)]) / spread
        )

    @cached_property
    def _classes(self) -> tuple[np.ndarray, float]:
        """Each class's mean content, and the usual distance of a training image from its own."""
        contents = self._novelty.contents.numpy()
        labels = (
            self._examples.labels.numpy()[: len(contents)]
            if self._examples
            else np.zeros(len(contents), int)
        )
        means = np.tile(contents.mean(axis=0), (len(self.class_names), 1))
        for label in np.unique(labels):
            means[label] = contents[labels == label].mean(axis=0)
        return means, max(
            float(np.square(contents - means[labels]).sum(axis=1).mean() ** 0.5), 1e-6
        )


def columns(model: Model, abstain: float | None) -> list[str]:
    return model.columns + ["confidence", "accepted"] * (abstain is not None)


def needed(part: T | None, purpose: str) -> T:
    if part is None:
        raise UserError(
            f"This model is from an earlier dgutils, and lacks what {purpose} needs. It still "
            "predicts. For more, deploy again."
        )
    return part
