"""Names of domains, classes and columns that suggest that the data is not read as it was meant."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches
from pathlib import Path

import numpy as np

from dgutils.data import Domains, manifests, parquet
from dgutils.data.entries import fold, some
from dgutils.data.folders import FILLERS, UNLABELLED, is_split_like

__all__: list[str] = []

NEVER_A_CLASS = (FILLERS | UNLABELLED) - {"train", "training", "valid", "full"}
GROUPING = re.compile(
    r"(patient|subject|participant|person|case|slide|wsi|study|lesion|video|group)s?"
    r"(id|uid|no|nr|num|number|name|code)?|pid|mrn"
)


def doubtful_names(data: Domains, counts: np.ndarray) -> list[str]:
    """A sentence for each. `counts` has a row for each domain, and a column for each class."""
    found = []
    if len(splits := list(filter(is_split_like, data.domain_names))) > 1:
        found.append(
            f"The domains {some(splits)} look like splits of one data set. If they are, leaving "
            "one out tests no shift. A domain is a place or a device that images come from."
        )
    splits = list(filter(is_split_like, data.class_names))
    if len(splits) > 1 or (splits := [c for c in data.class_names if fold(c) in NEVER_A_CLASS]):
        found.append(f"These are read as classes, but look like split folders: {some(splits)}.")
    if data.merged_names:
        names = some((some(map(repr, each), 5, " and ") for each in data.merged_names), 10, "; ")
        found.append(f"These spellings count as one name: {names}. Rename any that should not.")
    pairs = [
        *_look_alikes(data.domain_names, counts.min(axis=1) == 0),
        *_look_alikes(data.class_names, counts.min(axis=0) == 0),
    ]
    if pairs:
        found.append(f"These look alike, and count as different names: {some(pairs, 10, '; ')}.")
    if data.groups is None and data.manifests:
        file = Path(data.manifests[0])
        header = (parquet if parquet.is_parquet(file) else manifests).column_names(file)
        found += [
            f"The column '{name}' is ignored. If images that share it belong together, rename it "
            "to 'group', or they will fall on both sides of the validation split."
            for name in header
            if GROUPING.fullmatch(_letters(name)) and fold(name) != "group"
        ]
    return found


def _look_alikes(names: Sequence[str], incomplete: np.ndarray) -> Iterator[str]:
    """A mistyped name leaves a gap in the table of counts. Different numbers are no mistake."""
    pairs = set()
    for name in np.array(names)[incomplete][:100].tolist():
        numbers = _numbers(name)
        others = {_letters(n): n for n in names if n != name and _numbers(n) == numbers}
        for match in get_close_matches(_letters(name), others, n=1, cutoff=0.8):
            pairs.add(tuple(sorted([name, others[match]])))
    return (f"'{first}' and '{second}'" for first, second in sorted(pairs))


def _numbers(name: str) -> list[float]:
    return list(map(float, re.findall(r"(?:^-)?\d+(?:\.\d+)?", name)))


def _letters(name: str) -> str:
    return re.sub(r"[\W\d_]", "", fold(name))
