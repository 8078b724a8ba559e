"""Parquet in the Hugging Face image layout."""

import json
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from dgutils.data import cache
from dgutils.data.entries import ImageEntry, check_count, fold
from dgutils.data.manifests import COLUMNS, check_filled, find_columns
from dgutils.data.typed_paths import Locator
from dgutils.errors import UserError

__all__: list[str] = []


class Layout(NamedTuple):
    """How a known data set departs from the usual columns and names."""

    classes: Sequence[str] = ()  # the labels' names, whatever the file says
    columns: Mapping[str, str] = {}  # our name for a column, and the file's
    renamed: Mapping[str, Mapping[str, str]] = {}  # by column: the file's value, and ours


def is_parquet(file: Path) -> bool:
    return file.suffix.lower() in (".parquet", ".pq")


def read_parquet(
    file: Path, unpack: bool = True, layout: Layout | None = None, labelled: bool = True
) -> list[ImageEntry]:
    """Without `unpack` the rows have names but no content, and come at once.

    Unless it must be `labelled`, it needs no column but its images.
    """
    import pyarrow as pa
    import pyarrow.parquet as pq

    layout = layout or Layout()
    try:
        table = pq.ParquetFile(file, pre_buffer=False, buffer_size=1 << 20)
        check_count(table.metadata.num_rows, file)
        header = table.schema_arrow.names
        embedded = "image" in map(fold, header)
        wanted = ("image" if embedded else "path", *COLUMNS[1:])
        theirs = {name: layout.columns.get(name, name) for name in wanted}
        required = [column for column in theirs.values() if column != "group"]
        places = find_columns(
            file, header, *((required, ["group"]) if labelled else (required[:1], COLUMNS[1:]))
        )
        columns = {name: header[places[own]] for name, own in theirs.items() if own in places}
        images = columns.pop(wanted[0])
        cells = {
            name: _cells(table, column, layout.classes if name == "label" else ())
            for name, column in columns.items()
        }
        others = {
            each.name: _cells(table, each.name, ())
            for each in table.schema_arrow
            if layout == Layout() and each.name not in (images, *columns.values())
            if each.type in (pa.string(), pa.large_string()) or pa.types.is_primitive(each.type)
        }
        for name, ours in layout.renamed.items():
            cells[name] = [ours.get(value, value) for value in cells[name]]
        folder = cache.place("unpacked", cache.content_digests([file])[0][:32] if unpack else "")
        names = unpack and cache.kept(folder, _unpacked, partial(_unpack, table, images))
    except pa.ArrowException as error:
        raise UserError(f"{file} cannot be read as Parquet: {error}") from error
    rows, locate = [], Locator(file.parent)
    for index in range(table.metadata.num_rows):
        found = {"domain": "", "label": ""} | {name: each[index] for name, each in cells.items()}
        name, inside = names[index] if names else ("", True)
        origin = f"{file.name}, row {index + 1}: "
        image = folder / str(index) if inside else locate(name, origin)
        # Embedded images have bare names, which repeat from class to class.
        inner = "/".join(filter(None, [found["domain"], found["label"], name or str(index)]))
        path = inner if inside else name and image
        rest = {name: values[index] for name, values in others.items()}
        rows.append(ImageEntry(path=str(path), content=image, origin=origin, others=rest, **found))
    return check_filled(rows) if labelled else rows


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
