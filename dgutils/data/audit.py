"""What a data set holds, and what in it would mislead a comparison."""

import os
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from itertools import combinations
from pathlib import Path

import numpy as np
import pandas as pd

from dgutils.data import Domains, copies, inventory
from dgutils.data.cache import forget_pages
from dgutils.data.doubtful_names import doubtful_names
from dgutils.data.entries import some

__all__ = ["Audit", "audit"]

NOTABLE_SHIFT = 0.15
FEW_IMAGES = 50  # of a class: a tenth of them is too few to validate on
LEAST_CONTRAST = 16  # grey levels


@dataclass(frozen=True)
class Audit:
    name: str
    images: int
    counts: dict[str, dict[str, int]]  # by domain, then by class
    missing_classes: dict[str, list[str]]  # by domain
    # For each pair of domains, the share of images that would have to change class to match.
    label_shift: list[dict[str, str | float]]
    unreadable: dict[str, str]  # each file, and the cause
    # Sets of files that show the same picture.
    duplicates_across_domains: list[list[str]]
    duplicates_across_labels: list[list[str]]
    duplicates_within_a_class: list[list[str]]
    groups_across_domains: list[list[str]]  # for each such group, one file from each domain
    root: str = ""  # which the sentences leave out of their paths
    ignored: dict[str, str] = field(default_factory=dict)  # each file or folder, and its kind
    altered: dict[str, list[str]] = field(default_factory=dict)  # what reading did, and to which
    blank: list[str] = field(default_factory=list)
    doubtful_names: list[str] = field(default_factory=list)  # as sentences
    group_column: str = ""  # the manifest's column that says which images belong together

    def table(self) -> pd.DataFrame:
        """Classes down, domains across."""
        return pd.DataFrame(self.counts).rename_axis("class")

    def accounts(self) -> list[str]:
        """What became of everything under the root: the totals, then each kind that is ignored."""
        totals = f"Used: {self.images:,} images. Unreadable: {len(self.unreadable):,}."
        kinds = [self._line(kind, paths) for kind, paths in _by_value(self.ignored).items()]
        if self.group_column:
            kinds.append(f"Images with the same {self.group_column} are kept together.")
        return [f"{totals} Ignored files and folders: {len(self.ignored):,}.", *kinds]

    def concerns(self) -> list[str]:
        """A sentence or two for each thing that deserves a look."""
        found = list(self.doubtful_names)
        for cause, paths in _by_value(self.unreadable).items():
            found.append(self._line(f"Unreadable: {cause}", paths, 1000))
        if self.unreadable:
            found.append("Unreadable files stop a run, unless you set skip_unreadable=true.")
        for kind, paths in _by_value(self.ignored).items():
            found += [self._line(f"Ignored {kind}", paths)] * (kind in inventory.DOUBTFUL)
        found += [self._line(f"In reading, {note}", paths) for note, paths in self.altered.items()]
        if self.blank:
            found.append(self._line("Images that are blank, or nearly", self.blank))
        for domain, classes in self.missing_classes.items():
            found.append(f"{domain} has no images of: {some(classes)}.")
        totals = self.table().sum(axis=1)
        if len(rare := totals.index[totals < FEW_IMAGES]):
            found.append(
                f"Under {FEW_IMAGES} images in all, so scores will be noisy: {some(rare)}."
            )
        worst = max(self.label_shift, key=lambda pair: float(pair["shift"]))
        if float(worst["shift"]) >= NOTABLE_SHIFT:
            found.append(
                f"Label shift: the class shares of {worst['first']} and {worst['second']} differ "
                f"by {worst['shift']:.0%}. DASCL and GNNDM assume none, so read balanced accuracy."
            )
        for sets, what in (
            (self.duplicates_across_domains, "Copies in several domains"),
            (self.duplicates_across_labels, "Copies under several labels"),
            (self.duplicates_within_a_class, "Copies within a class"),
            (self.groups_across_domains, "Groups in several domains"),
        ):
            if sets:
                examples = (some(map(self._short, files), 3, " and ") for files in sets)
                found.append(f"{what} ({len(sets):,}): {some(examples, 3, '; ')}.")
        return found

    def _line(self, what: str, paths: list[str], limit: int = 3) -> str:
        listed = some(map(self._short, paths), limit)
        return f"{what[0].upper()}{what[1:]} ({len(paths):,}): {listed}."

    def _short(self, path: str) -> str:
        """Sentences go onto pages that are shared, so they tell nothing of this machine."""
        path = path.removeprefix(f"{self.root}{os.sep}") if self.root else path
        return str(Path("…", *Path(path).parts[-3:])) if Path(path).is_absolute() else path


def audit(data: Domains) -> Audit:
    counts = np.zeros((len(data.domain_names), len(data.class_names)), int)
    np.add.at(counts, (data.domains, data.labels), 1)
    by_domain = {
        domain: dict(zip(data.class_names, row.tolist(), strict=True))
        for domain, row in zip(data.domain_names, counts, strict=True)
    }
    shares = dict(zip(data.domain_names, counts / counts.sum(axis=1, keepdims=True), strict=True))
    is_blank = np.array(list(_contrasts(data))) < LEAST_CONTRAST
    # A benchmark's near-copies form no units, so only its identical files are listed.
    pictures = copies.joined(len(data.labels), data.near_copies).tolist()
    alike = _sets(data.digests if data.is_benchmark else pictures)
    groups = [] if data.groups is None else _sets(data.groups.tolist())

    def varies(column: np.ndarray, rows: list[int]) -> bool:
        return len(set(column[rows])) > 1

    def paths(sets: Iterable[Iterable[int]]) -> list[list[str]]:
        return [[data.paths[row] for row in rows] for rows in sets]

    return Audit(
        name=data.name,
        images=len(data.labels),
        counts=by_domain,
        missing_classes={
            domain: missing
            for domain, row in by_domain.items()
            if (missing := [name for name, count in row.items() if not count])
        },
        label_shift=[
            {"first": a, "second": b, "shift": float(np.abs(shares[a] - shares[b]).sum() / 2)}
            for a, b in combinations(shares, 2)
        ],
        unreadable=dict(zip(data.skipped, data.skip_causes, strict=True)),
        duplicates_across_domains=paths(rows for rows in alike if varies(data.domains, rows)),
        duplicates_across_labels=paths(rows for rows in alike if varies(data.labels, rows)),
        duplicates_within_a_class=paths(
            rows for rows in alike if not (varies(data.domains, rows) or varies(data.labels, rows))
        ),
        groups_across_domains=paths(
            {data.domains[row]: row for row in rows}.values()
            for rows in groups
            if varies(data.domains, rows)
        ),
        root=str(inventory.root_of(data) or ""),
        ignored=inventory.ignored(data),
        altered=data.altered,
        blank=[data.paths[row] for row in np.flatnonzero(is_blank)],
        doubtful_names=doubtful_names(data, counts),
        group_column=data.group_column,
    )


def _contrasts(data: Domains) -> Iterable[int]:
    """The range of each image's brightness."""
    for start in range(0, len(data.images), 1000):
        for image in np.asarray(data.images[start : start + 1000]):
            yield max(np.ptp(image[..., band]) for band in range(3))
        forget_pages(data.images)


def _by_value(reasons: dict[str, str]) -> dict[str, list[str]]:
    found = defaultdict(list)
    for path, reason in reasons.items():
        found[reason].append(path)
    return found


def _sets(keys: Iterable[object]) -> list[list[int]]:
    """The rows that share a key, where more than one does."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return [found for found in rows.values() if len(found) > 1]
