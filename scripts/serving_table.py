"""Ways to serve a model, timed in turns on an idle machine: serving_table.py MODEL SITE..."""

import sys
import tempfile
import time
from collections.abc import Callable
from functools import partial
from pathlib import Path

import numpy as np
import pandas as pd
from onnxruntime import InferenceSession
from PIL import Image

from dgutils import load_model
from dgutils.data.images import decode
from dgutils.data.results import PUBLISHED
from dgutils.model import Model, export_onnx

ROUNDS = 5  # each over its own fifth of the images


def in_turn(model: Model, files: list[Path]) -> list[int]:
    """As `predict`, but each batch waits for its decoding."""
    count, size, found = model._network.batch_count(), model.card["preprocessing"]["size"], []
    for start in range(0, len(files), count):
        pixels = [decode(file, size) for file in files[start : start + count]]
        found += model._look_at(pixels).probabilities.argmax(axis=1).tolist()
    return found


def predicted(model: Model, files: list[Path]) -> list[int]:
    return [model.class_names.index(name) for name in model.predict(files)["label"]]


def served(session: InferenceSession, files: list[Path]) -> list[int]:
    size = int(session.get_modelmeta().custom_metadata_map["size"])
    images = (
        Image.open(file).convert("RGB").resize((size, size), Image.BILINEAR) for file in files
    )
    return [session.run(None, {"images": [np.asarray(image)]})[0].argmax() for image in images]


def compared(model: Model, site: Path, scratch: Path) -> pd.DataFrame:
    files = sorted(site.glob("*/*"))
    ways: dict[str, Callable[[list[Path]], list[int]]] = {
        "predict": partial(predicted, model),
        "decoding in turn": partial(in_turn, model),
    }
    megabytes = {}
    for way, int8 in (("onnxruntime", False), ("onnxruntime, int8", True)):
        file = export_onnx(model, scratch / "model.onnx", int8)
        ways[way], megabytes[way] = (
            partial(served, InferenceSession(file)),
            file.stat().st_size / 1e6,
        )
    labels, rates = pd.DataFrame(-1, range(len(files)), list(ways)), []
    for first in range(ROUNDS):
        rates.append({})
        for way, function in ways.items():
            started = time.perf_counter()
            labels.loc[first::ROUNDS, way] = function(some := files[first::ROUNDS])
            rates[-1][way] = len(some) / (time.perf_counter() - started)
    rate, truth = pd.DataFrame(rates), [model.class_names.index(f.parent.name) for f in files]
    columns = {
        "backbone": model.card["settings"]["backbone"],
        "site": site.name,
        "images": len(files),
        "images_a_second": rate.median(),
        "speed": rate.div(rate["predict"], axis=0).median(),
        "same_label": 100 * labels.eq(labels["predict"], axis=0).mean(),
        "accuracy": 100 * labels.eq(truth, axis=0).mean(),
        "megabytes": pd.Series(megabytes),
    }
    return pd.DataFrame(columns).rename_axis("way")


if __name__ == "__main__":
    model = load_model(sys.argv[1])
    with tempfile.TemporaryDirectory() as scratch:
        parts = [compared(model, Path(site), Path(scratch)) for site in sys.argv[2:]]
    pd.concat(parts).round(2).to_csv(PUBLISHED / "serving.csv")
