"""Parquet in the Hugging Face image layout, and PACS, which is published in it."""

import json
import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path
from typing import Any

from dgutils.data import cache
from dgutils.data.entries import ImageEntry, check_count, fold
from dgutils.data.home import atomic_folder
from dgutils.data.manifests import COLUMNS, check_filled, find_columns
from dgutils.data.typed_paths import Locator
from dgutils.errors import UserError

__all__: list[str] = []

PACS_REPOSITORY = "flwrlabs/pacs"
PACS_REVISION = "394113073258ead631f617d2e13bb377c0715c4b"
PACS_FILE = "data/train-00000-of-00001.parquet"
PACS_SHA256 = "4fc041ee92eec6043fe6e2859e8bdd138e5f958bc621afd153879812cbe65ff5"
PACS_DOMAINS = ["art_painting", "cartoon", "photo", "sketch"]
PACS_CLASSES = ["dog", "elephant", "giraffe", "guitar", "horse", "house", "person"]


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() in (".parquet", ".pq")


def column_names(file: Path) -> list[str]:
    import pyarrow.parquet as pq

    return pq.read_schema(file).names


def read_pacs() -> list[ImageEntry]:
    folder = cache.place("pacs", PACS_REVISION)
    if cache.content_digests([folder / PACS_FILE]) != [PACS_SHA256]:
        from huggingface_hub import hf_hub_download

        shutil.rmtree(folder, ignore_errors=True)
        with atomic_folder(folder) as draft:
            try:
                where: dict[str, Any] = {"revision": PACS_REVISION, "local_dir": draft}
                hf_hub_download(PACS_REPOSITORY, PACS_FILE, repo_type="dataset", **where)
                if cache.content_digests([draft / PACS_FILE]) != [PACS_SHA256]:
                    raise ValueError("the file that arrived has the wrong SHA-256")
            except Exception as error:  # the hub, its HTTP client and the disk each have their own
                raise UserError(
                    f"Cannot download PACS from the Hugging Face data set {PACS_REPOSITORY}. Try "
                    f"again, or give the path of a copy (folder or Parquet). The cause: {error}"
                ) from error
    return read_parquet(folder / PACS_FILE, classes=PACS_CLASSES)


def read_parquet(file: Path, unpack: bool = True, classes: Sequence[str] = ()) -> list[ImageEntry]:
    """Without `unpack` the rows have names but no content, and come at once."""
    import pyarrow as pa
    import pyarrow.parquet as pq

    try:
        table = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        check_count(table.metadata.num_rows, file)
        header = table.schema_arrow.names
        embedded = "image" in map(fold, header)
        wanted = ("image" if embedded else "path", *COLUMNS[1:])
        places = find_columns(file, header, wanted[:-1], wanted[-1:])
        columns = {name: header[place] for name, place in places.items()}
        images = columns.pop(wanted[0])
        cells = {
            name: _cells(table, column, classes if name == "label" else ())
            for name, column in columns.items()
        }
        folder = cache.place("unpacked", cache.content_digests([file])[0][:32] if unpack else "")
        names = unpack and cache.kept(folder, _unpacked, partial(_unpack, table, images))
    except pa.ArrowException as error:
        raise UserError(f"{file} cannot be read as Parquet: {error}") from error
    rows, locate = [], Locator(file.parent)
    for index in range(table.metadata.num_rows):
        found = {name: values[index] for name, values in cells.items()}
        name, inside = names[index] if names else ("", True)
        origin = f"{file.name}, row {index + 1}: "
        image = folder / str(index) if inside else locate(name, origin)
        # Embedded images have bare names, which repeat from class to class.
        path = f"{found['domain']}/{found['label']}/{name or index}" if inside else name and image
        rows.append(ImageEntry(path=str(path), content=image, origin=origin, **found))
    return check_filled(rows)


def _cells(table: Any, column: str, names: Sequence[str]) -> list[str]:
    """A column as text. The numbers of a `ClassLabel` become its names; -1 means no label."""
    notes = json.loads((table.schema_arrow.metadata or {}).get(b"huggingface", "{}"))
    names = names or notes.get("info", {}).get("features", {}).get(column, {}).get("names", ())
    values = table.read([column]).column(0).to_pylist()
    if names and not any(isinstance(value, str) for value in values):
        values = list(map(dict(enumerate(names)).get, values))
    return ["" if value is None or value != value else str(value).strip() for value in values]


def _unpack(table: Any, column: str, folder: Path) -> None:
    """Write each embedded image as a file, so that the table is never in memory whole."""
    names: list[tuple[str, bool]] = []
    for batch in table.iter_batches(64, columns=[column]):
        for cell in batch.column(0).to_pylist():
            if not isinstance(cell, dict):
                cell = {"bytes" if isinstance(cell, bytes) else "path": cell}
            if inside := isinstance(cell.get("bytes"), bytes):
                (folder / str(len(names))).write_bytes(cell["bytes"])
            names.append((str(cell.get("path") or "").strip(), inside))
    (folder / "names.json").write_text(json.dumps(names))
    (folder / "size.json").write_text(json.dumps(_images_size(folder)))


def _unpacked(folder: Path) -> list[tuple[str, bool]]:
    if json.loads((folder / "size.json").read_text()) != _images_size(folder):
        raise ValueError("an image is cut short or missing")
    return json.loads((folder / "names.json").read_text())


def _images_size(folder: Path) -> int:
    return sum(file.stat().st_size for file in folder.glob("[0-9]*"))
