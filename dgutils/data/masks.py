"""Segmentation masks that lie among the images, and would be trained on as if they were some."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from PIL import Image

WORD = r"(masks?|seg|segmentations?|gt|ground[ _-]?truth|labels?|annotations?)"
IN_A_NAME = re.compile(rf"^{WORD}[ ._-]|[ ._-]{WORD}([ _-]?\d)?$", re.IGNORECASE)
IN_A_FOLDER = re.compile(rf"(^|[ ._-]){WORD}($|[ ._-])", re.IGNORECASE)
MOST_COLOURS = 32


def masks_among(files: Iterable[Path]) -> set[Path]:
    """Each one is named after another image, and is marked as a mask or looks like one."""
    namesakes, found = defaultdict(list), set()
    for file in files:
        namesakes[IN_A_NAME.sub("", file.stem)].append(file)
    for stem, alike in namesakes.items():
        if len(alike) == 1:
            continue
        plain = defaultdict(list)
        for file in (file for file in alike if file.stem == stem):
            plain[file.parent].append(file)
        fewest = min(map(_marks, plain), default=0)  # the data's own folder may have such a name
        unmarked = [each[0] for folder, each in plain.items() if _marks(folder) == fewest]
        for file in alike:
            beside = [other for other in plain.get(file.parent, ()) if other != file]
            originals = beside or (unmarked if _marks(file.parent) > fewest else [])
            if (beside and file.stem != stem) or (
                originals and _is_flat(file) and not all(map(_is_flat, originals))
            ):
                found.add(file)
    return found


@lru_cache(maxsize=4096)
def _marks(folder: Path) -> int:
    return sum(bool(IN_A_FOLDER.search(part)) for part in folder.parts)


def _is_flat(file: Path) -> bool:
    with suppress(Exception), Image.open(file) as image:  # decoding will name any fault
        return image.format != "JPEG" and image.getcolors(MOST_COLOURS) is not None
    return False
