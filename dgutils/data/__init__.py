"""Labelled images from several domains: by name, from a folder or from a manifest."""

import os
from contextlib import suppress
from dataclasses import dataclass, field
from difflib import get_close_matches
from functools import cached_property
from pathlib import Path

import numpy as np

from dgutils.data import cache, copies, digits, forms
from dgutils.data.entries import (
    MAX_CLASSES,
    ImageEntry,
    check_apart,
    check_count,
    number,
    some,
    spellings,
)
from dgutils.data.forms import FORMS, KNOWN
from dgutils.data.group_column import with_groups
from dgutils.data.masks import masks_among
from dgutils.data.misread import check_meaning
from dgutils.errors import UserError

__all__ = ["Domains", "domain_names", "load_domains", "resolve"]

MAX_SIZE = 1024
_OWN_SIZES = {"digits": digits.SIZE, "shortcut": digits.SIZE, "camelyon17": 96}
# A benchmark is known by the sizes of its domains, whatever its folder is called.
_BENCHMARKS = {
    "PACS": [1670, 2048, 2344, 3929],
    "VLCS": [1415, 2656, 3282, 3376],
    "Office-31": [498, 795, 2817],
    "Office-Home": [2427, 4357, 4365, 4439],
}


@dataclass(frozen=True, eq=False)
class Domains:
    """One row per image. `labels` and `domains` index `class_names` and `domain_names`."""

    name: str
    images: np.ndarray = field(repr=False)  # uint8, N × size × size × 3, read-only
    labels: np.ndarray = field(repr=False)
    domains: np.ndarray = field(repr=False)
    class_names: list[str]
    domain_names: list[str]
    paths: list[str] = field(repr=False)
    fingerprint: str  # of content, labels, domains and groups; not of size or location
    groups: np.ndarray | None = field(default=None, repr=False)  # patients, slides
    generated: list[str] = field(default_factory=list)  # domains that a program drew
    skipped: list[str] = field(default_factory=list, repr=False)  # unreadable files
    skip_causes: list[str] = field(default_factory=list, repr=False)  # one for each of them
    digests: list[str] = field(default_factory=list, repr=False)  # of each image's content
    source: str = field(default="", repr=False)  # a known name, or an absolute path
    manifests: list[str] = field(default_factory=list, repr=False)  # the files that list the images
    altered: dict[str, list[str]] = field(default_factory=dict, repr=False)  # how, and which files
    merged_names: list[list[str]] = field(default_factory=list, repr=False)  # spellings of one name
    group_column: str = field(default="", repr=False)  # the manifest's column that gave `groups`
    group_names: list[str] = field(default_factory=list, repr=False)  # which `groups` indexes

    @cached_property
    def signatures(self) -> np.ndarray:
        """For each image, a few bytes by which its near-copies can be recognised."""

        def write(folder: Path) -> None:
            parts = []
            for start in range(0, len(self.images), 1000):
                parts.append(copies.signatures(self.images[start : start + 1000]))
                cache.forget_pages(self.images)
            np.save(folder / "signatures.npy", np.concatenate(parts))

        place = cache.place("signatures", cache.digest([self.digests, self.images.shape]))
        return cache.kept(place, lambda folder: np.load(folder / "signatures.npy"), write)

    @property
    def is_benchmark(self) -> bool:
        """A benchmark keeps its papers' protocol, which takes no notice of near-copies."""
        return self.source in KNOWN or sorted(np.bincount(self.domains)) in _BENCHMARKS.values()

    @cached_property
    def near_copies(self) -> np.ndarray:
        """Pairs of rows, 2 × count, that show the same picture."""
        if self.is_benchmark:
            return np.zeros((2, 0), int)
        pairs = copies.near_pairs(self.signatures)
        # In drawn data, all of a class's images can be alike. Those are no copies of one picture.
        cells = self.domains * len(self.class_names) + self.labels
        sets = copies.joined(len(cells), pairs) * (cells.max() + 1) + cells
        _, which, sizes = np.unique(sets, return_inverse=True, return_counts=True)
        is_whole = sizes[which] >= 0.9 * np.bincount(cells)[cells]
        return pairs[:, :0] if is_whole.mean() > 1 / 3 else pairs

    @cached_property
    def units(self) -> np.ndarray:
        """A number for each image, which it shares with its group and with its near-copies.

        No unit is on both sides of a score, and intervals count units and not images.
        """
        return copies.joined(len(self.labels), self.near_copies, self.groups)

    @property
    def unit_name(self) -> str:
        """What the images of a unit have in common, for a message."""
        kinds = [self.group_column, "original picture" if self.near_copies.size else ""]
        return " or ".join(filter(None, kinds))


