"""What checking a batch needs to know of the methods, without the seconds that torch takes."""

import functools
import json
import sys
from collections.abc import Collection
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from dgutils.data import cache
from dgutils.data.home import write_atomically
from dgutils.errors import UserError
from dgutils.settings import Settings
from dgutils.settings.own_options import settings_with
from dgutils.settings.run_plan import Planned
from dgutils.settings.schema import obstacle, option_names

__all__: list[str] = []

METHOD_FILES = Path(__file__).parents[1] / "methods"


@dataclass(frozen=True)
class Outline:
    """A method that takes any value for its options."""

    name: str
    option_names: Collection[str] = ()
    needs: Collection[str] = ()
    reserved: bool = False
    builds_on: str | None = None
    sampler: str = "shuffled"
    control: str = "erm"
    policy: str = "conservative"
    tuning: None = None
    summary: str = ""

    @property
    def options(self) -> type[Settings]:
        return settings_with(dict.fromkeys(self.option_names))

    def obstacle(self, settings: Settings) -> str:
        return obstacle(self.name, self.needs, settings)


def outlines() -> dict[str, Outline]:
    """The built-in methods. They are imported for this only when one of their files is new."""
    found = _described() if "dgutils.methods" in sys.modules else _remembered()
    return {name: Outline(name, **fields) for name, fields in found.items()}


def to_check(keys: Collection[str]) -> dict[str, Planned]:
    """The methods themselves if one of the keys is an option, since only they know its limits."""
    known = outlines()
    if not any(key in outline.option_names for outline in known.values() for key in keys):
        return dict(known)
    from dgutils.methods import BUILT_IN

    return dict(BUILT_IN)


@functools.cache
def _remembered() -> dict[str, Any]:
    files = [Path(__file__), *sorted(METHOD_FILES.glob("*.py"))]
    texts = [file.read_text(encoding="utf-8") for file in files]
    file = cache.place("methods", cache.digest(texts)) / "outlines.json"
    with suppress(OSError, ValueError):
        return json.loads(file.read_bytes())
    found = _described()
    with suppress(UserError):  # a store that cannot be written is for a run to report
        write_atomically(file, json.dumps(found).encode())
    return found


def _described() -> dict[str, Any]:
    from dgutils.methods import BUILT_IN, RESERVED

    return {
        name: {
            "option_names": option_names(method.options),
            "needs": list(method.needs),
            "reserved": name in RESERVED,
            "builds_on": method.builds_on,
            "sampler": method.sampler,
            "control": method.control,
            "policy": method.policy,
            "summary": method.summary,
        }
        for name, method in BUILT_IN.items()
    }
