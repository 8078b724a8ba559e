"""The file that a manifest means, whichever system or person wrote its path."""

import os
import unicodedata
from collections import defaultdict
from contextlib import suppress
from pathlib import Path
from urllib.parse import unquote

from dgutils.data.images import SUFFIXES
from dgutils.errors import UserError

__all__: list[str] = []


class Locator:
    """Paths from one folder. It lists each folder once, so make a new one for each reading."""

    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self._listings: dict[Path, dict[str, list[str]]] = {}

    def __call__(self, name: str, origin: str = "") -> Path:
        """The path as it stands, unless that is missing and just one file fits it loosely."""
        name = slashed(name)
        if os.path.exists(exact := self.folder / name):  # noqa: PTH110 (it takes any text)
            return exact
        if name.lower().startswith(("http://", "https://", "s3://", "gs://")):
            raise UserError(f"{origin}{name[:80]} is an address. Download the images first.")
        name = name.strip("'\"")
        if name.startswith("file://"):
            name = unquote(name.removeprefix("file://")).removeprefix("/" * (os.name == "nt"))
        name = os.path.expanduser(name)  # noqa: PTH111 (pathlib raises on an unknown user)
        return self._loosely(name) or self._loosely(name.lstrip("/")) or exact

    def _loosely(self, name: str) -> Path | None:
        """Whatever its case and its accents' encoding, and with or without its extension."""
        found = self.folder
        for part in Path(name).parts:
            exists = os.path.exists(found / part)  # noqa: PTH110
            if len(fitting := [part] if exists else self._listing(found)[_loose(part)]) != 1:
                return None
            found /= fitting[0]
        return found

    def _listing(self, folder: Path) -> dict[str, list[str]]:
        if folder not in self._listings:
            names = self._listings[folder] = defaultdict(list)
            with suppress(OSError):
                for name in (path.name for path in folder.iterdir()):
                    for key in {_loose(name), _loose(SUFFIXES.sub("", name))}:
                        names[key].append(name)
        return self._listings[folder]


def slashed(name: str) -> str:
    return name.replace("\\", "/").replace("\0", "\\0")


def _loose(name: str) -> str:
    return unicodedata.normalize("NFC", name).casefold()
