"""Text files that list images: tables with a header, and split lists of `path number`."""

import csv
import io
import os
import re
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path

from dgutils.data.entries import ImageEntry, check_count, fold, some
from dgutils.data.folders import essential
from dgutils.data.images import SUFFIXES
from dgutils.data.typed_paths import Locator, slashed
from dgutils.errors import UserError

__all__: list[str] = []

COLUMNS = ("path", "label", "domain", "group")  # the last is optional
OTHER_NAMES = {
    "path": re.compile(r"((file|image|img)[ _-]?(name|path)?|fname|paths)"),
    "label": re.compile(r"(class|label)([ _-]?name)?|labels"),
}
TABLES = (".csv", ".tsv")
LISTS = (".txt", ".lst", ".list")
MAX_CELL = 5_000_000  # characters: details.csv has cells with a number for each image
MAX_BYTES = 500_000_000
LIST_LINE = re.compile(r"\s*(.+?)\s+(\d+)\s*")


def find_columns(
    file: Path, header: Sequence[str], required: Sequence[str], optional: Sequence[str]
) -> dict[str, int]:
    """Where each wanted column stands."""
    wanted = [*required, *optional]
    names = _standard_names(header, wanted)
    for name in wanted:
        if names.count(name) > 1 or (name not in names and name in required):
            raise UserError(
                f"{file} has {names.count(name) or 'no'} columns called '{name}'. It needs one "
                f"each of {', '.join(required)}; found: {some(repr(h[:40]) for h in header)}."
            )
    return {name: names.index(name) for name in wanted if name in names}


def _standard_names(header: Sequence[str], wanted: Sequence[str]) -> list[str]:
    """A wanted column that is absent may go by another tool's name for it, if just one does."""
    names = [fold(name) for name in header]
    for name in set(wanted) & OTHER_NAMES.keys() - set(names):
        others = [index for index, other in enumerate(names) if OTHER_NAMES[name].fullmatch(other)]
        if len(others) == 1:
            names[others[0]] = name
    return names


def column_names(file: Path) -> list[str]:
    """Read from its start alone, so that any file can be asked."""
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        return _header(stream.read(100_000), COLUMNS)[2]


def is_manifest(file: Path) -> bool:
    return file.is_file() and set(COLUMNS[:-1]) <= set(_standard_names(column_names(file), COLUMNS))


def check_filled(rows: list[ImageEntry]) -> list[ImageEntry]:
    grouped = any(row.group for row in rows)
    for row in rows:
        for column in COLUMNS if grouped else COLUMNS[:-1]:
            if not fold(getattr(row, column)):
                raise UserError(f"{row.origin}the {column} is empty. Fill it in or remove the row.")
    return rows


def read_manifest(file: Path) -> list[ImageEntry]:
    if is_split_list(file) and "domain" not in map(fold, column_names(file)):
        return read_split_lists([file])
    return check_filled(read_entries(file, COLUMNS[:-1]))


def read_entries(file: Path, required: Sequence[str]) -> list[ImageEntry]:
    """A table's rows. Those of our columns that it lacks are empty."""
    rows, locate = [], Locator(file.parent)
    optional = [name for name in COLUMNS if name not in required]
    for origin, cells in read_table(file, required, optional, with_others=True):
        path, label, domain, group = (cells.pop(name, "") for name in COLUMNS)
        image = locate(path, origin)
        rows.append(ImageEntry(domain, label, path and str(image), image, group, "", origin, cells))
    return rows


def read_table(
    file: Path, required: Sequence[str], optional: Sequence[str] = (), with_others: bool = False
) -> Iterator[tuple[str, dict[str, str]]]:
    """Where each row stands, and its cells in the wanted columns, which are named in lower case.

    `with_others` adds the other columns, under their own names.
    """
    text = _text(file)
    start, delimiter, header = _header(text, [*required, *optional])
    columns = find_columns(file, header, required, optional)
    others = {n.strip(): at for at, n in enumerate(header) if at not in columns.values()}
    others = others if with_others else {}
    lines = islice(io.StringIO(text), start, None)
    csv.field_size_limit(MAX_CELL)
    reader, line = csv.reader(lines, delimiter=delimiter, skipinitialspace=True), start
    try:
        for cells in reader:
            origin, line = f"{file.name}, line {line + 1}: ", start + reader.line_num
            if any(cell.strip() for cell in cells[len(header) :]):
                raise UserError(f"{origin}more cells than columns. Quote any with '{delimiter}'.")
            # An unclosed quote swallows the lines after it, whichever column it is in.
            if any(_swallowed(cell, delimiter) for cell in cells if "\n" in cell):
                raise UserError(f"{origin}a quotation mark is not closed.")
            cells += [""] * (len(header) - len(cells))
            found = {name: cells[index].strip() for name, index in columns.items()}
            is_header = all(fold(cells[at]) == fold(header[at]) for at in columns.values())
            if any(found.values()) and not is_header:
                yield origin, {name: cells[at].strip() for name, at in others.items()} | found
    except csv.Error as error:
        raise UserError(f"{file.name}, line {line + 1}: {error}. Is a quote left open?") from error


