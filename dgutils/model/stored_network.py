"""A network as a run or a model stores it: a description in JSON, and safetensors."""

from collections.abc import Mapping
from pathlib import Path
from typing import Any

import torch
from safetensors.torch import load, save
from torch import Tensor

from dgutils.methods import BUILT_IN, RESERVED
from dgutils.methods.gnndm import PairwiseNetwork
from dgutils.methods.method import Method
from dgutils.network import Network
from dgutils.network.runtime import choose_device, seeded
from dgutils.settings import Settings
from dgutils.settings.schema import StoredSettings

__all__: list[str] = []

Description = Mapping[str, Any]  # a run.json or a model.json


def built_in_method(description: Description) -> Method | None:
    """None for a user's method, even if one of ours has come to share its name."""
    name = description["method"]
    return None if description.get("registered", name not in RESERVED) else BUILT_IN.get(name)


def stored_settings(description: Description) -> Settings:
    values, method = description["settings"], built_in_method(description)
    if method:
        return method.options(**values)
    return (Settings if values.keys() <= Settings.model_fields.keys() else StoredSettings)(**values)


def restored(description: Description, state: Mapping[str, Tensor], device: str) -> Network:
    chosen, method = choose_device(device), built_in_method(description)
    kind = method.network if method else Network
    with seeded(0, chosen):
        network = kind(stored_settings(description), len(description["class_names"]))
    if description["format"] == 1 and isinstance(network, PairwiseNetwork):  # it was not centred
        state = {"centre": torch.zeros_like(network.centre), **state}
    network.load_state_dict(state)
    return network.place(chosen).eval()


def read_tensors(file: Path) -> dict[str, Tensor]:
    """Read, not mapped: Windows cannot replace a mapped file, and elsewhere it could change."""
    return load(file.read_bytes())


def serialised(state: Mapping[str, Tensor]) -> bytes:
    # Copied, since safetensors refuses tensors that share memory.
    layout = torch.contiguous_format
    return save({key: value.cpu().clone(memory_format=layout) for key, value in state.items()})
