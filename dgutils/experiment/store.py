"""Runs on disk: JSON, safetensors and NumPy arrays. No file is ever left half written."""

import hashlib
import io
import json
import platform
import shutil
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError

from dgutils._version import __version__
from dgutils.data.home import DAMAGED, atomic_folder, home, locked, write_atomically
from dgutils.errors import UserError
from dgutils.model.stored_network import read_tensors, restored, serialised, stored_settings
from dgutils.network import Network
from dgutils.network.weights import is_whole
from dgutils.settings import Settings
from dgutils.training import History
from dgutils.training.averaging import Weights

__all__ = ["Run"]

FORMAT = 2


@dataclass(frozen=True)
class Fitted:
    """What fitting hands to the store."""

    record: dict[str, Any]
    network: Network
    arrays: dict[str, np.ndarray]
    snapshots: Sequence[Weights] = ()  # for `hindsight`; kept until the target is scored


@dataclass(frozen=True)
class Run:
    """A stored run. `record` is its run.json: settings, scores, history and versions."""

    folder: Path
    record: dict[str, Any] = field(repr=False)
    device: str = "auto"

    @property
    def id(self) -> str:
        return self.folder.name

    @property
    def settings(self) -> Settings:
        """As used: the policy, the metric and λ are filled in."""
        return stored_settings(self.record)

    @property
    def history(self) -> History:
        return History(**self.record["history"])

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """`val_` and `target_` `rows`, `labels`, `domains`, `features` and `probabilities`.

        A method with a second stage also keeps `train_features`.
        """
        path = self.folder / "arrays.npz"
        with _intact(path), path.open("rb") as file, np.load(file) as stored:
            return dict(stored)

    def network(self) -> Network:
        """The selected weights, ready to predict."""
        state = _weights(self.folder / "weights.safetensors")
        if body := self.record["body"]:
            state |= _weights(self.folder.parent / body / "weights.safetensors")
        return restored(self.record, state, self.device)


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def run_folder(identity: Mapping[str, Any]) -> Path:
    return home() / "runs" / short_hash(identity)


def stored_run(
    identity: Mapping[str, Any], device: str, fit: Callable[[Path], Fitted]
) -> tuple[Run, Network | None]:
    """The run with this identity, and its network if it had to be fitted just now.

    `fit` is given the file in which to keep its progress.
    """
    folder, network = run_folder(identity), None
    if not folder.is_dir():
        unfinished = home() / "unfinished" / folder.name
        # A second process that wants the same run waits for it.
        with locked(folder.name):
            if not folder.is_dir():
                for draft in folder.parent.glob(f".draft-{folder.name}-*"):  # of a killed process
                    shutil.rmtree(draft, ignore_errors=True)
                _write(folder, identity, fitted := fit(unfinished / "checkpoint.pt"))
                network = fitted.network
            shutil.rmtree(unfinished, ignore_errors=True)
    return open_run(folder, device), network


def open_run(folder: Path, device: str) -> Run:
    with _intact(folder / "run.json"):
        record = json.loads((folder / "run.json").read_bytes())
    if record["format"] > FORMAT:
        raise UserError(f"The run in {folder} was stored by a newer dgutils. Upgrade to open it.")
    return Run(folder, record, device)


def snapshots(run: Run) -> Iterator[Weights]:
    return map(_weights, sorted(run.folder.glob("snapshot-*")))


def add_scores(run: Run, record: Mapping[str, Any], arrays: Mapping[str, np.ndarray]) -> Run:
    """Add to a run whose lock is held. The record goes last, so a kill leaves it unscored."""
    for draft in run.folder.glob(".draft-*"):
        draft.unlink()
    write_atomically(run.folder / "arrays.npz", _packed({**run.arrays, **arrays}))
    write_atomically(
        run.folder / "run.json", json.dumps({**run.record, **record}, indent=1).encode()
    )
    for file in run.folder.glob("snapshot-*"):
        file.unlink()
    return open_run(run.folder, run.device)


def lacks_body(run: Run) -> bool:
    """Whether it is a run on a frozen backbone, whose shared weights are missing or cut short."""
    body = run.record["body"]
    return bool(body) and not is_whole(run.folder.parent / body / "weights.safetensors")


def write_body(name: str, network: Network) -> None:
    """One copy serves every run on a frozen backbone."""
    state, learned = network.state_dict(), network.learned()
    fixed = {key: state[key] for key in state if key not in learned}
    with locked(name):
        write_atomically(home() / "runs" / name / "weights.safetensors", serialised(fixed))


@contextmanager
def _intact(file: Path) -> Iterator[None]:
    try:
        yield
    except PermissionError:
        raise
    except (*DAMAGED, SafetensorError) as error:
        raise UserError(
            f"{file} is damaged or missing. Delete its folder, and ask for the run again."
        ) from error


def _weights(file: Path) -> Weights:
    with _intact(file):
        return read_tensors(file)


def _write(folder: Path, identity: Mapping[str, Any], fitted: Fitted) -> None:
    versions = {name: version(name) for name in ("torch", "torchvision", "numpy")}
    versions |= {"dgutils": __version__, "python": platform.python_version()}
    record = {"format": FORMAT, "identity": identity, "versions": versions} | fitted.record
    if lacks_body(Run(folder, record)):
        write_body(fitted.record["body"], fitted.network)
    with atomic_folder(folder) as draft:
        (draft / "run.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
        (draft / "weights.safetensors").write_bytes(serialised(fitted.network.learned()))
        (draft / "arrays.npz").write_bytes(_packed(fitted.arrays))
        for index, weights in enumerate(fitted.snapshots):
            (draft / f"snapshot-{index:09}.safetensors").write_bytes(serialised(weights))


def _packed(arrays: Mapping[str, np.ndarray]) -> memoryview:
    np.savez(buffer := io.BytesIO(), allow_pickle=False, **arrays)
    return buffer.getbuffer()