def is_split_list(file: Path) -> bool:
    if file.suffix.lower() not in LISTS or not file.is_file():
        return False
    with file.open(encoding="utf-8-sig", errors="replace") as stream:
        matches = map(LIST_LINE.fullmatch, stream.read(2000).splitlines())
    return any(match and SUFFIXES.search(match[1]) for match in matches)


def read_split_lists(files: Sequence[Path]) -> list[ImageEntry]:
    """The domain is a path's first folder. Numbers give way to class folders that match them."""
    entries, named, numbers = [], True, set()
    for file in files:
        locate, pairs = None, set()
        for line, text in enumerate(_text(file).split("\n"), 1):
            if not text.strip() or text.startswith("#"):
                continue
            origin, match = f"{file.name}, line {line}: ", LIST_LINE.fullmatch(text)
            folders = Path(slashed(match[1])).parent.parts if match else ()
            if not match or not folders:
                raise UserError(f"{origin}expected 'domain/…/image number', not {text[:80]!r}.")
            locate = locate or Locator(_list_root(file, folders[0]))
            entries.append((folders, match[2], locate(match[1], origin), origin))
            pairs.add((fold(folders[-1]), match[2]))
        named &= _one_to_one(pairs) and len(pairs) > 1
        numbers |= pairs
    if named and len(dict(numbers)) < len(numbers):
        raise UserError(f"The lists in {files[0].parent} number one class folder in two ways.")
    # An absolute path begins with folders that every image has, and which name no domain.
    above = len(os.path.commonprefix([entry[0][:-1] for entry in entries]))  # type: ignore[arg-type]
    below = {f: f[above:] if Path(*f).is_absolute() else f for f, *_ in entries}
    layout, named = essential(below.values()), _one_to_one(numbers)
    rows = []
    for folders, label, image, origin in entries:
        domain, label = layout[below[folders]][0], folders[-1] if named else label
        rows.append(ImageEntry(domain, label, str(image), image, origin=origin))
    return rows


def _one_to_one(pairs: set[tuple[str, str]]) -> bool:
    return len(pairs) == len(dict(pairs)) == len(set(dict(pairs).values()))


def _list_root(file: Path, first: str) -> Path:
    """Published lists are often kept in a folder of their own, beside or inside the images'."""
    here, above = file.parent, file.parent.parent
    for candidates in ([here], [above], here.iterdir(), above.iterdir()):
        roots = sorted(root for root in candidates if os.path.isdir(root / first))  # noqa: PTH112
        if len(roots) > 1:
            raise UserError(f"{file} fits {some(map(str, roots))}. Move it into the right one.")
        if roots:
            return roots[0]
    raise UserError(f"{file} lists images in '{first}', but there is no such folder beside it.")


def _text(file: Path) -> str:
    if file.stat().st_size > MAX_BYTES:
        raise UserError(f"{file} is over the limit of {MAX_BYTES:,} bytes for a manifest.")
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise UserError(f"{file} is not UTF-8 text. Save it as 'CSV UTF-8'.") from error
    check_count(text.count("\n") - 1, file)
    return text


def _header(text: str, wanted: Sequence[str]) -> tuple[int, str, list[str]]:
    """The line and the delimiter that give the most of the known columns, and its cells."""
    candidates = [
        (number, delimiter, next(csv.reader([line], delimiter=delimiter, skipinitialspace=True)))
        for number, line in enumerate(text[:100_000].split("\n")[:50], 1)
        for delimiter in ",;\t|"
    ]
    return max(candidates, key=lambda c: (len({*wanted} & {*_standard_names(c[2], wanted)}), -c[0]))


def _swallowed(cell: str, delimiter: str) -> bool:
    lines = [line for line in cell.split("\n")[1:] if delimiter in line]
    return any(SUFFIXES.search(part.strip()) for line in lines for part in line.split(delimiter))
