"""Opening an exported model, and classifying images with it."""

import json
import warnings
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

import numpy as np
import pandas as pd
import torch
from safetensors import SafetensorError
from torch import Tensor

from dgutils.data.images import decode, quietly
from dgutils.errors import UserError
from dgutils.model.calibration import Calibration, tempered
from dgutils.model.export import FILES, FORMAT, Examples, read_reference
from dgutils.model.inputs import Given, Input, inputs
from dgutils.model.novelty import Novelty, Tally, appearance
from dgutils.model.stored_network import read_tensors, restored
from dgutils.network import Network
from dgutils.network.runtime import keep_freed_memory, repeatable

__all__: list[str] = []

T = TypeVar("T")


class Seen(NamedTuple):
    """What a model made of one image."""

    features: Tensor
    probabilities: np.ndarray
    novelty: float


@dataclass(frozen=True, eq=False)
class Model:
    class_names: list[str]
    card: dict[str, Any] = field(repr=False)  # its model.json
    _network: Network = field(repr=False)
    _novelty: Novelty = field(repr=False)
    _examples: Examples | None = field(default=None, repr=False)
    calibration: Calibration | None = field(default=None, repr=False)

    @property
    def columns(self) -> list[str]:
        return ["path", "label", *(f"p_{name}" for name in self.class_names), "novelty"]

    def predict(self, paths: Given, abstain: float | None = None) -> pd.DataFrame:
        """A row for each image: files, folders, Pillow images, arrays or bytes. See `stream`."""
        return pd.DataFrame(self.stream(paths, abstain), columns=columns(self, abstain))

    def stream(self, paths: Given, abstain: float | None = None) -> Iterator[dict[str, Any]]:
        """The same rows one by one, in constant memory.

        `abstain`, such as 0.99, adds `confidence`, and `accepted` for answers as confident as those
        that reached this accuracy on every held-out domain.
        An unreadable file gets a warning, and a row with no label. There is another warning at the
        end if the images promise a lower accuracy than any held-out domain had.
        """
        least = None
        if abstain is not None:
            least = needed(self.calibration, "abstain").least_confidence(abstain)
        return self._rows(inputs(paths), least)

    def _rows(self, images: Iterator[Input], least: float | None) -> Iterator[dict[str, Any]]:
        if least == np.inf:
            message = "No answers reached that accuracy on the held-out domains: none is accepted."
            warnings.warn(message, stacklevel=2)
        tally, known, passed, names = Tally(), self.calibration, np.zeros(2, int), self.columns
        for image, seen in self._looked_at(images):
            values, confidence = [], None
            if seen:
                label = self.class_names[seen.probabilities.argmax()]
                values = [label, *seen.probabilities.tolist(), seen.novelty]
                confidence = float(seen.probabilities.max())
                passed += known.passes(confidence) if known else 0
                tally.add(seen.novelty)
            row = dict(zip(names, [image.name, *values], strict=False))
            if least is not None:
                row |= {"confidence": confidence, "accepted": (confidence or 0) >= least}
            yield row
        if message := known.warning(passed, tally.total) if known else tally.warning():
            warnings.warn(message, stacklevel=2)

    def _looked_at(self, images: Iterator[Input]) -> Iterator[tuple[Input, Seen | None]]:
        """Each batch is decoded while the one before it is classified."""

        def attempt(image: Input) -> np.ndarray | str:
            try:
                return decode(image.content, self._network.settings.size)
            except UserError as error:
                return f"Cannot read {image.name}: {error}."

        keep_freed_memory()
        count, ready = min(256, self._network.batch_count()), list[Any]()
        with ThreadPoolExecutor(1) as decoder:
            while (some := list(islice(images, count))) or ready:
                with quietly():
                    coming = decoder.submit(list, map(attempt, some))
                    found = self._classified([p for _, p in ready if not isinstance(p, str)])
                    earlier, ready = ready, list(zip(some, coming.result(), strict=True))
                for image, pixels in earlier:
                    if failed := isinstance(pixels, str):
                        warnings.warn(pixels, stacklevel=3)
                    yield image, None if failed else next(found)

    @torch.no_grad()
    def _classified(self, pixels: list[np.ndarray]) -> Iterator[Seen]:
        if not pixels:
            return iter(())
        network = self._network
        stacked = torch.as_tensor(np.stack(pixels), device=network.device)
        images = stacked.permute(0, 3, 1, 2).contiguous().float().div_(255)
        with repeatable(network.device):
            extracted = network.backbone.extract(images)
            features = network.features(extracted)
        novelty = self._novelty(extracted, appearance(images)).tolist()
        return map(Seen, features.cpu().clone(), self._probabilities(features), novelty)

    def _probabilities(self, features: Tensor) -> np.ndarray:
        found = self._network.probabilities(features)
        return tempered(found, self.calibration.temperature) if self.calibration else found


def columns(model: Model, abstain: float | None) -> list[str]:
    return model.columns + ["confidence", "accepted"] * (abstain is not None)


def needed(part: T | None, purpose: str) -> T:
    if part is None:
        raise UserError(
            f"This model lacks what {purpose} needs: it is from an earlier dgutils, or was "
            "exported without a rehearsal. It still predicts. For more, deploy again."
        )
    return part


def load_model(folder: str | Path, device: str = "auto") -> Model:
    """Open an exported model. It runs no pickle, and needs neither the network nor the data."""
    folder = model_in(folder)
    if missing := [name for name in FILES[:3] if not (folder / name).is_file()]:
        raise UserError(f"{folder} is not an exported model: it has no {missing[0]}.")
    try:
        card = json.loads((file := folder / FILES[0]).read_bytes())
        if card["format"] > FORMAT:
            raise UserError(f"{folder} was exported by a newer dgutils. Upgrade to open it.")
        novelty = Novelty(**read_tensors(file := folder / FILES[2]))
        reference = read_reference(card, file := folder / FILES[3]) if card["format"] > 2 else ()
        network = restored(card, read_tensors(file := folder / FILES[1]), device)
        return Model(card["class_names"], card, network, novelty, *reference)
    except UserError:
        raise
    except FileNotFoundError:
        raise UserError(f"{folder} lacks {file.name}. Copy the model's whole folder.") from None
    except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"{file} is damaged, or does not fit the model's other files. Copy or export the "
            f"model again. The cause: {str(error)[:200]}"
        ) from error


def model_in(folder: str | Path) -> Path:
    """A model's own folder, given that or the report that holds it."""
    folder = Path(folder).expanduser()
    return folder / "model" if (folder / "model" / FILES[0]).is_file() else folder
