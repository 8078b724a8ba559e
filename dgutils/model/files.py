"""A model's folder: writing it without losing an earlier one, and opening any version of it."""

import json
import shutil
from dataclasses import replace
from itertools import count
from pathlib import Path
from typing import Any
from uuid import uuid4

import torch
from safetensors import SafetensorError

from dgutils.data import cache
from dgutils.data.home import atomic_folder, locked, write_atomically
from dgutils.errors import UserError
from dgutils.model.calibration import CERTIFIED, FAMILIAR, Calibration
from dgutils.model.memory import Examples, Known
from dgutils.model.novelty import Novelty
from dgutils.model.prediction import Model, needed
from dgutils.model.stored_network import read_tensors, restored, serialised

__all__: list[str] = []

FORMAT = 4
FILES = ("model.json", "weights.safetensors", "novelty.safetensors", "reference.safetensors")
ARRAYS = ("confidence", "right", "domains", "limits", "centre", "reach")  # of each calibration


def check_replaceable(folder: Path) -> None:
    """Hidden files, such as `.git`, may be there too. They are left alone."""
    names = {file.name for file in folder.glob("[!.]*")}
    is_model = FILES[2] in names and names <= set(FILES)  # other tools use the other two names
    if folder.is_file() or (names and not is_model):
        others = f" ({min(names - set(FILES))})" if names - set(FILES) else ""
        raise UserError(
            f"{folder} holds something other than a model{others}. Move it, or export elsewhere."
        )


def save(model: Model, folder: Path) -> Path:
    """A different model that is already there is first copied to FOLDER-earlier-N."""
    check_replaceable(folder := folder.expanduser().resolve())
    reference: dict[str, Any] = needed(model._examples, "saving")._asdict() | model._known._asdict()
    for each in model.calibrations:
        reference |= {f"{each.kind}.{name}": getattr(each, name) for name in ARRAYS}
    kinds = {c.kind: {"temperature": c.temperature, "error": c.error} for c in model.calibrations}
    card = model.card | {"format": FORMAT, "calibrations": kinds}
    reference = {name: torch.as_tensor(values) for name, values in reference.items()}
    tensors = model._network.state_dict(), vars(model._novelty), reference
    contents = json.dumps(card, indent=1).encode(), *map(serialised, tensors)
    # An earlier model stays until this one is written. The card goes first and comes last, so that
    # no mixture of the two can be opened.
    draft = folder / f".draft-{uuid4().hex}"
    with locked(f"export-{cache.digest(str(folder))}"):
        try:
            for name, content in zip(FILES, contents, strict=True):
                write_atomically(draft / name, content)
            if _is_another(folder, contents[1], draft):
                _keep_a_copy(folder)
            (folder / FILES[0]).unlink(missing_ok=True)
            for name in reversed(FILES):
                (draft / name).replace(folder / name)
        finally:
            shutil.rmtree(draft, ignore_errors=True)
    return folder


def _is_another(folder: Path, weights: bytes, draft: Path) -> bool:
    """Whether the folder holds what the draft does not: other weights, or other tests of them."""
    if not ((folder / FILES[0]).is_file() and (folder / FILES[1]).is_file()):
        return False
    try:
        old, new = (json.loads((place / FILES[0]).read_bytes()) for place in (folder, draft))
        had = {
            "held_out": old.get("held_out"),
            CERTIFIED: old.get("calibrations", {}).get(CERTIFIED),
        }
    except (ValueError, AttributeError):  # it is damaged, and may yet be mended
        return True
    has = {"held_out": new.get("held_out"), CERTIFIED: new["calibrations"].get(CERTIFIED)}
    return (
        any(had[key] not in (None, has[key]) for key in had)
        or (folder / FILES[1]).read_bytes() != weights
    )


def _keep_a_copy(folder: Path) -> None:
    places = (folder.with_name(f"{folder.name}-earlier-{number}") for number in count(1))
    with atomic_folder(next(place for place in places if not place.exists())) as copy:
        for file in (folder / name for name in FILES if (folder / name).is_file()):
            shutil.copy2(file, copy)


def load_model(folder: str | Path, device: str = "auto") -> Model:
    """Open an exported model. It runs no pickle, and needs neither the network nor the data."""
    folder = model_in(folder)
    if missing := [name for name in FILES[:3] if not (folder / name).is_file()]:
        raise UserError(f"{folder} is not an exported model: it has no {missing[0]}.")
    try:
        card = {"calibration": None} | json.loads((file := folder / FILES[0]).read_bytes())
        if card["format"] > FORMAT:
            raise UserError(f"{folder} was exported by a newer dgutils. Upgrade to open it.")
        novelty = Novelty(**read_tensors(file := folder / FILES[2]))
        network = restored(card, read_tensors(file := folder / FILES[1]), device)
        model = Model(card["class_names"], card, network, novelty)
        return _with_reference(model, file := folder / FILES[3]) if card["format"] > 2 else model
    except UserError:
        raise
    except FileNotFoundError:
        raise UserError(f"{folder} lacks {file.name}. Copy the model's whole folder.") from None
    except (ValueError, KeyError, TypeError, RuntimeError, SafetensorError) as error:
        raise UserError(
            f"{file} is damaged, or does not fit the model's other files. Copy or export the "
            f"model again. The cause: {str(error)[:200]}"
        ) from error


def _with_reference(model: Model, file: Path) -> Model:
    card, tensors = model.card, read_tensors(file)
    arrays: dict[str, Any] = {name: values.numpy() for name, values in tensors.items()}
    model = replace(model, _examples=Examples(tensors["features"], tensors["labels"]))
    if card["format"] == 3:
        return _from_version_3(model, arrays)
    calibrations = tuple(
        Calibration(kind=kind, **about, **{name: arrays[f"{kind}.{name}"] for name in ARRAYS})
        for kind, about in card["calibrations"].items()
    )
    known = Known(arrays["signatures"], arrays["groups"])
    return replace(model, calibrations=calibrations, _known=known)


def _from_version_3(model: Model, arrays: dict[str, Any]) -> Model:
    """It did not record how far its held-out domains lay, so it speaks only for familiar sites."""
    if not (about := model.card["calibration"]):
        return model
    held_out = {name: arrays[name] for name in ARRAYS[:3]}
    calibration = Calibration(**about, **held_out, kind=FAMILIAR, limits=model._novelty.limits)
    card = model.card | {"calibration": about | {"familiar_temperature": about["temperature"]}}
    return replace(model, card=card, calibrations=(calibration,))


def model_in(folder: str | Path) -> Path:
    """A model's own folder, given that or the report that holds it."""
    folder = Path(folder).expanduser()
    return folder / "model" if (folder / "model" / FILES[0]).is_file() else folder
