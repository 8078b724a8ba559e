"""Segmentation masks that lie among the images, and would be trained on as if they were some."""

import re
from collections import defaultdict
from collections.abc import Iterable
from contextlib import suppress
from functools import lru_cache
from pathlib import Path

from PIL import Image

MASK = r"(masks?|seg|segmentations?|gt|ground[ _-]?truth|labels?|lesion|annotations?)"
IMAGE = r"(images?|img|orig|original|raw|rgb)"
MARKED = re.compile(rf"^{MASK}[ ._-]|(?:[ ._-]|(?<=\d)|(?-i:(?=M))){MASK}([ _-]?\d)?$", re.I)
PLAIN = re.compile(rf"^{IMAGE}[ ._-]|[ ._-]{IMAGE}$", re.I)
IN_A_FOLDER = re.compile(rf"(^|[ ._-]){MASK}($|[ ._-])", re.I)
MOST_COLOURS = 32


def masks_among(files: Iterable[Path]) -> set[Path]:
    """Each has few colours, and is named after an image beside it or in a plainer folder."""
    namesakes, found = defaultdict(list), set()
    for file in files:
        namesakes[PLAIN.sub("", MARKED.sub("", file.stem))].append(file)
    for alike in (alike for alike in namesakes.values() if len(alike) > 1):
        plain = defaultdict(list)
        for file in (file for file in alike if not MARKED.search(file.stem)):
            plain[file.parent].append(file)
        fewest = min(map(_marks, plain), default=0)  # the data's own folder may have such a name
        unmarked = [each[0] for folder, each in plain.items() if _marks(folder) == fewest]
        for file in alike:
            beside = [other for other in plain.get(file.parent, ()) if other != file]
            originals = beside or (unmarked if _marks(file.parent) > fewest else [])
            is_named = bool(beside and MARKED.search(file.stem))
            if originals and _is_flat(file) and (is_named or not all(map(_is_flat, originals))):
                found.add(file)
    return found


@lru_cache(maxsize=4096)
def _marks(folder: Path) -> int:
    return sum(bool(IN_A_FOLDER.search(part)) for part in folder.parts)


def _is_flat(file: Path) -> bool:
    with suppress(Exception), Image.open(file) as image:  # decoding will name any fault
        if image.format != "JPEG":
            return image.getcolors(MOST_COLOURS) is not None
        image.draft("L", (256, 256))
        counts = image.convert("L").histogram()  # JPEG smears black and white a little
        return sum(counts[16:240]) < 0.05 * sum(counts)
    return False
