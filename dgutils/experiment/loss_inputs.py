"""What a user's loss reads from outside itself: globals, closures, defaults and helpers.

These enter its runs' ids. Otherwise a grid over a notebook's `weight` would train only once.
"""

import dis
import hashlib
import inspect
import pickle
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from numbers import Real
from types import CodeType, SimpleNamespace
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
import torch

from dgutils.data import Domains

__all__: list[str] = []

Function = Callable[..., Any]

# For each loss, and each name that its own training changed: the digest after, and that before.
_WRITTEN: WeakKeyDictionary[Function, dict[str, tuple[str, str]]] = WeakKeyDictionary()


def digests(loss: Function) -> dict[str, str]:
    found = _as_they_are(loss)
    for name, (after, before) in _WRITTEN.get(loss, {}).items():
        if found.get(name) == after:
            found[name] = before
    return found


def numbers(loss: Function) -> dict[str, Real]:
    """The plain numbers among them, by which a table can tell its runs apart."""
    written = _WRITTEN.get(loss, {})
    return {k: v for k, v in _inputs(loss).items() if isinstance(v, Real) and k not in written}


@contextmanager
def training(loss: Function) -> Iterator[None]:
    """What a loss changes by itself, such as a list that it logs to, does not make a new run."""
    known, before = digests(loss), _as_they_are(loss)
    try:
        yield
    finally:
        for name, after in _as_they_are(loss).items():
            if name in known and after != before[name]:
                _WRITTEN.setdefault(loss, {})[name] = after, known[name]


def _as_they_are(loss: Function) -> dict[str, str]:
    found = {}
    for name, value in _inputs(loss).items():
        digest = hashlib.sha256()
        _Describer(SimpleNamespace(write=digest.update)).dump(value)
        found[name] = digest.hexdigest()[:12]
    return found


def _inputs(function: Any) -> dict[str, Any]:
    """By name, less what it imports from libraries."""
    if inspect.ismethod(function):
        return _inputs(function.__func__) | {"self": function.__self__}
    if not inspect.isfunction(function):
        return {}
    code, scope = function.__code__, function.__globals__
    steps = (step for part in _with_nested(code) for step in dis.get_instructions(part))
    loaded = (step.argval for step in steps if step.opname in ("LOAD_GLOBAL", "LOAD_NAME"))
    found = {name: scope[name] for name in loaded if name in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not assigned yet
            found[name] = cell.cell_contents
    last_first = reversed(code.co_varnames[: code.co_argcount])
    found |= dict(zip(last_first, reversed(function.__defaults__ or ()), strict=False))
    found |= function.__kwdefaults__ or {}
    return {name: found[name] for name in sorted(found) if not _is_import(name, found[name])}


def _with_nested(code: CodeType) -> Iterator[CodeType]:
    yield code
    for nested in filter(inspect.iscode, code.co_consts):
        yield from _with_nested(nested)


def _is_import(name: str, value: Any) -> bool:
    """`penalty = F.mse_loss` is a choice, and so is not one."""
    if inspect.ismodule(value):
        return _is_library(value.__name__)
    is_code = inspect.isroutine(value) or inspect.isclass(value)
    return is_code and getattr(value, "__name__", "") == name and _is_library(value.__module__)


def _is_library(module: str | None) -> bool:
    package = (module or "builtins").partition(".")[0]
    if package in ("dgutils", *sys.stdlib_module_names):
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and any(f"{kind}-packages" in file for kind in ("site", "dist"))


class _Describer(pickle.Pickler):
    """Pickles a value by its content, and the user's own code by what it does and reads."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=4)
        self.seen: dict[int, Any] = {}

    def persistent_id(self, value: Any) -> Any:
        """What stands in for a value; None leaves it to pickle."""
        if isinstance(value, str | bytes | int | float | tuple | list | dict | None):
            return None
        if id(value) in self.seen:
            return "again", list(self.seen).index(id(value))
        self.seen[id(value)] = value
        match value:
            case torch.Tensor():
                return str(value.dtype), tuple(value.shape), value.detach().cpu().flatten().tolist()
            case Domains():
                return value.fingerprint
            case np.memmap():  # a data set's pixels, which would take long to read
                return value.shape
            case set() | frozenset():
                return sorted(value, key=repr)
            case CodeType():
                return value.co_code, value.co_names, value.co_consts
            case staticmethod() | classmethod():
                return [value.__func__]
            case property():
                return [value.fget]
        if inspect.ismodule(value) or inspect.isclass(value):
            if _is_library(value.__name__ if inspect.ismodule(value) else value.__module__):
                return value.__name__
            own = {k: v for k, v in vars(value).items() if k[:2] != "__" or inspect.isfunction(v)}
            return own, getattr(value, "__bases__", ())
        if inspect.isfunction(value):
            return (
                value.__name__
                if _is_library(value.__module__)
                else (value.__code__, _inputs(value))
            )
        try:
            value.__reduce_ex__(4)
        except Exception:  # an open file or a lock, say, which has no content to compare
            return type(value).__name__
        return None
