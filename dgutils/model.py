"""An exported model: a folder of safetensors and JSON that predicts with nothing else."""

import json
import os
import shutil
import warnings
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError
from safetensors.torch import load_file
from torch import Tensor

from dgutils import __version__
from dgutils.data.folders import walk
from dgutils.data.images import decode, is_image
from dgutils.errors import UserError
from dgutils.home import atomic_folder
from dgutils.network import Network
from dgutils.novelty import Novelty, Tally, appearance
from dgutils.runtime import keep_freed_memory
from dgutils.settings import Settings
from dgutils.sources import Images, Sources
from dgutils.store import Run, restored, serialised

__all__ = ["Model", "load_model"]

FORMAT = 2
FILES = ("model.json", "weights.safetensors", "novelty.safetensors")
REMEMBERED, CALIBRATING = 2000, 1000  # at most, of training and of validation images

Paths = str | Path | Iterable[str | Path]


@dataclass(frozen=True, eq=False)
class Model:
    class_names: list[str]
    card: dict[str, Any] = field(repr=False)  # its model.json
    _network: Network = field(repr=False)
    _novelty: Novelty = field(repr=False)

    @property
    def columns(self) -> list[str]:
        return ["path", "label", *(f"p_{name}" for name in self.class_names), "novelty"]

    def predict(self, paths: Paths) -> pd.DataFrame:
        """A row for each image in these files and folder trees. See `stream`."""
        return pd.DataFrame(self.stream(paths), columns=self.columns)

    def stream(self, paths: Paths) -> Iterator[dict[str, Any]]:
        """The same rows one by one, in constant memory.

        An unreadable file gets a warning, and a row with only its path. There is another warning
        at the end if the images look unlike every source domain.
        """
        return self._rows(_files(paths))

    def _rows(self, files: Iterator[Path]) -> Iterator[dict[str, Any]]:
        keep_freed_memory()
        tally, count = Tally(), min(256, self._network.batch_count())
        while some := list(islice(files, count)):
            pixels = {}
            for file in some:
                try:
                    pixels[file] = decode(file, self._network.settings.size)
                except UserError as error:
                    warnings.warn(f"Cannot read {file}: {error}.", stacklevel=2)
            found = dict(zip(pixels, self._classified(list(pixels.values())), strict=True))
            for file in some:
                if file in found:
                    tally.add(found[file][-1])
                yield dict(zip(self.columns, [str(file), *found.get(file, ())], strict=False))
        if message := tally.warning():
            warnings.warn(message, stacklevel=2)

    @torch.no_grad()
    def _classified(self, pixels: list[np.ndarray]) -> list[list[Any]]:
        if not pixels:
            return []
        network = self._network
        stacked = torch.as_tensor(np.stack(pixels), device=network.device)
        images = stacked.permute(0, 3, 1, 2).contiguous().float().div_(255)
        extracted = network.backbone.extract(images)
        probabilities = network.probabilities(network.features(extracted))
        novelty = self._novelty(extracted, appearance(images)).tolist()
        return [
            [self.class_names[row.argmax()], *row.tolist(), score]
            for row, score in zip(probabilities, novelty, strict=True)
        ]


def load_model(folder: str | Path, device: str = "auto") -> Model:
    """Open an exported model. It runs no pickle, and needs neither the network nor the data."""
    folder = Path(folder).expanduser()
    if (folder / "model" / FILES[0]).is_file():  # the report that holds it
        folder /= "model"
    if missing := [name for name in FILES if not (folder / name).is_file()]:
        raise UserError(f"{folder} is not an exported model: it has no {missing[0]}.")
    try:
        card = json.loads((folder / FILES[0]).read_bytes())
        if card["format"] > FORMAT:
            raise UserError(f"{folder} was exported by a newer dgutils. Upgrade to open it.")
        network = restored(card, load_file(folder / FILES[1]), device)
        return Model(card["class_names"], card, network, Novelty(**load_file(folder / FILES[2])))
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise UserError(f"The model in {folder} is damaged: {str(error)[:200]}") from error


def check_replaceable(folder: Path) -> None:
    if folder.exists() and not (
        folder.is_dir()
        and all(file.name in FILES or file.name[0] == "." for file in folder.iterdir())
    ):
        raise UserError(
            f"{folder} holds something other than a model. Move it, or export elsewhere."
        )


def write_model(folder: Path, run: Run, sources: Sources) -> Path:
    folder = folder.expanduser().resolve()
    check_replaceable(folder)
    network, settings = run.network(), run.settings
    parts = sources.train.sample(REMEMBERED), sources.validation.sample(CALIBRATING)
    novelty = Novelty.calibrated(*(_described(network, part) for part in parts))
    card = {
        "format": FORMAT,
        "dgutils": __version__,
        "method": run.record["method"],
        "run_id": run.id,
        "class_names": run.record["class_names"],
        "source_domains": [run.record["domain_names"][i] for i in np.unique(sources.train.domains)],
        "val_score": run.record["scores"]["val_score"],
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
        features = images.cache.clean(network, images)
    else:
        features = network.over(images, network.backbone.extract, None, "novelty")
    return features, network.over(images, appearance, None, "novelty")


def _files(paths: Paths) -> Iterator[Path]:
    """Every path is checked before the first is read."""
    given = [paths] if isinstance(paths, str | Path) else paths
    found = [Path(path).expanduser() for path in given]
    for path in found:
        if not path.exists():
            raise UserError(f"There is no file or folder at {path}.")
        if path.is_dir() and not any(map(is_image, walk(path))):
            raise UserError(f"There are no images in {path}.")
    return (
        file
        for path in found
        for file in (filter(is_image, walk(path)) if path.is_dir() else [path])
    )
