"""Names of domains and classes that may have been mistyped."""

import re
from collections.abc import Iterator, Sequence
from difflib import get_close_matches

import numpy as np

from dgutils.data import Domains
from dgutils.data.entries import fold, some

__all__: list[str] = []


def doubtful_names(data: Domains, counts: np.ndarray) -> list[str]:
    """A sentence for each. `counts` has a row for each domain, and a column for each class."""
    found = []
    if data.merged_names:
        names = some((some(map(repr, each), 5, " and ") for each in data.merged_names), 10, "; ")
        found.append(f"These spellings count as one name: {names}. Rename any that should not.")
    pairs = [
        *_look_alikes(data.domain_names, counts.min(axis=1) == 0),
        *_look_alikes(data.class_names, counts.min(axis=0) == 0),
    ]
    if pairs:
        found.append(f"These look alike, and count as different names: {some(pairs, 10, '; ')}.")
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
