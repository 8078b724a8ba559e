"""The public surface of the installed dgutils, as plain data."""

import inspect
import pkgutil
from dataclasses import fields, is_dataclass
from importlib import import_module

import dgutils
from dgutils import cli
from dgutils.batch.notebook_files import SHIPPED, declared, read_notebook
from dgutils.settings import Settings


def arguments(function):
    """As in a signature, with `=` after each argument that may be left out."""
    marks = {"VAR_POSITIONAL": "*", "VAR_KEYWORD": "**", "KEYWORD_ONLY": "keyword "}
    return [
        marks.get(each.kind.name, "") + name + "=" * (each.default is not each.empty)
        for name, each in inspect.signature(function).parameters.items()
    ]


def members(kind):
    ours = (base for base in kind.__mro__ if base.__module__.startswith("dgutils"))
    found = {name: value for base in reversed([*ours]) for name, value in vars(base).items()}
    found |= dict.fromkeys(field.name for field in fields(kind)) if is_dataclass(kind) else {}
    for name, value in found.items():
        if name == "__init__" or not name.startswith(("_", "model_")):
            yield name, getattr(value, "__func__", value)


def names():
    """Each name in an `__all__`, and each member of a class, with its arguments if it has any."""
    modules = [each.name for each in pkgutil.walk_packages(dgutils.__path__, "dgutils.")]
    modules += [f"dgutils.{name}" for name in dgutils._SHORT_NAMES]
    homes = {f"dgutils.{home}" for home in dgutils._SHORT_NAMES.values()}
    found = {}
    for module in ["dgutils", *(m for m in modules if "__main__" not in m and m not in homes)]:
        for name in getattr(import_module(module), "__all__", ()):
            found[path := f"{module}.{name}"] = value = getattr(import_module(module), name)
            if inspect.isclass(value):
                found |= {f"{path}.{member}": each for member, each in members(value)}
    return {
        path: arguments(value) if inspect.isfunction(value) else [] for path, value in found.items()
    }


def keywords():
    """What is typed by name: flags, notebooks' parameters, settings and shipped batches."""
    commands = cli._parser()._subparsers._group_actions[0].choices
    found = {
        f"dgutils {name}": [flag for action in parser._actions for flag in action.option_strings]
        for name, parser in commands.items()
    }
    found |= {path.name: [*declared(read_notebook(path))] for path in sorted(SHIPPED.glob("*.py"))}
    batches = sorted(path.stem for path in SHIPPED.glob("batches/*.yaml"))
    return found | {"settings": [*Settings.model_fields], "batches": batches}
