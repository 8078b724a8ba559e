"""Folders laid out as root/domain/class/image, and the extra levels that archives add."""

import errno
import os
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path

from dgutils.data.entries import MAX_ROWS, ImageEntry, check_count, fold, some
from dgutils.data.images import is_image
from dgutils.data.masks import masks_among
from dgutils.errors import UserError

__all__: list[str] = []

Levels = tuple[str, ...]
MAX_DEPTH, MAX_ROUTES = 32, 100
CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
SPLITS = {"train", "training", "crossval", "val", "valid", "validation", "test", "testing", "full"}
FILLERS = SPLITS | {"images", "imgs"}
SPLIT_WORDS = SPLITS - {"full"} | {"dev", "eval", "holdout"}
UNLABELLED = {"unlabelled", "unlabeled"}


def is_clutter(name: str) -> bool:
    return name.startswith(".") or name.casefold() in CLUTTER


def is_split_like(name: str) -> bool:
    """Such as `train`, `val2017`, `seg_test` and `Training Set`."""
    return bool(SPLIT_WORDS & set(re.findall("[a-z]+", fold(name).replace("set", " "))))


def walk(root: Path) -> Iterator[Path]:
    """Every file below `root`, in order, through links, without hidden files and clutter."""
    routes: Counter[Path] = Counter()

    def below(folder: Path, above: tuple[Path, ...]) -> Iterator[Path]:
        if (real := folder.resolve()) in above:
            return
        routes[real] += 1  # a few links to links can make millions
        if routes[real] > MAX_ROUTES:
            raise UserError(f"Links lead to {real} in over {MAX_ROUTES} ways, which is the limit.")
        if len(above) > MAX_DEPTH:
            raise UserError(f"{folder} lies over {MAX_DEPTH} folders deep, which is the limit.")
        for entry in sorted(os.scandir(folder), key=lambda entry: entry.name):
            if not is_clutter(entry.name):
                path = folder / entry.name
                yield from below(path, (*above, real)) if _is_folder(entry) else [path]

    return below(root, ())


def _is_folder(entry: os.DirEntry[str]) -> bool:
    try:
        return entry.is_dir()
    except OSError as error:
        if error.errno != errno.ELOOP:
            return False
        raise UserError(
            f"{entry.path} leads through more links than the system follows (40 on Linux)."
        ) from None


def essential(folders: Iterable[Levels]) -> dict[Levels, Levels]:
    """Each folder's levels, less those that name neither a domain nor a class."""
    found = {}
    for folder in set(folders):
        levels = list(folder)
        # From the second level on, so that a domain or a class may itself be called `test`.
        for index in [*range(1, len(folder) - 1), 0, -1]:
            if len(levels) > 2 and fold(folder[index]) in FILLERS:
                levels.remove(folder[index])
        if len(levels) > 2 and fold(levels[0]) == fold(levels[1]):  # unzipped into its own name
            del levels[0]
        found[folder] = tuple(levels)
    for index in (0, 0, 0, 1):  # a level that has one name everywhere
        rest = found.values()
        if all(len(levels) > 2 for levels in rest) and len({r[index] for r in rest}) == 1:
            found = {key: levels[:index] + levels[index + 1 :] for key, levels in found.items()}
    return found


def read_folder(root: Path, below: Iterable[Path]) -> list[ImageEntry]:
    """Masks are not data, and nor are images in the root itself, such as a README's figure."""
    files: dict[Levels, list[Path]] = {}
    depth = len(root.parts)
    images = list(islice(filter(is_image, below), MAX_ROWS + 1))
    check_count(len(images), root)
    masks = masks_among(images)
    for file in images:
        if (folder := file.parts[depth:-1]) and file not in masks:
            files.setdefault(folder, []).append(file)
    layout = essential(files)
    if bare := _unlabelled_splits(layout):
        raise UserError(
            f"{some('/'.join(folder) for folder in bare)} in {root}: these images have no class, "
            "unlike those of the split beside them. Sort them into class folders, or move them "
            "out; dgutils predict can label them later."
        )
    if odd := [folder for folder in files if len(layout[folder]) != 2]:
        fault = "has no domain or no class" if len(odd[0]) < 2 else "lies too deep"
        raise UserError(
            f"{files[odd[0]][0]} {fault}. Images belong in domain/class/ below {root}, but some "
            f"are in: {some('/'.join(folder) for folder in odd)}. Move them, or list them in a "
            "manifest with the columns path, label and domain."
        )
    rows = []
    for folder, images in files.items():
        domain, label = layout[folder]
        split = next((fold(x) for x in folder if fold(x) in SPLITS and x not in layout[folder]), "")
        rows += [ImageEntry(domain, label, str(file), file, split=split) for file in images]
    # In VLCS, `full` repeats `train` and `crossval`.
    full = {_place(row) for row in rows if row.split == "full"}
    return [r for r in rows if r.split not in ("train", "crossval") or _place(r) not in full]


def _unlabelled_splits(layout: dict[Levels, Levels]) -> list[Levels]:
    """Folders that lack a level, beside a split that has it. Their names would pass for labels."""
    beside = {
        folder[:index]
        for folder, levels in layout.items()
        for index, name in enumerate(folder[:-1])
        if fold(name) in SPLITS and name not in levels and fold(levels[-1]) not in FILLERS
    }
    return sorted(
        folder
        for folder, levels in layout.items()
        for index, name in enumerate(folder)
        if folder[:index] in beside
        and (is_split_like(name) or fold(name) in UNLABELLED)
        and (levels.count(name) == folder.count(name) or fold(levels[-1]) in FILLERS - SPLITS)
    )


def _place(row: ImageEntry) -> Levels:
    return row.domain, row.label, Path(row.path).name
