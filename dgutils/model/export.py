"""Writing a trained network as a model."""

import json
import shutil
from pathlib import Path
from typing import Any, NamedTuple
from uuid import uuid4

import numpy as np
import torch
from torch import Tensor

from dgutils._version import __version__
from dgutils.data import cache
from dgutils.data.home import locked, write_atomically
from dgutils.errors import UserError
from dgutils.model import thumbnails
from dgutils.model.calibration import Calibration
from dgutils.model.novelty import Novelty, appearance
from dgutils.model.stored_network import Description, built_in_method, read_tensors, serialised
from dgutils.network import Network
from dgutils.network.runtime import repeatable
from dgutils.settings import Settings
from dgutils.sources import Images, Sources, frozen

__all__: list[str] = []

FORMAT = 3
FILES = ("model.json", "weights.safetensors", "novelty.safetensors", "reference.safetensors")
REMEMBERED, CALIBRATING = 2000, 1000  # at most, of training and of validation images
HELD_OUT = ("confidence", "right", "domains")  # a calibration's arrays


class Examples(NamedTuple):
    """Some training images, as the classifier sees them."""

    features: Tensor
    labels: Tensor


def check_replaceable(folder: Path) -> None:
    """Hidden files, such as `.git`, may be there too. They are left alone."""
    names = {file.name for file in folder.glob("[!.]*")}
    is_model = FILES[2] in names and names <= set(FILES)  # other tools use the other two names
    if folder.is_file() or (names and not is_model):
        raise UserError(
            f"{folder} holds something other than a model. Move it, or export elsewhere."
        )


def write_model(
    folder: Path,
    network: Network,
    record: Description,
    sources: Sources,
    calibration: Calibration | None,
) -> Path:
    """`record` is the run's, with its `run_id` and `held_out` scores."""
    check_replaceable(folder.expanduser())
    settings, method = network.settings, built_in_method(record)
    parts = sources.train.sample(REMEMBERED), sources.validation.sample(CALIBRATING)
    remembered, calibrating = (_described(network, part) for part in parts)
    with torch.no_grad(), repeatable(network.device):
        features = network.eval().features(remembered[0]).cpu()
    examples = Examples(features, torch.as_tensor(parts[0].labels))
    thumbnails.keep(record["run_id"], parts[0], settings.size)
    card = {
        "format": FORMAT,
        "dgutils": __version__,
        "method": record["method"],
        "registered": method is None,
        "citation": method.citation if method else "",
        "run_id": record["run_id"],
        "class_names": record["class_names"],
        "source_domains": [record["domain_names"][i] for i in np.unique(sources.train.domains)],
        "val_score": record["scores"]["val_score"],
        "held_out": record["held_out"],
        "calibration": calibration
        and {"temperature": calibration.temperature, "error": calibration.error},
        "preprocessing": {
            "resize": "RGB, squashed to a square, antialiased bilinear, scaled from 0 to 1",
            "size": settings.size,
            "mean": network.backbone.mean.flatten().tolist(),
            "std": network.backbone.std.flatten().tolist(),
        },
        "settings": _portable(settings),
    }
    novelty = Novelty.calibrated(remembered, calibrating)
    return write_files(folder, card, network, novelty, examples, calibration)


def write_files(
    folder: Path,
    card: Description,
    network: Network,
    novelty: Novelty,
    examples: Examples,
    calibration: Calibration | None,
) -> Path:
    check_replaceable(folder := folder.expanduser().resolve())
    reference = examples._asdict()
    if calibration:
        reference |= {name: torch.as_tensor(getattr(calibration, name)) for name in HELD_OUT}
    tensors = network.state_dict(), vars(novelty), reference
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


def read_reference(card: Description, file: Path) -> tuple[Examples, Calibration | None]:
    tensors = read_tensors(file)
    examples = Examples(tensors["features"], tensors["labels"])
    if not card["calibration"]:
        return examples, None
    arrays: Any = {name: tensors[name].numpy() for name in HELD_OUT}
    return examples, Calibration(**card["calibration"], **arrays)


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
