"""What a model is given to look at: files, folder trees, manifests and images in memory."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import chain, starmap
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from dgutils.data import manifests, parquet
from dgutils.data.deep_images import Changes, from_bands
from dgutils.data.entries import ImageEntry
from dgutils.data.folders import walk
from dgutils.data.images import is_image
from dgutils.errors import UserError

__all__: list[str] = []

Content = Path | bytes | Image.Image
Given = str | Content | np.ndarray | Iterable[str | Content | np.ndarray]


class Input(NamedTuple):
    name: str  # its path, or its place among what was given
    content: Content
    group: str = ""  # from a manifest


def inputs(given: Given) -> Iterator[Input]:
    """Everything is checked before the first image is read, unless it comes from an iterator."""

    def opened(place: int, item: Any) -> Iterable[Input]:
        if isinstance(item, str | PathLike):
            return _files(Path(item).expanduser())
        if is_lazy and isinstance(item, Image.Image):
            with suppress(OSError):  # decoding will name the fault
                item = item.copy()  # the iterator may close it, or move it to its next frame
        return [Input(f"image {place}", _in_memory(item))]

    is_lazy, found = isinstance(given, Iterator), starmap(opened, enumerate(_items(given)))
    return chain.from_iterable(found if is_lazy else list(found))


def _items(given: Any) -> Iterable[Any]:
    if isinstance(given, str | PathLike | bytes | bytearray | memoryview | Image.Image):
        return [given]
    if hasattr(given, "__array__") and np.asarray(given).dtype.kind in "biuf":
        return np.asarray(given) if np.ndim(given) in (1, 4) else [given]
    return given if isinstance(given, Iterable) and not hasattr(given, "read") else [given]


def is_manifest(path: Path) -> bool:
    is_text = path.suffix.lower() in (*manifests.TABLES, *manifests.LISTS)
    return path.is_file() and (is_text or parquet.is_parquet(path))


def manifest_rows(file: Path) -> list[ImageEntry]:
    """Any manifest that deploy takes. A table needs only its column of images."""
    if parquet.is_parquet(file):
        rows = parquet.read_parquet(file, labelled=False)
    elif manifests.is_split_list(file):
        rows = manifests.read_split_lists([file])
    else:
        rows = manifests.read_entries(file, ["path"])
    if not rows:
        raise UserError(f"{file} lists no images.")
    for row in (row for row in rows if not row.path):
        raise UserError(f"{row.origin}the path is empty. Fill it in or remove the row.")
    return list({row[:5]: row for row in rows}.values())


def _files(path: Path) -> Iterable[Input]:
    if not path.exists():
        raise UserError(f"There is no file or folder at {path}.")
    if is_manifest(path):
        return [Input(row.path, row.content) for row in manifest_rows(path)]
    if path.is_dir() and not any(map(is_image, walk(path))):
        raise UserError(f"There are no images in {path}.")
    files = filter(is_image, walk(path)) if path.is_dir() else [path]
    return (Input(str(file), file) for file in files)


def _in_memory(item: Any) -> Content:
    if isinstance(item, Image.Image):
        return item
    if isinstance(item, bytes | bytearray | memoryview):
        return bytes(item)
    if not hasattr(item, "__array__"):
        kind = type(item).__name__
        raise UserError(f"Give a path, a Pillow image, an array or a file's bytes, not {kind}.")
    values = np.asarray(item)
    bands = values[..., None] if values.ndim == 2 else values
    if bands.ndim != 3 or bands.shape[2] not in (1, 3, 4) or not bands.size:
        raise UserError(
            f"An image's array is height × width × 3 (or 1 or 4), not of shape {values.shape}."
        )
    if bands.dtype.kind == "f" and bands.min() >= 0 and bands.max() <= 1:
        bands = (255 * bands).round().astype(np.uint8)
    if bands.dtype not in (np.uint8, np.uint16):
        raise UserError(
            "An image's array holds uint8, uint16, or floats from 0 to 1. This one holds "
            f"{values.dtype} from {values.min():g} to {values.max():g}."
        )
    return from_bands(bands, Changes(), 3 if bands.shape[2] == 4 else None)
