"""Finished runs on disk: JSON, safetensors and NumPy arrays, written whole or not at all."""

import hashlib
import json
import platform
import shutil
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from importlib.metadata import version
from pathlib import Path
from typing import Any

import numpy as np
import torch
from safetensors.torch import load_file, save
from torch import Tensor

from dgutils import __version__
from dgutils.errors import UserError
from dgutils.home import atomic_folder, home, locked
from dgutils.methods import network_class
from dgutils.methods.gnndm import PairwiseNetwork
from dgutils.network import Network
from dgutils.runtime import choose_device, seeded
from dgutils.settings import Settings
from dgutils.training import History

__all__ = ["Run"]

FORMAT = 2


@dataclass(frozen=True)
class Result:
    """What training hands to the store."""

    record: dict[str, Any]
    network: Network
    arrays: dict[str, np.ndarray] = field(default_factory=dict)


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
        return Settings(**self.record["settings"])

    @property
    def history(self) -> History:
        return History(**self.record["history"])

    @cached_property
    def arrays(self) -> dict[str, np.ndarray]:
        """`val_` and `target_` `rows`, `labels`, `domains`, `features` and `probabilities`.

        A method with a second stage also keeps `train_features`.
        """
        with np.load(self.folder / "arrays.npz") as stored:
            return dict(stored)

    def network(self) -> Network:
        """The selected weights, ready to predict."""
        state = load_file(self.folder / "weights.safetensors")
        if body := self.record["body"]:
            state |= load_file(self.folder.parent / body / "weights.safetensors")
        return restored(self.record, state, self.device)


def restored(record: Mapping[str, Any], state: Mapping[str, Tensor], device: str) -> Network:
    """The network that a run's record, or a model's card, describes."""
    chosen, kind = choose_device(device), network_class(record["method"])
    with seeded(0, chosen):
        network = kind(Settings(**record["settings"]), len(record["class_names"]))
    if record["format"] == 1 and isinstance(network, PairwiseNetwork):  # it was not centred
        state = {"centre": torch.zeros_like(network.centre), **state}
    network.load_state_dict(state)
    return network.place(chosen).eval()


def short_hash(value: object) -> str:
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def run_folder(identity: Mapping[str, Any]) -> Path:
    return home() / "runs" / short_hash(identity)


def stored_run(
    identity: Mapping[str, Any], device: str, train: Callable[[Path], Result]
) -> tuple[Run, bool]:
    """The run with this identity, and whether it had to be trained.

    `train` is given the file in which to keep its progress.
    """
    folder, trained = run_folder(identity), False
    if not folder.is_dir():
        unfinished = home() / "unfinished" / folder.name
        # A second process that wants the same run waits for it.
        with locked(folder.name):
            if trained := not folder.is_dir():
                for draft in folder.parent.glob(f".draft-{folder.name}-*"):  # of a killed process
                    shutil.rmtree(draft, ignore_errors=True)
                _write(folder, identity, train(unfinished / "checkpoint.pt"))
            shutil.rmtree(unfinished, ignore_errors=True)
    return Run(folder, _read_record(folder), device), trained


def serialised(state: Mapping[str, Tensor]) -> bytes:
    # Copied, since safetensors refuses tensors that share memory.
    layout = torch.contiguous_format
    return save({key: value.cpu().clone(memory_format=layout) for key, value in state.items()})


def _write(folder: Path, identity: Mapping[str, Any], result: Result) -> None:
    versions = {name: version(name) for name in ("torch", "torchvision", "numpy")}
    versions |= {"dgutils": __version__, "python": platform.python_version()}
    record = {"format": FORMAT, "identity": identity, "versions": versions} | result.record
    learned, body = result.network.learned(), folder.parent / str(record["body"])
    if record["body"] and not body.is_dir():  # one copy serves every run on a frozen backbone
        state = result.network.state_dict()
        with atomic_folder(body) as draft:
            fixed = {key: state[key] for key in state if key not in learned}
            (draft / "weights.safetensors").write_bytes(serialised(fixed))
    with atomic_folder(folder) as draft:
        (draft / "run.json").write_text(json.dumps(record, indent=1), encoding="utf-8")
        (draft / "weights.safetensors").write_bytes(serialised(learned))
        np.savez(draft / "arrays.npz", allow_pickle=False, **result.arrays)


def _read_record(folder: Path) -> dict[str, Any]:
    try:
        record = json.loads((folder / "run.json").read_bytes())
    except (OSError, ValueError) as error:
        raise UserError(f"The run in {folder} is damaged. Delete it to train it again.") from error
    if record["format"] > FORMAT:
        raise UserError(f"The run in {folder} was stored by a newer dgutils. Upgrade to open it.")
    return record
