"""Writing a trained network as a model."""

import json
import shutil
from pathlib import Path
from typing import Any
from uuid import uuid4

import numpy as np
from torch import Tensor

from dgutils._version import __version__
from dgutils.data import cache
from dgutils.data.home import locked, write_atomically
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
    """Hidden files, such as `.git`, may be there too. They are left alone."""
    names = {file.name for file in folder.glob("[!.]*")}
    is_model = FILES[2] in names and names <= set(FILES)  # other tools use the other two names
    if folder.is_file() or (names and not is_model):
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
    tensors = network.state_dict(), vars(novelty)
    contents = json.dumps(card, indent=1).encode(), *map(serialised, tensors)
    # An earlier model stays until this one is written. The card goes first and comes last, so that
    # no mixture of the two can be opened.
    draft = folder / f".draft-{uuid4().hex}"
    with locked(f"export-{cache.digest(str(folder))}"):
        try:
            for name, content in zip(FILES, contents, strict=True):
                write_atomically(draft / name, content)
            (folder / FILES[0]).unlink(missing_ok=True)
            for name in reversed(FILES):
                (draft / name).replace(folder / name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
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