def load_domains(
    source: str | Path = "digits", size: int | None = None, *, skip_unreadable: bool = False
) -> Domains:
    """Read a named data set, a folder laid out as domain/class/image, or a manifest.

    The names are `digits`, `shortcut`, `pacs`, `office-home` and `camelyon17`. Images are squashed
    to `size` pixels square (by default 32 for the first two, 96 for camelyon17, otherwise 224),
    decoded once, and mapped from the cache. Unreadable files are refused unless `skip_unreadable`
    is set.
    """
    source = resolve(source)
    if size is None:
        size = _OWN_SIZES.get(source, 224)
    if type(size) is bool or not isinstance(size, int | np.integer) or not 0 < size <= MAX_SIZE:
        raise UserError(f"The image size must be a whole number up to {MAX_SIZE}, not {size!r}.")
    rows, manifests = _rows(source)
    rows, group_column = with_groups(rows)
    rows, digests = _once_each(rows, cache.content_digests([row.content for row in rows]))
    images, causes, changed = cache.decoded(rows, digests, int(size), skip_unreadable)
    altered: dict[str, list[str]] = {}
    for index, changes in changed.items():
        for note in changes.notes:
            altered.setdefault(note, []).append(rows[index].path)
        if changes.revised:  # so that no feature or run that saw the other pixels is reused
            digests[index] = cache.digest([digests[index], "revised"])
    skipped = [rows[index].path for index in causes]
    kept = [index for index in range(len(rows)) if index not in causes]
    rows, digests = [rows[index] for index in kept], [digests[index] for index in kept]
    (names, domains), (classes, labels) = _numbered(source, rows)
    group_names, groups = number(row.group for row in rows) if group_column else ([], None)
    name = Path(source).stem if Path(source).is_file() else Path(source).name
    return Domains(
        name="pacs" if name.lower() == "pacs" else name,
        images=images,
        labels=np.array(labels, np.int64),
        domains=np.array(domains, np.int64),
        class_names=classes,
        domain_names=names,
        paths=[row.path for row in rows],
        fingerprint=cache.digest([digests, classes, labels, names, domains, groups]),
        groups=None if groups is None else np.array(groups, np.int64),
        generated=list(forms.GENERATED.get(source, ())),
        skipped=skipped,
        skip_causes=list(causes.values()),
        digests=digests,
        source=source,
        manifests=list(map(str, manifests)),
        altered=altered,
        merged_names=spellings(r.domain for r in rows) + spellings(r.label for r in rows),
        group_column=group_column,
        group_names=group_names,
    )


def resolve(source: str | Path) -> str:
    """A known name or an absolute path. Write `./pacs` or `./digits` for a folder so named."""
    # Any other name yields to a folder, which is what programs older than the name mean by it.
    if isinstance(source, str) and source in ("digits", "pacs"):
        return source
    text = str(source)
    path = Path(os.path.expanduser(text))  # noqa: PTH111 (pathlib raises on an unknown user)
    if text and os.path.exists(path):  # noqa: PTH110 (and on a name that is too long)
        # A link keeps its own name and folder, which a manifest's paths are relative to.
        return str(path.resolve() if path.name in ("", "..") else path.parent.resolve() / path.name)
    if (known := text.strip().lower()) in KNOWN:
        return known if known == text else resolve(known)  # so that resolving twice changes nothing
    choices = {name: name for name in KNOWN}
    with suppress(OSError, ValueError):
        choices |= {other.name.lower(): str(other) for other in path.parent.iterdir()}
    nearest = get_close_matches(path.name.lower(), choices, n=1)
    hint = f" Did you mean '{choices[nearest[0]]}'?" if nearest else ""
    raise UserError(
        f"Cannot find the data '{text}'.{hint} Give {', '.join(KNOWN)}, a folder or a manifest."
    )


def domain_names(source: str | Path) -> list[str]:
    """The domains, found without decoding or downloading anything."""
    source = resolve(source)
    if source in KNOWN:
        return list(KNOWN[source])
    return number(row.domain for row in _rows(source, unpack=False)[0])[0]


def _rows(source: str, unpack: bool = True) -> forms.Listed:
    """Ordered by domain, class and path, so that every form of a data set gives the same arrays."""
    try:
        rows, manifests = forms.read(source, unpack)
    except OSError as error:
        raise UserError(
            f"Cannot read {error.filename or source}: {error.strerror or error}."
        ) from error
    check_count(len(rows), Path(source))
    check_apart(rows)
    (_, domains), (_, labels) = _numbered(source, rows)
    check_meaning(rows)
    if manifests and (masks := masks_among({Path(row.path) for row in rows})):
        raise UserError(
            f"{manifests[0].name} lists {len(masks):,} segmentation masks as images, such as "
            f"{some(sorted(mask.name for mask in masks), 3)}. Remove their rows."
        )
    order = sorted(range(len(rows)), key=lambda i: (domains[i], labels[i], rows[i].path))
    # A row that is listed twice counts once.
    once = {(domains[i], labels[i], rows[i].group, rows[i].path, rows[i].content): i for i in order}
    return [rows[i] for i in once.values()], manifests


def _numbered(source: str, rows: list[ImageEntry]) -> list[tuple[list[str], list[int]]]:
    """The names and indices of the domains, then of the classes. There must be two of each."""
    if not rows:
        raise UserError(f"Found no images in {source}. {FORMS}")
    found = [number(row.domain for row in rows), number(row.label for row in rows)]
    domains, classes = (names for names, _ in found)
    if len(domains) < 2 or not 2 <= len(classes) <= MAX_CLASSES:
        raise UserError(
            f"{source} needs at least two domains, and from two to {MAX_CLASSES:,} classes. "
            f"Domains found: {some(domains)}. Classes found: {some(classes)}."
        )
    return found


def _once_each(rows: list[ImageEntry], digests: list[str]) -> tuple[list[ImageEntry], list[str]]:
    """Drop copies that another split folder holds. Other duplicates are the user's to judge."""
    splits: dict[tuple[str, str, str], str] = {}
    kept = [
        (row, digest)
        for row, digest in zip(rows, digests, strict=True)
        if splits.setdefault((row.domain, row.label, digest or row.path), row.split) == row.split
    ]
    return [row for row, _ in kept], [digest for _, digest in kept]
