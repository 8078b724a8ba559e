"""Every setting, the three profiles, and the plan of which runs are wanted. No torch."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

from dgutils.settings.schema import Settings

if TYPE_CHECKING:
    METHOD_NAMES: tuple[str, ...]

__all__ = ["METHOD_NAMES", "Settings"]


def __getattr__(name: str) -> Any:
    # It is public here, though each method's file gives its name. Nothing in dgutils reads it.
    if name == "METHOD_NAMES":
        return tuple(import_module("dgutils.methods").BUILT_IN)
    raise AttributeError(f"module 'dgutils.settings' has no attribute '{name}'")
