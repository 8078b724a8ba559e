"""Images are decoded once, into a file that is named after their content."""

import hashlib
import json
import mmap
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path
from typing import TypeVar

import numpy as np

from dgutils.data.entries import ImageEntry, some
from dgutils.data.home import atomic_folder, home
from dgutils.data.images import decode
from dgutils.errors import UserError

__all__: list[str] = []

VERSION = 1  # raise it when the layout or any decoded pixel changes
RESIDENT_BYTES = 10**9  # a larger cache is not left to pile up in memory
SETTLED_NS = 3 * 10**9
T = TypeVar("T")


def place(kind: str, key: str) -> Path:
    return home() / "cache" / f"v{VERSION}" / f"{kind}-{key}"


def digest(value: object) -> str:
    return hashlib.sha256(json.dumps(value).encode()).hexdigest()[:32]


def content_digests(contents: Sequence[Path | bytes]) -> list[str]:
    """A hash of each file; empty where it cannot be opened."""
    from tqdm import tqdm

    stamps = [_stamp(content) for content in contents]
    memo = place("digests", digest(stamps)) / "digests.json"
    with suppress(OSError, ValueError):
        return json.loads(memo.read_text())
    # A file written just now could change again without its clock moving.
    settled = all(stamp and stamp[-1] < time.time_ns() - SETTLED_NS for stamp in stamps)
    digests = [_hash(item) for item in tqdm(contents, "Reading", unit=" files", delay=3)]
    if settled and all(digests):
        with atomic_folder(memo.parent) as draft:
            (draft / memo.name).write_text(json.dumps(digests))
    return digests


def decoded(
    rows: Sequence[ImageEntry], digests: list[str], size: int, skip_unreadable: bool
) -> tuple[np.ndarray, dict[int, str]]:
    """The readable images, mapped from the cache, and why each other row is left out."""

    def attempt(index: int) -> bytes | str:
        """The pixels, or why there are none."""
        try:
            pixels = decode(rows[index].content, size).tobytes()
        except UserError as error:
            return str(error)
        return pixels if _hash(rows[index].content) == digests[index] else "changed while read"

    def refuse(causes: dict[int, str]) -> None:
        if causes and (not skip_unreadable or len(causes) == len(rows)):
            lines = (f"  {rows[i].origin}{rows[i].path}: {cause}" for i, cause in causes.items())
            raise UserError(
                f"{len(causes):,} of {len(rows):,} images cannot be read. Mend or remove them, or "
                "leave them out with skip_unreadable=True.\n" + some(lines, 1000, "\n")
            )

    folder = place("images", f"{size}-{digest(digests)}")
    pixels, unreadable = folder / "pixels.u8", folder / "unreadable.json"
    found = folder.exists()
    try:
        # Tried again, since a missing codec may have been installed.
        retried = {index: attempt(index) for index in json.loads(unreadable.read_text())}
        causes = {index: cause for index, cause in retried.items() if isinstance(cause, str)}
        whole = pixels.stat().st_size == (len(rows) - len(causes)) * size * size * 3
    except (OSError, ValueError):
        whole = False
    if not whole:
        if found:
            shutil.rmtree(folder, ignore_errors=True)
        causes = {}
        with atomic_folder(folder) as draft, (draft / pixels.name).open("wb") as file:
            for index, result in enumerate(in_threads(attempt, len(rows))):
                if isinstance(result, str):
                    causes[index] = result
                else:
                    file.write(result)
            refuse(causes)
            (draft / unreadable.name).write_text(json.dumps(list(causes)))
    refuse(causes)
    return np.memmap(pixels, np.uint8, "r", shape=(len(rows) - len(causes), size, size, 3)), causes


def forget_pages(pixels: object) -> None:
    """Unmap what has been read of a large cache. The system still keeps it while there is room."""
    large = isinstance(pixels, np.memmap) and pixels.nbytes > RESIDENT_BYTES
    if large and hasattr(mmap, "MADV_DONTNEED"):
        pixels.base.madvise(mmap.MADV_DONTNEED)  # type: ignore[attr-defined]


def _stamp(content: Path | bytes) -> tuple[str, int, int, int, int] | None:
    """Changes whenever the file does: on POSIX a program cannot set ctime back."""
    with suppress(OSError):
        if isinstance(content, Path) and os.name == "posix":
            stat = content.stat()
            return str(content), stat.st_ino, stat.st_size, stat.st_mtime_ns, stat.st_ctime_ns
    return None


def _hash(content: Path | bytes) -> str:
    if isinstance(content, bytes):
        return hashlib.sha256(content).hexdigest()
    with suppress(OSError):
        if content.is_file():
            with content.open("rb") as file:
                return hashlib.file_digest(file, "sha256").hexdigest()
    return ""


def in_threads(function: Callable[[int], T], count: int) -> Iterator[T]:
    """Results in order, a few at a time, so that memory is bounded and Ctrl-C is prompt."""
    from tqdm import tqdm

    with (
        ThreadPoolExecutor(2) as pool,
        tqdm(desc="Decoding", total=count, unit=" images", delay=3, mininterval=1) as bar,
    ):
        for start in range(0, count, 64):
            for result in pool.map(function, range(count)[start : start + 64]):
                bar.update()
                yield result
