"""The state of an unfinished run, saved between epochs."""

import io
import time
import warnings
import zipfile
from pathlib import Path
from typing import Any

import torch
from torch import Tensor
from torch.optim import Optimizer
from torch.utils._pytree import tree_map_only

from dgutils.data.home import write_atomically
from dgutils.network import Network

__all__: list[str] = []

SHARE_OF_TIME = 0.05  # the most that saving may take; epochs that are too short skip it


class Checkpoint:
    """`parts` have a state dict. With no `path`, nothing is saved."""

    def __init__(self, path: Path | None, network: Network, *parts: Any) -> None:
        self.path, self.network, self.parts, self.due = path, network, parts, 0.0

    def restore(self) -> dict[str, Any] | None:
        """Put every part back, and return what else was saved. Any device may have saved it."""
        if not (self.path and self.path.exists()):
            return None
        try:
            weights, memory, states, progress = self._read(self.path)
        except Exception:  # whatever is wrong with the file, the remedy is the same
            warnings.warn(f"{self.path} is damaged, so the run starts afresh.", stacklevel=2)
            return None
        self.network.load_state_dict(weights, strict=False)
        self.network.memory = memory
        for part, state in zip(self.parts, states, strict=True):
            if isinstance(part, Optimizer):
                _restore_optimizer(part, state)
            elif state:  # a scaler has none unless it ran in float16
                part.load_state_dict(state)
        return progress

    def save(self, progress: dict[str, Any]) -> None:
        if not self.path or (started := time.monotonic()) < self.due:
            return
        state = {"network": self.network.learned(), "memory": self.network.memory}
        state |= {"parts": [part.state_dict() for part in self.parts], "progress": progress}  # type: ignore[dict-item]
        torch.save(state, buffer := io.BytesIO())
        write_atomically(self.path, buffer.getbuffer())
        self.due = started + (time.monotonic() - started) / SHARE_OF_TIME

    def _read(self, path: Path) -> tuple[Any, ...]:
        with zipfile.ZipFile(path) as archive:
            if archive.testzip():  # torch writes checksums, and does not read them
                raise ValueError("a wrong checksum")
        saved = torch.load(path, "cpu", weights_only=True)
        found = saved["network"], saved["memory"], saved["parts"], saved["progress"]
        return tree_map_only(Tensor, self._placed, found)

    def _placed(self, values: Tensor) -> Tensor:
        device = self.network.device
        return (values.contiguous() if device.type == "mps" else values).to(device)


def _restore_optimizer(optimizer: Optimizer, saved: dict[str, Any]) -> None:
    """Which kernel steps, and the memory layout, are this device's affair."""
    groups = [group | {"fused": optimizer.defaults["fused"]} for group in saved["param_groups"]]
    optimizer.load_state_dict(saved | {"param_groups": groups})
    for weight, state in optimizer.state.items():
        for name in state.keys() - {"step"}:  # a fused step pairs them by their place in memory
            state[name] = torch.empty_like(weight).copy_(state[name])
