"""Every file and folder under a source's root that the data set does not use, and why."""

import os
from contextlib import suppress
from pathlib import Path

from dgutils.data import Domains, manifests, parquet
from dgutils.data.folders import is_clutter
from dgutils.data.forms import ARCHIVES, KNOWN
from dgutils.data.images import SUFFIXES, is_image
from dgutils.data.masks import masks_among

__all__: list[str] = []

PAPERWORK = {"", ".txt", ".md", ".json", ".xml", ".csv", ".tsv", ".yaml", ".yml", ".db", ".ini"}
# These may be data that the user meant to be used.
DOUBTFUL = (
    BROKEN := "links that lead nowhere",
    OTHER_FORMAT := "files among the images, in a format that is not read",
    NO_IMAGE := "folders in which no image is used",
    UNLISTED := "images that the manifest does not list",
    OUTSIDE := "images outside any domain's folder",
    ARCHIVE := "archives, which are not unpacked",
    MANIFEST := "manifests, which are read only if you give their path",
)


def root_of(data: Domains) -> Path | None:
    if not data.source or data.source in KNOWN:
        return None
    return Path(data.source) if Path(data.source).is_dir() else Path(data.source).parent


def ignored(data: Domains) -> dict[str, str]:
    """A folder in which nothing is used stands for all that it holds, and ends in a slash."""
    if not (root := root_of(data)):
        return {}
    images = {Path(os.path.normpath(path)) for path in (*data.paths, *data.skipped)}
    used = images | set(map(Path, data.manifests))
    holders = {path.parent for path in images if path.is_absolute()}
    folders = {path.parent for path in used if path.is_absolute()}
    folders |= {above for each in folders for above in each.parents if above.is_relative_to(root)}
    found = {}
    for folder in sorted(folders):
        with suppress(OSError):  # a manifest may name a folder that is not there
            unused = sorted((inside := set(folder.iterdir())) - used - folders)
            masks = masks_among(p for p in inside if SUFFIXES.search(p.name)) if unused else set()
            for path in unused:
                reason = _reason(path, root, folder in holders, bool(data.manifests))
                reason = "segmentation masks" if path in masks else reason
                found[f"{path}{os.sep * os.path.isdir(path)}"] = reason  # noqa: PTH112
    return found


def _reason(path: Path, root: Path, among_images: bool, listed: bool) -> str:
    if is_clutter(path.name):
        return "hidden and system files"
    if not os.path.exists(path):  # noqa: PTH110 (pathlib raises where it may not look)
        return BROKEN
    if path.is_dir():
        return "folders that the manifest does not name" if listed else _unused_folder(path)
    with suppress(OSError):
        if is_image(path):
            copy = "copies of an image in another split folder"
            return UNLISTED if listed else OUTSIDE if path.parent == root else copy
    if not listed and path.parent == root and _lists_images(path):
        return MANIFEST
    if not listed and path.suffix.lower() in ARCHIVES and not among_images:
        return ARCHIVE
    stray = among_images and not listed and path.suffix.lower() not in PAPERWORK
    return OTHER_FORMAT if stray else "files that are not images"


def _unused_folder(folder: Path) -> str:
    if folder.resolve() in (above.resolve() for above in folder.parents):
        return "links to a folder above them"
    if all(is_clutter(path.name) for path in folder.iterdir()):
        return "empty folders"
    # In VLCS, `full` repeats these whole.
    is_repeated = folder.name in ("train", "crossval") and (folder.parent / "full").is_dir()
    return "split folders that `full` repeats" if is_repeated else NO_IMAGE


def _lists_images(file: Path) -> bool:
    is_table = file.suffix.lower() in manifests.TABLES
    return parquet.is_parquet(file) or (is_table and manifests.is_manifest(file))
