"""A model as one ONNX file, which needs neither dgutils nor torch."""

import hashlib
import json
import logging
import tempfile
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from copy import deepcopy
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import torch
from PIL import Image
from torch import Tensor, nn

from dgutils.data.home import write_atomically
from dgutils.data.images import decode
from dgutils.errors import UserError
from dgutils.model import thumbnails
from dgutils.model.calibration import check_share
from dgutils.model.files import FILES
from dgutils.model.novelty import appearance
from dgutils.model.prediction import Model, Threshold, needed
from dgutils.model.stored_network import serialised
from dgutils.network import linear

__all__: list[str] = []

OPSET, IR_VERSION = 18, 8  # which onnxruntime reads from version 1.17
LARGEST_DIFFERENCE = 0.01  # in a probability, between the file and the model
# What --int8 must do on the trial images: change the answers little, and save a fifth of the size.
MOST_CHANGED, LARGEST_SHARE, TRIAL_IMAGES = 0.1, 0.8, 32
RESIZE = (
    "Squash to size x size, bilinearly and with antialiasing, as Pillow does. cv2.resize does not."
)


class _Served(nn.Module):
    def __init__(self, model: Model, threshold: Threshold | None) -> None:
        super().__init__()
        self.network, self.model, self.threshold = deepcopy(model._network).cpu(), model, threshold
        for layer in self.network.modules():
            if isinstance(layer, linear.Linear):  # oneDNN's operator cannot be traced
                layer.__class__ = nn.Linear  # type: ignore[assignment]

    def forward(self, images: Tensor) -> Tensor | tuple[Tensor, Tensor]:
        backbone, novelty = self.network.backbone, self.model._novelty
        images = images.permute(0, 3, 1, 2).float() / 255
        extracted = backbone.body((images - backbone.mean) / backbone.std)
        distances = novelty.distances(nn.functional.normalize(extracted), appearance(images))
        temperature = self.model._temperature(novelty.rank(distances)[:, None])
        probabilities = (self.network(extracted) / temperature).softmax(dim=1)
        if not self.threshold:
            return probabilities
        is_near = distances <= torch.tensor(self.threshold.limits.tolist())
        is_sure = probabilities.amax(dim=1) >= min(self.threshold.confidence, 2.0)
        return probabilities, is_sure & is_near[:, 0] & is_near[:, 1]


def export_onnx(
    model: Model, file: str | Path, int8: bool = False, abstain: float | None = None
) -> Path:
    """`images`, uint8, batch × size × size × 3, go in, and `probabilities` come out.

    `int8` rounds the weights of linear layers to eight bits, which suits a transformer.
    `abstain` adds the output `accepted`, as in `Model.predict`, though for each image by itself.
    It replaces no file but an earlier export of the same model.
    """
    file, network = Path(file).expanduser(), model._network
    if file.suffix.lower() != ".onnx" or file.is_dir():
        raise UserError(f"Name a file that ends in .onnx, not {file}.")
    if (file.parent / FILES[2]).exists():
        raise UserError(
            f"{file.parent} is a model's folder, which holds nothing else. Write beside it."
        )
    if network.not_plain:
        raise UserError(f"{model.card['method']} cannot be written as ONNX: {network.not_plain}")
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("Writing ONNX needs the extra onnx. In the clone: pip install '.[onnx]'")
    identity = hashlib.sha256(serialised(network.state_dict())).hexdigest()
    if file.exists() and identity.encode() not in file.read_bytes():
        raise UserError(f"{file} exists, and is no export of this model. Choose another name.")
    model.repeat_verdict()
    about = {"class_names": json.dumps(model.class_names), "size": network.settings.size}
    about |= {"resize": RESIZE, "model": identity, "verdict": model.card.get("verdict") or ""}
    threshold = None
    if abstain is not None:
        check_share(abstain)
        needed(model._examples, "abstain")
        if (threshold := model.threshold(abstain)).is_certified and int8:
            raise UserError("--int8 changes the answers that were certified. Export without it.")
        about |= {"abstain": abstain, "certified": json.dumps(threshold.is_certified)}
        warnings.warn(threshold.basis, stacklevel=2)
    pixels = _trial_images(model)
    graph = _traced(_Served(model, threshold).eval(), torch.as_tensor(pixels[:2]), bool(threshold))
    for key, value in about.items():
        graph.metadata_props.add(key=key, value=str(value))
    content, looks = graph.SerializeToString(), model._look_at(list(pixels))
    # An image on the edge of two novelty ranks may round to either, so the rest are asked.
    differences = np.abs(_answers(content, pixels) - looks.probabilities).max(axis=1)
    if not np.quantile(differences, 0.9) <= LARGEST_DIFFERENCE:
        raise UserError("onnxruntime gives other answers than the model, so nothing was written.")
    write_atomically(file, _checked_int8(graph, pixels, looks.probabilities) if int8 else content)
    return file


