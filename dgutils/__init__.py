"""Domain generalisation: what the notebooks import. docs/architecture.md has the map."""

import sys
from importlib import import_module
from importlib.machinery import ModuleSpec
from types import ModuleType
from typing import TYPE_CHECKING, Any

from dgutils._version import __version__ as __version__

if TYPE_CHECKING:
    from dgutils.analysis import bad_data, bounds, distances, stats  # noqa: F401
    from dgutils.data import load_domains
    from dgutils.errors import UserError
    from dgutils.experiment import Study, worlds  # noqa: F401
    from dgutils.model import load_model
    from dgutils.network import vae  # noqa: F401
    from dgutils.notebook import claims, plots  # noqa: F401
    from dgutils.training import losses  # noqa: F401

__all__ = ["Study", "UserError", "load_domains", "load_model"]

_HOMES = {
    "Study": "experiment",
    "UserError": "errors",
    "load_domains": "data",
    "load_model": "model",
}
# `dgutils.plots` is `dgutils.notebook.plots`, and so on. Released programs import these names.
_SHORT_NAMES = {
    "audit": "data.audit",
    "bad_data": "analysis.bad_data",
    "bounds": "analysis.bounds",
    "claims": "notebook.claims",
    "distances": "analysis.distances",
    "exports": "notebook.paper_files",
    "feeding": "training.feeding",
    "losses": "training.losses",
    "plots": "notebook.plots",
    "results": "data.results",
    "scores": "sources.scores",
    "stats": "analysis.stats",
    "store": "experiment.store",
    "vae": "network.vae",
    "worlds": "experiment.worlds",
    # Private, but named in the networks and models that users have pickled.
    "backbones": "network.backbones",
    "linear": "network.linear",
    "novelty": "model.novelty",
    "winograd": "network.winograd",
}


class _ShortNames:
    """Imports a short name as the module itself, so that patches and pickles reach both."""

    def find_spec(self: Any, name: str, *_: Any, **__: Any) -> ModuleSpec | None:
        package, _dot, module = name.partition(".")
        return ModuleSpec(name, self) if package == "dgutils" and module in _SHORT_NAMES else None

    def create_module(self, _: ModuleSpec) -> None:
        return None

    def exec_module(self, stand_in: ModuleType) -> None:
        home = _SHORT_NAMES[stand_in.__name__.removeprefix("dgutils.")]
        sys.modules[stand_in.__name__] = import_module(f"dgutils.{home}")


sys.meta_path.insert(0, _ShortNames())


def __getattr__(name: str) -> Any:
    # Imported on first use, so that the command line answers without loading torch.
    if name in _HOMES:
        return getattr(import_module(f"dgutils.{_HOMES[name]}"), name)
    if name in (*_SHORT_NAMES, "augment", "methods", "realism"):
        return import_module(f"dgutils.{name}")
    raise AttributeError(f"module 'dgutils' has no attribute '{name}'")
