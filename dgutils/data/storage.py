"""What the store holds, and deleting the parts of it that can be rebuilt."""

import shutil
import time
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from filelock import FileLock, Timeout

from dgutils.data.cache import VERSION
from dgutils.data.home import home
from dgutils.data.hub import SETS
from dgutils.errors import UserError

__all__: list[str] = []

ABANDONED_SECONDS = 24 * 3600
CACHE = f"cache/v{VERSION}"
# Only what these patterns name is ever deleted: DGUTILS_HOME may hold other things too.
KEPT = {
    "Runs": ["runs/[0-9a-f]*/run.json"],
    "Frozen backbones": ["runs/body-*"],
    "Realism tests": ["derivations/*.json"],
    "Unfinished runs": ["unfinished/*"],
    "Downloads": [f"{CACHE}/{name}-*" for name in SETS],
}
REBUILT = {
    "Decoded images": [
        f"{CACHE}/{kind}-*" for kind in ("images", "digits", "unpacked", "thumbnails")
    ],
    "Features": [f"{CACHE}/features-*"],
    "Indexes": [f"{CACHE}/digests-*", f"{CACHE}/methods-*", f"{CACHE}/signatures-*"],
}
DRAFTS = [f"{folder}/.draft-*" for folder in (CACHE, "runs", "derivations")]


class Part(NamedTuple):
    name: str
    places: list[Path]
    size: int  # bytes
    is_prunable: bool


def parts() -> list[Part]:
    found = {name: _matching(patterns) for name, patterns in (KEPT | REBUILT).items()}
    found["Runs"] = [record.parent for record in found["Runs"]]
    cutoff = time.time() - ABANDONED_SECONDS
    found["Abandoned drafts"] = [d for d in _matching(DRAFTS) if d.lstat().st_mtime < cutoff]
    return [
        Part(name, places, sum(map(_size, places)), name not in KEPT)
        for name, places in found.items()
    ]


def prune() -> int:
    """Returns the bytes that were freed."""
    for lock in home().glob("locks/*"):
        try:
            with FileLock(lock, blocking=False):
                pass
        except Timeout:
            raise UserError("A run is using the store. Prune it when that has ended.") from None
    prunable = [part for part in parts() if part.is_prunable]
    for place in (place for part in prunable for place in part.places):
        if place.is_dir() and not place.is_symlink():
            shutil.rmtree(place)
        else:
            place.unlink()
    return sum(part.size for part in prunable)


def _matching(patterns: list[str]) -> list[Path]:
    return [place for pattern in patterns for place in home().glob(pattern)]


def _size(place: Path) -> int:
    with suppress(FileNotFoundError):  # a run has just tidied it away
        files = place.rglob("*") if place.is_dir() and not place.is_symlink() else [place]
        return sum(file.lstat().st_size for file in files if not file.is_dir())
    return 0
