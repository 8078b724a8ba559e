"""Opening an exported model, and classifying files with it."""

import json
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

from dgutils.data.folders import walk
from dgutils.data.images import decode, is_image, quietly
from dgutils.errors import UserError
from dgutils.model.export import FILES, FORMAT
from dgutils.model.novelty import Novelty, Tally, appearance
from dgutils.model.stored_network import read_tensors, restored
from dgutils.network import Network
from dgutils.network.runtime import keep_freed_memory, repeatable

__all__: list[str] = []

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
                    with quietly():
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
        with repeatable(network.device):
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
        card = json.loads((file := folder / FILES[0]).read_bytes())
        if card["format"] > FORMAT:
            raise UserError(f"{folder} was exported by a newer dgutils. Upgrade to open it.")
        novelty = Novelty(**read_tensors(file := folder / FILES[2]))
        network = restored(card, read_tensors(file := folder / FILES[1]), device)
        return Model(card["class_names"], card, network, novelty)
    except UserError:
        raise
    except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"{file} is damaged, or does not fit the model's other files. Copy or export the "
            f"model again. The cause: {str(error)[:200]}"
        ) from error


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
