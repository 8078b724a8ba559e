"""What a data set holds, and what in it would mislead a comparison."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import combinations

import numpy as np
import pandas as pd

from dgutils.data import Domains
from dgutils.data.cache import forget_pages
from dgutils.data.entries import some

__all__ = ["Audit", "audit"]

NOTABLE_SHIFT = 0.15
FEW_IMAGES = 50  # of a class: a tenth of them is too few to validate on


@dataclass(frozen=True)
class Audit:
    name: str
    images: int
    counts: dict[str, dict[str, int]]  # by domain, then by class
    missing_classes: dict[str, list[str]]  # by domain
    # For each pair of domains, the share of images that would have to change class to match.
    label_shift: list[dict[str, str | float]]
    unreadable: dict[str, str]  # each file, and the cause
    # Sets of files with the same pixels.
    duplicates_across_domains: list[list[str]]
    duplicates_across_labels: list[list[str]]
    duplicates_within_a_class: list[list[str]]
    groups_across_domains: list[list[str]]  # for each such group, one file from each domain

    def table(self) -> pd.DataFrame:
        """Classes down, domains across."""
        return pd.DataFrame(self.counts).rename_axis("class")

    def concerns(self) -> list[str]:
        """A sentence or two for each thing that deserves a look."""
        found = []
        if self.unreadable:
            causes = some((f"{path} ({cause})" for path, cause in self.unreadable.items()), 1000)
            found.append(f"Unreadable files: {causes}. Mend them, or set skip_unreadable=true.")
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
            (self.duplicates_across_domains, "Images in several domains, which flatter a score"),
            (self.duplicates_across_labels, "Images under several labels"),
            (self.duplicates_within_a_class, "Repeated images, which can flatter validation"),
            (self.groups_across_domains, "Groups in several domains, which flatter a score"),
        ):
            if sets:
                examples = some((some(files, 3, " and ") for files in sets), 3, "; ")
                found.append(f"{what} ({len(sets):,}): {examples}.")
        return found


def audit(data: Domains) -> Audit:
    counts = np.zeros((len(data.domain_names), len(data.class_names)), int)
    np.add.at(counts, (data.domains, data.labels), 1)
    by_domain = {
        domain: dict(zip(data.class_names, row.tolist(), strict=True))
        for domain, row in zip(data.domain_names, counts, strict=True)
    }
    shares = dict(zip(data.domain_names, counts / counts.sum(axis=1, keepdims=True), strict=True))
    copies = _sets(_pixel_hashes(data))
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
        duplicates_across_domains=paths(rows for rows in copies if varies(data.domains, rows)),
        duplicates_across_labels=paths(rows for rows in copies if varies(data.labels, rows)),
        duplicates_within_a_class=paths(
            rows for rows in copies if not (varies(data.domains, rows) or varies(data.labels, rows))
        ),
        groups_across_domains=paths(
            {data.domains[row]: row for row in rows}.values()
            for rows in groups
            if varies(data.domains, rows)
        ),
    )


def _pixel_hashes(data: Domains) -> Iterable[bytes]:
    for start in range(0, len(data.images), 1000):
        for image in np.asarray(data.images[start : start + 1000]):
            yield hashlib.sha256(image.data).digest()
        forget_pages(data.images)


def _sets(keys: Iterable[object]) -> list[list[int]]:
    """The rows that share a key, where more than one does."""
    rows = defaultdict(list)
    for row, key in enumerate(keys):
        rows[key].append(row)
    return [found for found in rows.values() if len(found) > 1]
