"""Images are decoded once, into a file that is named after their content."""

import hashlib
import json
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import TypeVar

import numpy as np

from dgutils.data.images import decode
from dgutils.data.rows import Row, some
from dgutils.errors import UserError
from dgutils.home import atomic_folder, home

__all__: list[str] = []

VERSION = 1  # raise it when the layout or any decoded pixel changes
T = TypeVar("T")


def place(kind: str, key: str) -> Path:
    return home() / "cache" / f"v{VERSION}" / f"{kind}-{key}"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def content_digests(rows: Sequence[Row]) -> list[str]:
    """A hash of each row's bytes; empty where the file cannot be opened."""
    from tqdm import tqdm

    stamps = [_stamp(row.content) for row in rows]
    memo = place("digests", digest(stamps)) / "digests.json"
    if memo.is_file():
        return json.loads(memo.read_text())
    # A file written just now could change again without its clock moving.
    settled = all(stamp and stamp[-1] < time.time_ns() - 3e9 for stamp in stamps)
    digests = [_hash(row.content) for row in tqdm(rows, "Reading", unit=" files", delay=3)]
    if settled and all(digests):
        with atomic_folder(memo.parent) as draft:
            (draft / memo.name).write_text(json.dumps(digests))
    return digests


def decoded(
    rows: Sequence[Row], digests: list[str], size: int, skip_unreadable: bool
) -> tuple[np.ndarray, list[int]]:
    """The readable images, mapped from the cache, and the rows that they belong to."""

    def attempt(row: Row) -> bytes | str:
        try:
            return decode(row.content, size).tobytes()
        except UserError as error:
            return str(error)

    folder = place("images", f"{size}-{digest(digests)}")
    if not folder.is_dir():
        with atomic_folder(folder) as draft, (draft / "pixels.u8").open("wb") as file:
            faults = []
            for index, result in enumerate(_in_threads(attempt, rows)):
                if isinstance(result, str):
                    faults.append((index, result))
                else:
                    file.write(result)
            (draft / "unreadable.json").write_text(json.dumps(faults))
    causes = dict(json.loads((folder / "unreadable.json").read_text()))
    kept = [index for index in range(len(rows)) if index not in causes]
    if not kept or (causes and not skip_unreadable):
        lines = some((f"{rows[index].path}: {cause}" for index, cause in causes.items()), 200, "\n")
        raise UserError(f"{len(causes):,} of {len(rows):,} images cannot be read.\n{lines}")
    return np.memmap(folder / "pixels.u8", np.uint8, "r", shape=(len(kept), size, size, 3)), kept


def _stamp(content: Path | bytes) -> tuple[str, int, int, int, int] | None:
    """Changes whenever the file does: no program can set ctime back."""
    try:
        if isinstance(content, Path):
            stat = content.stat()
            return str(content), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    except OSError:
        pass
    return None


def _hash(content: Path | bytes) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    try:
        with content.open("rb") as file:
            return hashlib.file_digest(file, "sha256").hexdigest()
    except OSError:
        return ""


def _in_threads(function: Callable[[Row], T], rows: Sequence[Row]) -> Iterator[T]:
    """Results in order, a few at a time, so that memory is bounded and Ctrl-C is prompt."""
    from tqdm import tqdm

    with (
        ThreadPoolExecutor(2) as pool,
        tqdm(desc="Decoding", total=len(rows), unit=" images", delay=3, mininterval=1) as bar,
    ):
        for start in range(0, len(rows), 64):
            for result in pool.map(function, rows[start : start + 64]):
                bar.update()
                yield result
