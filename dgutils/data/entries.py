"""What every reader returns: one row per image, and the rules for names."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import NamedTuple

from dgutils.errors import UserError

__all__: list[str] = []

MAX_ROWS = 1_000_000
MAX_CLASSES = 10_000
# Left by exports and by pasting. The joiners that some scripts spell with are not among them.
INVISIBLE = re.compile(r"\x1b\[[\d;]*m|[\0\xad\u200b\u200e\u200f\u202a-\u202e\u2060\ufeff]")


class ImageEntry(NamedTuple):
    domain: str
    label: str
    path: str  # as shown to the user
    content: Path | bytes
    group: str = ""
    split: str = ""  # the train, test or full folder that it lay in
    origin: str = ""  # the manifest's line
    others: Mapping[str, str] = {}  # its cells in the manifest's other columns


def check_count(count: int, source: Path) -> None:
    if count > MAX_ROWS:
        raise UserError(f"{source} holds more than {MAX_ROWS:,} images, which is the limit.")


def fold(name: str) -> str:
    """What is left of a name without its case, padding, full stop and way of writing letters."""
    return _plain(name).casefold()


def _plain(name: str) -> str:
    name = _tidy(unicodedata.normalize("NFKC", name))
    return name.rstrip(". ") or name


def _tidy(name: str) -> str:
    return unicodedata.normalize("NFC", " ".join(INVISIBLE.sub("", name).split()))


def number(values: Iterable[str]) -> tuple[list[str], list[int]]:
    """The distinct names in order, and each value's index among them."""
    values = list(values)
    # Of several spellings the last in this order is shown: `dog`, not `Dog` or `dog.`.
    ordered = sorted(set(values), key=lambda name: (_tidy(name) == _plain(name), _tidy(name)))
    folded = {value: fold(value) for value in ordered}
    shown = {key: _tidy(value) for value, key in folded.items()}
    keys = sorted(shown, key=lambda key: (key.zfill(40) if key.isdecimal() else key, key))
    index = {key: position for position, key in enumerate(keys)}
    return [shown[key] for key in keys], [index[folded[value]] for value in values]


def spellings(values: Iterable[str]) -> list[list[str]]:
    """The sets of visibly different names that count as one."""
    found = defaultdict(set)
    for value in set(values):
        found[fold(value)].add(_tidy(value))
    return sorted(sorted(names) for names in found.values() if len(names) > 1)


def check_apart(rows: Sequence[ImageEntry]) -> None:
    """Folders that stand side by side, such as `A` and `a`, may be meant as two names."""
    for kind, names in (
        ("classes", [r.label for r in rows]),
        ("domains", [r.domain for r in rows]),
    ):
        doubtful = {name for each in spellings(names) for name in each}
        beside = defaultdict(set)
        for row, name in zip(rows, names, strict=True) if doubtful else ():
            if _tidy(name) in doubtful and name in (parts := Path(row.path).parts[:-1]):
                beside[parts[: len(parts) - 1 - parts[::-1].index(name)]].add(name)
        for parent, own in beside.items():
            for first, second, *_ in spellings(own):
                raise UserError(
                    f"{Path(*parent)} holds both '{first}' and '{second}', which count as one "
                    f"name. If they are different {kind}, rename one. If not, merge the folders."
                )


def some(items: Iterable[str], limit: int = 20, separator: str = ", ") -> str:
    """A list for a message, cut short when it is long."""
    items = list(items)
    more = f"{'and ' * ('and' not in separator)}{len(items) - limit:,} more"
    return separator.join(items[:limit] + [more] * (len(items) > limit))
