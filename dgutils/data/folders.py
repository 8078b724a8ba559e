"""Folders laid out as root/domain/class/image, and the extra levels that archives add."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from dgutils.data.entries import ImageEntry, check_count, fold, some
from dgutils.data.images import is_image
from dgutils.errors import UserError

__all__: list[str] = []

Levels = tuple[str, ...]
CLUTTER = {"__macosx", "__pycache__", "@eadir", "$recycle.bin", "lost+found"}
SPLITS = {"train", "training", "crossval", "val", "valid", "validation", "test", "testing", "full"}
FILLERS = SPLITS | {"images", "imgs"}


def walk(folder: Path, above: tuple[Path, ...] = ()) -> Iterator[Path]:
    """Every file below `folder`, in order, through links, without hidden files and clutter."""
    real = folder.resolve()
    if real not in above:
        for path in sorted(folder.iterdir(), key=lambda path: path.name):
            if not path.name.startswith(".") and path.name.casefold() not in CLUTTER:
                yield from walk(path, (*above, real)) if path.is_dir() else [path]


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


def read_folder(root: Path) -> list[ImageEntry]:
    """Images that lie in the root itself, such as a README's figure, are not data."""
    files: dict[Levels, list[Path]] = {}
    depth = len(root.parts)
    for count, file in enumerate(filter(is_image, walk(root)), 1):
        check_count(count, root)
        if folder := file.parts[depth:-1]:
            files.setdefault(folder, []).append(file)
    layout = essential(files)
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


def _place(row: ImageEntry) -> Levels:
    return row.domain, row.label, Path(row.path).name
