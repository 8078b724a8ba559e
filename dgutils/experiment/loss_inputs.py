"""What a user's loss reads from outside itself: globals, closures, defaults and helpers.

These enter its runs' ids. Otherwise a grid over a notebook's `weight` would train only once.
"""

import dis
import hashlib
import inspect
import pickle
import random
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from importlib import import_module
from numbers import Real
from pathlib import Path
from types import CodeType, MappingProxyType, SimpleNamespace
from typing import Any

import numpy as np
import torch

from dgutils.data import Domains
from dgutils.data.home import home

__all__: list[str] = []

Function = Callable[..., Any]

GENERATORS = (random.Random, np.random.RandomState, np.random.Generator, torch.Generator)
DISPLAYS = ("tqdm", "matplotlib", "IPython", "ipywidgets")  # which a loss only writes to
# From a name and its digest after some training to its digest before any.
_WRITTEN: dict[tuple[str, str], str] = {}


def digests(loss: Function) -> dict[str, str]:
    return {name: _WRITTEN.get((name, now), now) for name, now in _as_they_are(loss).items()}


def whole_digest(loss: Function) -> str:
    """Of its own code too."""
    return _digest(repr((_digest(getattr(loss, "__code__", loss)), digests(loss))))


def plain_values(loss: Function) -> dict[str, object]:
    """The numbers and single words among them, by which a table can tell its runs apart."""
    code = getattr(loss := inspect.unwrap(loss), "__code__", None)
    assigned = _operands(code, "STORE_GLOBAL", "STORE_DEREF") if code else ()
    return {
        name: value
        for name, value in _inputs(loss).items()
        if name not in assigned
        and (isinstance(value, Real) or (isinstance(value, str) and value.isalpha()))
    }


def state(loss: Function) -> dict[tuple[Any, str], str]:
    """A digest of each value that it or its helpers read, by the function and the value's name."""
    found, functions = {}, [loss]
    for function in functions:
        for name, value in _inputs(function).items():
            if inspect.isfunction(value) and not _is_library(value.__module__):
                functions += [value] if value not in functions else []
                value = vars(value)
            found[function, name] = _digest(value)
    return found


@contextmanager
def training(loss: Function) -> Iterator[None]:
    """What a loss changes by itself, such as a list that it logs to, does not make a new run."""
    before = _as_they_are(loss)
    try:
        yield
    finally:
        for name, after in _as_they_are(loss).items():
            if after != (was := before.get(name, after)):
                _WRITTEN[name, after] = _WRITTEN.get((name, was), was)


def _as_they_are(loss: Function) -> dict[str, str]:
    return {name: _digest(value) for name, value in _inputs(loss).items()}


def _digest(value: Any) -> str:
    digest = hashlib.sha256()
    _Describer(SimpleNamespace(write=digest.update)).dump(value)
    return digest.hexdigest()[:12]


def _inputs(function: Any) -> dict[str, Any]:
    """By name, less what it imports from libraries."""
    if inspect.ismethod(function):
        return _inputs(function.__func__) | {"self": function.__self__}
    if not inspect.isfunction(function):
        return {} if inspect.isroutine(function) else {"self": function}
    code, found = function.__code__, outside(function)
    for name in _operands(code, "IMPORT_NAME"):
        with suppress(ImportError, ValueError):  # it is optional, or relative
            found[name] = import_module(name)
    last_first = reversed(code.co_varnames[: code.co_argcount])
    found |= dict(zip(last_first, reversed(function.__defaults__ or ()), strict=False))
    found |= function.__kwdefaults__ or {}
    return {name: found[name] for name in sorted(found) if not _is_import(name, found[name])}


def outside(function: Any) -> dict[str, Any]:
    """The globals that it reads, and its closure."""
    code, scope = function.__code__, function.__globals__
    found = {n: scope[n] for n in _operands(code, "LOAD_GLOBAL", "LOAD_NAME") if n in scope}
    for name, cell in zip(code.co_freevars, function.__closure__ or (), strict=True):
        with suppress(ValueError):  # it is not assigned yet
            found[name] = cell.cell_contents
    return found


