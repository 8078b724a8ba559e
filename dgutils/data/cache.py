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

from dgutils.data.deep_images import Changes
from dgutils.data.entries import ImageEntry, some
from dgutils.data.home import DAMAGED, atomic_folder, home, locked, write_atomically
from dgutils.data.images import decode, quietly
from dgutils.errors import UserError

__all__: list[str] = []

VERSION = 1  # raise it when a file here comes to mean something else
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
        write_atomically(memo, json.dumps(digests).encode())
    return digests


def kept(folder: Path, read: Callable[[Path], T], write: Callable[[Path], object]) -> T:
    """What a folder of the cache holds. One that is missing or damaged is written first."""
    with suppress(*DAMAGED):
        return read(folder)
    with locked(folder.name):
        with suppress(*DAMAGED):  # another process may have written it meanwhile
            return read(folder)
        shutil.rmtree(folder, ignore_errors=True)
        with atomic_folder(folder) as draft:
            write(draft)
        return read(folder)


def decoded(
    rows: Sequence[ImageEntry], digests: list[str], size: int, skip_unreadable: bool
) -> tuple[np.ndarray, dict[int, str], dict[int, Changes]]:
    """The readable images, mapped; why each other row is left out; and what reading changed."""

    def attempt(index: int) -> tuple[bytes, Changes] | str:
        """The pixels, or why there are none."""
        try:
            pixels = decode(rows[index].content, size, changes := Changes()).tobytes()
        except UserError as error:
            return str(error)
        is_same = _hash(rows[index].content) == digests[index]
        return (pixels, changes) if is_same else "changed while read"

    def write(folder: Path) -> None:
        causes, changed = {}, {}
        with (folder / "pixels.u8").open("wb") as file:
            for index, result in enumerate(in_threads(attempt, len(rows))):
                if isinstance(result, str):
                    causes[index] = result
                    continue
                file.write(result[0])
                if result[1] != Changes():
                    changed[index] = vars(result[1])
        _refuse(rows, causes, skip_unreadable)
        (folder / "unreadable.json").write_text(json.dumps(list(causes)))
        (folder / "changes.json").write_text(json.dumps(changed))

    def read(folder: Path) -> tuple[np.ndarray, dict[int, str], dict[int, Changes]]:
        changed = json.loads((folder / "changes.json").read_text())
        # Tried again, since a missing codec may have been installed.
        retried = {at: attempt(at) for at in json.loads((folder / "unreadable.json").read_text())}
        causes = {index: cause for index, cause in retried.items() if isinstance(cause, str)}
        # Mapping fails if the file is too short: it was cut, or lacks an image that now reads.
        shape = len(rows) - len(causes), size, size, 3
        pixels = np.memmap(folder / "pixels.u8", np.uint8, "r", shape=shape)
        return pixels, causes, {int(index): Changes(**each) for index, each in changed.items()}

    with quietly():
        found = kept(place("images", f"{size}-{digest(digests)}"), read, write)
    _refuse(rows, found[1], skip_unreadable)
    return found


def _refuse(rows: Sequence[ImageEntry], causes: dict[int, str], skip_unreadable: bool) -> None:
    if not causes or (skip_unreadable and len(causes) < len(rows)):
        return
    advice = " Leave them out with skip_unreadable=True, or put them right."
    advice *= len(causes) < len(rows)
    if any(rows[index].origin and cause == "no such file" for index, cause in causes.items()):
        advice += " A manifest's paths start from its own folder."
    lines = (f"  {rows[i].origin}{rows[i].path}: {cause}" for i, cause in causes.items())
    raise UserError(
        f"{len(causes):,} of {len(rows):,} images cannot be read.{advice}\n"
        + some(lines, 1000 if len(causes) < len(rows) else 20, "\n")
    )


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
