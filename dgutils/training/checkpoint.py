"""The state of an unfinished run, saved between epochs."""

import io
import time
from pathlib import Path
from typing import Any

import torch

from dgutils.data.home import write_atomically
from dgutils.network import Network

__all__: list[str] = []

SHARE_OF_TIME = 0.05  # the most that saving may take; epochs that are too short skip it


class Checkpoint:
    """`parts` have a state dict. With no `path`, nothing is saved."""

    def __init__(self, path: Path | None, network: Network, *parts: Any) -> None:
        self.path, self.network, self.parts, self.due = path, network, parts, 0.0

    def restore(self) -> dict[str, Any] | None:
        """Put every part back, and return what else was saved."""
        if not (self.path and self.path.exists()):
            return None
        saved = torch.load(self.path, self.network.device, weights_only=True)
        self.network.load_state_dict(saved["network"], strict=False)
        self.network.memory = saved["memory"]
        for part, state in zip(self.parts, saved["parts"], strict=True):
            part.load_state_dict(state)
        return saved["progress"]

    def save(self, progress: dict[str, Any]) -> None:
        if not self.path or (started := time.monotonic()) < self.due:
            return
        state = {"network": self.network.learned(), "memory": self.network.memory}
        state |= {"parts": [part.state_dict() for part in self.parts], "progress": progress}  # type: ignore[dict-item]
        torch.save(state, buffer := io.BytesIO())
        write_atomically(self.path, buffer.getbuffer())
        self.due = started + (time.monotonic() - started) / SHARE_OF_TIME