def _operands(code: CodeType, *instructions: str) -> set[str]:
    """Of these instructions, in the code and in the lambdas and comprehensions inside it."""
    own = {step.argval for step in dis.get_instructions(code) if step.opname in instructions}
    nested = filter(inspect.iscode, code.co_consts)
    return own.union(*(_operands(each, *instructions) for each in nested))


def _is_import(name: str, value: Any) -> bool:
    """`penalty = F.mse_loss` is a choice, and so is not one."""
    if inspect.ismodule(value):
        return _is_library(value.__name__)
    is_code = inspect.isroutine(value) or inspect.isclass(value)
    return is_code and getattr(value, "__name__", "") == name and _is_library(value.__module__)


def _is_library(module: str | None) -> bool:
    package = (module or "builtins").partition(".")[0]
    if package in ("dgutils", "torch", "numpy", *sys.stdlib_module_names):
        return True
    file = getattr(sys.modules.get(package), "__file__", None) or ""
    return package != "__main__" and any(f"{kind}-packages" in file for kind in ("site", "dist"))


class _Describer(pickle.Pickler):
    """Pickles a value by its content, and the user's own code by what it does and reads."""

    def __init__(self, file: Any) -> None:
        super().__init__(file, protocol=4)
        self.seen: dict[int, tuple[int, Any]] = {}  # which also keeps each id in use

    def persistent_id(self, value: Any) -> Any:
        """What stands in for a value; None leaves it to pickle."""
        if isinstance(value, str | bytes | int | float | tuple | list | dict | None):
            return None
        if id(value) in self.seen:
            return "again", self.seen[id(value)][0]
        self.seen[id(value)] = len(self.seen), value
        return _code_stand_in(value) or _data_stand_in(value)


def _code_stand_in(value: Any) -> Any:
    match value:
        case CodeType():
            return value.co_code, value.co_names, value.co_consts
        case property():
            return [value.fget]
        case torch.jit.ScriptFunction() | torch.jit.ScriptModule():
            return value.code, list(getattr(value, "parameters", list)())
    if inspect.ismodule(value) or inspect.isclass(value):
        if _is_library(value.__name__ if inspect.ismodule(value) else value.__module__):
            return value.__name__
        own = {k: v for k, v in vars(value).items() if k[:2] != "__" or inspect.isfunction(v)}
        return own, getattr(value, "__bases__", ())
    if inspect.isfunction(value):
        is_theirs = not _is_library(value.__module__)
        return (value.__code__, _inputs(value), vars(value)) if is_theirs else value.__name__
    wrapped = inspect.isroutine(value) and getattr(value, "__wrapped__", None)  # by `cache`, say
    return [wrapped] if wrapped and not inspect.ismethod(value) else None


def _data_stand_in(value: Any) -> Any:
    match value:
        case torch.Tensor():
            content = value.detach().to_dense().cpu().contiguous().flatten().view(torch.uint8)
            return (
                str(value.dtype),
                tuple(value.shape),
                hashlib.sha256(content.numpy().data).digest(),
            )
        case np.memmap() if value.filename and Path(value.filename).is_relative_to(home()):
            return Path(value.filename).parent.name, value.shape  # the cache's name for its content
        case Domains():  # which gains attributes as they are first asked for
            return value.fingerprint, value.images.shape
        case set() | frozenset():
            return sorted(value, key=repr)
        case MappingProxyType():
            return dict(value)
    kind = type(value)
    if isinstance(value, GENERATORS) or kind.__module__.partition(".")[0] in DISPLAYS:
        return kind.__name__
    try:
        value.__reduce_ex__(4)
    except Exception:  # an open file or a lock, say, which has no content to compare
        return kind.__name__
    return None
