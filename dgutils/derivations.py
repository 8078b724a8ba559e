"""What each realism test found, kept so that every method, seed and machine trains alike."""

import json
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any

from dgutils.errors import UserError
from dgutils.home import home, locked, write_atomically
from dgutils.realism import Derivation
from dgutils.results import PUBLISHED
from dgutils.store import short_hash

__all__: list[str] = []

FORMAT = 1
FOLDER = "derivations"


def derivation_file(identity: Mapping[str, Any]) -> Path:
    """The published one if there is one: another processor would derive slightly other policies."""
    name = Path(FOLDER, f"{short_hash(identity)}.json")
    return PUBLISHED / name if (PUBLISHED / name).is_file() else home() / name


def stored_derivation(
    identity: Mapping[str, Any], derive: Callable[[Path], Derivation]
) -> Derivation:
    """`derive` is given the file in which to keep its progress."""
    file = derivation_file(identity)
    if not file.is_file():
        unfinished = home() / "unfinished" / file.name
        with locked(file.stem):
            if not file.is_file():
                found = derive(unfinished).as_json()
                record = {"format": FORMAT, "identity": identity, "found": found}
                write_atomically(file, json.dumps(record).encode() + b"\n")
            unfinished.unlink(missing_ok=True)
    return read_derivation(file)


def read_derivation(file: Path) -> Derivation:
    try:
        record = json.loads(file.read_bytes())
    except ValueError as error:
        raise UserError(f"{file} is damaged. Delete it to repeat the realism test.") from error
    if record["format"] > FORMAT:
        raise UserError(f"{file} was stored by a newer dgutils. Upgrade to open it.")
    return Derivation.from_json(record["found"])
