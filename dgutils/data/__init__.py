"""Labelled images from several domains: by name, from a folder or from a manifest."""

from dataclasses import dataclass, field
from pathlib import Path

import numpy as np

from dgutils.data import cache, digits
from dgutils.data.folders import read_folder
from dgutils.data.rows import Row, number
from dgutils.errors import unknown

__all__ = ["Domains", "domain_names", "load_domains", "resolve"]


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


def resolve(source: str | Path) -> str:
    if source == "digits":
        return "digits"
    if not Path(source).expanduser().exists():
        raise unknown("data set", source, ["digits"])
    return str(Path(source).expanduser().resolve())


def domain_names(source: str | Path) -> list[str]:
    source = resolve(source)
    return (
        list(digits.DOMAINS) if source == "digits" else number(r.domain for r in _rows(source))[0]
    )


def _rows(source: str) -> list[Row]:
    return sorted(digits.read_digits() if source == "digits" else read_folder(Path(source)))


def load_domains(
    source: str | Path = "digits", size: int | None = None, *, skip_unreadable: bool = False
) -> Domains:
    source = resolve(source)
    rows = _rows(source)
    digests = cache.content_digests(rows)
    images, _ = cache.decoded(rows, digests, size or (32 if source == "digits" else 224), False)
    classes, labels = number(row.label for row in rows)
    names, domains = number(row.domain for row in rows)
    name = Path(source).name
    return Domains(
        name="pacs" if name.lower() == "pacs" else name,
        images=images,
        labels=np.array(labels, np.int64),
        domains=np.array(domains, np.int64),
        class_names=classes,
        domain_names=names,
        paths=[row.path for row in rows],
        fingerprint=cache.digest([digests, classes, labels, names, domains, None]),
        generated=list(digits.GENERATED) if source == "digits" else [],
    )
