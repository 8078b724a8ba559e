"""Writing a trained network as a model."""

import json
import os
import shutil
from pathlib import Path
from typing import Any

import numpy as np
from torch import Tensor

from dgutils._version import __version__
from dgutils.data.home import atomic_folder
from dgutils.errors import UserError
from dgutils.model.novelty import Novelty, appearance
from dgutils.model.stored_network import Description, built_in_method, serialised
from dgutils.network import Network
from dgutils.settings import Settings
from dgutils.sources import Images, Sources, frozen

__all__: list[str] = []

FORMAT = 2
FILES = ("model.json", "weights.safetensors", "novelty.safetensors")
REMEMBERED, CALIBRATING = 2000, 1000  # at most, of training and of validation images


def check_replaceable(folder: Path) -> None:
    if folder.exists() and not (
        folder.is_dir()
        and all(file.name in FILES or file.name[0] == "." for file in folder.iterdir())
    ):
        raise UserError(
            f"{folder} holds something other than a model. Move it, or export elsewhere."
        )


def write_model(
    folder: Path, network: Network, record: Description, run_id: str, sources: Sources
) -> Path:
    folder = folder.expanduser().resolve()
    check_replaceable(folder)
    settings, method = network.settings, built_in_method(record)
    parts = sources.train.sample(REMEMBERED), sources.validation.sample(CALIBRATING)
    novelty = Novelty.calibrated(*(_described(network, part) for part in parts))
    card = {
        "format": FORMAT,
        "dgutils": __version__,
        "method": record["method"],
        "registered": method is None,
        "citation": method.citation if method else "",
        "run_id": run_id,
        "class_names": record["class_names"],
        "source_domains": [record["domain_names"][i] for i in np.unique(sources.train.domains)],
        "val_score": record["scores"]["val_score"],
        "preprocessing": {
            "resize": "RGB, squashed to a square, antialiased bilinear, scaled from 0 to 1",
            "size": settings.size,
            "mean": network.backbone.mean.flatten().tolist(),
            "std": network.backbone.std.flatten().tolist(),
        },
        "settings": _portable(settings),
    }
    # An earlier model stays until this one is whole.
    new, old = (folder.with_name(f".{age}-{os.getpid()}-{folder.name}") for age in ("new", "old"))
    with atomic_folder(new) as draft:
        (draft / FILES[0]).write_text(json.dumps(card, indent=1), encoding="utf-8")
        (draft / FILES[1]).write_bytes(serialised(network.state_dict()))
        (draft / FILES[2]).write_bytes(serialised(vars(novelty)))
    if folder.exists():
        folder.rename(old)
    new.rename(folder)
    shutil.rmtree(old, ignore_errors=True)
    return folder


def _portable(settings: Settings) -> dict[str, Any]:
    return settings.model_dump(mode="json") | {
        "weights": Path(settings.weights).name,
        "device": "auto",
    }


def _described(network: Network, images: Images) -> tuple[Tensor, Tensor]:
    if images.cache:
        features = frozen.clean(network, images)
    else:
        features = network.over(images, network.backbone.extract, None, "novelty")
    return features, network.over(images, appearance, None, "novelty")
