"""A model as one ONNX file, which needs neither dgutils nor torch."""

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
from torch import Tensor, nn

from dgutils.data.home import write_atomically
from dgutils.errors import UserError
from dgutils.model.prediction import Model
from dgutils.network import Network, linear

__all__: list[str] = []

LARGEST_DIFFERENCE = 0.01  # in a probability, between the file and the model


class _Served(nn.Module):
    def __init__(self, network: Network, temperature: float) -> None:
        super().__init__()
        self.network, self.temperature = deepcopy(network).cpu(), temperature
        for layer in self.network.modules():
            if isinstance(layer, linear.Linear):  # oneDNN's operator cannot be traced
                layer.__class__ = nn.Linear  # type: ignore[assignment]

    def forward(self, images: Tensor) -> Tensor:
        backbone = self.network.backbone
        scaled = (images.permute(0, 3, 1, 2).float() / 255 - backbone.mean) / backbone.std
        return (self.network(backbone.body(scaled)) / self.temperature).softmax(dim=1)


def export_onnx(model: Model, file: str | Path, int8: bool = False) -> Path:
    """`images`, uint8, batch × size × size × 3, go in, and `probabilities` come out.

    `int8` rounds the weights of linear layers to eight bits, which suits a transformer.
    """
    file, network = Path(file).expanduser(), model._network
    if file.suffix.lower() != ".onnx" or file.is_dir():
        raise UserError(f"Name a file that ends in .onnx, not {file}.")
    if network.not_plain:
        raise UserError(f"{model.card['method']} cannot be written as ONNX: {network.not_plain}")
    if not all(map(find_spec, ("onnx", "onnxruntime", "onnxscript"))):
        raise UserError("Writing ONNX needs: pip install 'dgutils[onnx]'")
    from onnxruntime import InferenceSession

    size = network.settings.size
    served = _Served(network, model.calibration.temperature if model.calibration else 1.0)
    pixels = np.random.default_rng(0).integers(256, size=(3, size, size, 3), dtype=np.uint8)
    graph = _traced(served.eval(), torch.as_tensor(pixels[:2]))
    for key, value in {"class_names": json.dumps(model.class_names), "size": str(size)}.items():
        graph.metadata_props.add(key=key, value=value)
    content = graph.SerializeToString()
    [found] = InferenceSession(content).run(None, {"images": pixels})
    expected = np.stack([seen.probabilities for seen in model._classified(list(pixels))])
    if not np.abs(found - expected).max() <= LARGEST_DIFFERENCE:
        raise UserError("onnxruntime gives other answers than the model, so nothing was written.")
    write_atomically(file, _in_int8(graph) if int8 else content)
    return file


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


def _traced(served: nn.Module, images: Tensor) -> Any:
    try:
        with torch.no_grad(), _quietly():
            program: Any = torch.onnx.export(
                served,
                (images,),
                input_names=["images"],
                output_names=["probabilities"],
                dynamic_shapes=[{0: "batch"}],
                verbose=False,
            )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).strip().partition("\n")[0]
        raise UserError(f"torch cannot write this network as ONNX: {cause}") from error
    graph = program.model_proto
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
