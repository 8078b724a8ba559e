"""The methods: those that the files in this folder define, and those that users register."""

import hashlib
import inspect
import pkgutil
from collections.abc import Mapping
from dataclasses import dataclass
from importlib import import_module
from typing import Any, get_args

from dgutils.errors import UserError, unknown
from dgutils.methods.method import Method
from dgutils.settings.own_options import checked_space, settings_with
from dgutils.settings.schema import METHOD_SPECIFIC, PolicyName, SamplerName
from dgutils.training.loop import Loss

__all__ = ["register"]

# The first release kept these names. It never grows: a user may hold any other, and keeps it.
RESERVED = ("erm", "erm+aug", "erm+cl", "dascl", "dascl++", "mmld", "ddmn", "gnndm")


def _from_files() -> dict[str, Method]:
    found: dict[str, Method] = {}
    for file in pkgutil.iter_modules(__path__):
        for value in vars(import_module(f"{__name__}.{file.name}")).values():
            if isinstance(value, Method) and found.setdefault(value.name, value) is not value:
                raise UserError(f"{file.name}.py defines a second method called {value.name}.")
    return {name: found[name] for name in (*RESERVED, *sorted(found))}


BUILT_IN = _from_files()
METHODS = dict(BUILT_IN)  # what each name stands for in this process
SECOND_STAGES = [name for name, method in BUILT_IN.items() if method.builds_on]


def named(name: str) -> Method:
    if name not in METHODS:
        raise unknown("method", name, METHODS)
    return METHODS[name]


@dataclass(frozen=True, kw_only=True)
class Registered(Method):
    """A user's loss. It has the plain network, so its runs and models open without its code."""


def register(
    name: str,
    loss: Loss,
    policy: str = "conservative",
    revision: int = 1,
    options: Mapping[str, Any] | None = None,
    sampler: str = "shuffled",
    space: Mapping[str, Any] | None = None,
) -> None:
    """Add a method: `loss(network, batch, settings)`, trained under the named policy.

    `options` maps the names of its own settings to their defaults. A change to an option, to `loss`
    or to what it reads retrains it. Raise `revision` after a change in a file or a library.
    `space` gives a search a list or a SciPy distribution for each option. Without it, an option
    that is a positive float is tried from a tenth of its default to ten times that.
    """
    if (folded := name.strip().casefold()) in RESERVED:
        raise UserError(f"{folded} is a built-in method. Give yours another name.")
    for kind, value, known in (("policy", policy, PolicyName), ("sampler", sampler, SamplerName)):
        if value not in (choices := get_args(known)[1:]):
            raise unknown(kind, value, choices)
    try:
        source = inspect.getsource(loss)
    except (OSError, TypeError):
        raise UserError(f"Define the loss of {name} as a function, in a file or a cell.") from None
    kind_of_settings = settings_with(options or {})
    method = Registered(
        name=name,
        loss=loss,
        revision=f"{revision}-{hashlib.sha256(source.encode()).hexdigest()[:12]}",
        options=kind_of_settings,
        space=checked_space(space, kind_of_settings),
        reads=METHOD_SPECIFIC,
        policy=policy,
        sampler=sampler,
        control="erm+balanced" if sampler == "balanced" else "erm",
    )
    if folded in BUILT_IN and METHODS.get(folded) is BUILT_IN[folded]:
        del METHODS[folded]
    METHODS[name] = method
