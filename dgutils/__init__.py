"""Domain generalisation: what the notebooks import and the tests check."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from dgutils.data import load_domains
    from dgutils.errors import UserError
    from dgutils.experiment import Study
    from dgutils.model import load_model

__all__ = ["Study", "UserError", "load_domains", "load_model"]
__version__ = "0.1.0"

_HOMES = {
    "Study": "experiment",
    "UserError": "errors",
    "load_domains": "data",
    "load_model": "model",
}
_MODULES = {"augment", "bounds", "distances", "losses", "methods", "plots", "realism", "stats"}


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line answers without loading torch.
    if name in _HOMES:
        return getattr(import_module(f"dgutils.{_HOMES[name]}"), name)
    if name in _MODULES:
        return import_module(f"dgutils.{name}")
    raise AttributeError(f"module 'dgutils' has no attribute '{name}'")