def _trial_images(model: Model) -> np.ndarray:
    """Some of its training images if this machine has them, and otherwise smooth blotches."""
    if (small := thumbnails.kept(model.card["run_id"])) is None:
        small = np.random.default_rng(0).integers(256, size=(TRIAL_IMAGES, 6, 6, 3), dtype=np.uint8)
    rows = np.linspace(0, len(small) - 1, TRIAL_IMAGES).astype(int)
    size = model._network.settings.size
    return np.stack([decode(Image.fromarray(each), size) for each in small[rows]])


def _answers(content: bytes, pixels: np.ndarray) -> np.ndarray:
    from onnxruntime import InferenceSession

    return InferenceSession(content).run(["probabilities"], {"images": pixels})[0]


def _checked_int8(graph: Any, pixels: np.ndarray, expected: np.ndarray) -> bytes:
    whole, content = graph.ByteSize(), _in_int8(graph)
    if len(content) > LARGEST_SHARE * whole:
        raise UserError(
            f"--int8 does next to nothing for this backbone ({len(content) / 1e6:.1f} MB against "
            f"{whole / 1e6:.1f}), since it rounds only linear layers. Export without it."
        )
    # The total variation distance: how often the two would differ, were labels drawn from them.
    if (
        not (changed := np.abs(_answers(content, pixels) - expected).sum(axis=1).mean() / 2)
        <= MOST_CHANGED
    ):
        raise UserError(
            f"--int8 would move {changed:.0%} of the probability to other classes, so nothing was "
            "written. Export without it."
        )
    return content


@contextmanager
def _quietly() -> Iterator[None]:
    """The exporter and the quantiser give advice that is meant for this file's authors."""
    before = logging.root.manager.disable
    logging.disable(logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logging.disable(before)


def _traced(served: nn.Module, images: Tensor, abstains: bool) -> Any:
    try:
        with torch.no_grad(), _quietly():
            program: Any = torch.onnx.export(
                served,
                (images,),
                input_names=["images"],
                output_names=["probabilities", "accepted"][: 1 + abstains],
                opset_version=OPSET,
                dynamic_shapes=[{0: "batch"}],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"torch cannot write this network as ONNX: {cause}") from error
    graph = program.model_proto
    graph.ir_version = IR_VERSION
    for node in graph.graph.node:
        node.ClearField("metadata_props")  # stack traces, with this machine's paths
    return graph


def _in_int8(graph: Any) -> bytes:
    from onnxruntime.quantization import quantize_dynamic

    graph.graph.ClearField("value_info")  # the quantiser transposes weights, and infers afresh
    with tempfile.TemporaryDirectory() as scratch, _quietly():
        file = Path(scratch, "int8.onnx")
        # Seven bits, since processors without VNNI overflow on eight.
        quantize_dynamic(graph, file, ["MatMul"], per_channel=True, reduce_range=True)
        return file.read_bytes()
