"""What every reader returns: one row per image, and the rules for names."""

import unicodedata
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

__all__: list[str] = []

MAX_ROWS = 2_000_000
MAX_CLASSES = 10_000


class Row(NamedTuple):
    domain: str
    label: str
    path: str  # as shown to the user
    content: Path | bytes
    group: str = ""


def fold(name: str) -> str:
    """What is left of a name without its case, padding and way of writing accents."""
    return unicodedata.normalize("NFC", name.strip().casefold())


def number(values: Iterable[str]) -> tuple[list[str], list[int]]:
    """The distinct names in order, and each value's index among them."""
    values = list(values)
    # Of several spellings the last in order is shown: `dog` before `Dog`.
    spellings = {fold(v): unicodedata.normalize("NFC", v.strip()) for v in sorted(set(values))}
    keys = sorted(spellings, key=lambda key: (key.zfill(40) if key.isdecimal() else key, key))
    index = {key: position for position, key in enumerate(keys)}
    return [spellings[key] for key in keys], [index[fold(value)] for value in values]


def some(items: Iterable[str], limit: int = 20, separator: str = ", ") -> str:
    """A list for a message, cut short when it is long."""
    items = list(items)
    more = [f"and {len(items) - limit:,} more"] if len(items) > limit else []
    return separator.join(items[:limit] + more)
