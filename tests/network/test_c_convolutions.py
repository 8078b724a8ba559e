"""The C convolutions that some published rows were trained with, against PyTorch's own."""

import importlib
import shutil
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc"
)


@pytest.fixture
def convolutions(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("convolutions")


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("count", "inputs", "outputs", "size", "side", "stride"),
    [
        (3, 64, 64, 56, 3, 1),
        (5, 32, 48, 14, 3, 1),
        (37, 256, 16, 7, 3, 1),
        (1, 16, 16, 1, 3, 1),
        (3, 3, 64, 56, 7, 2),
        (1, 3, 16, 2, 7, 2),
        (5, 64, 128, 14, 3, 2),
        (9, 20, 32, 9, 3, 2),
    ],
)
def test_results_and_gradients_are_pytorchs(
    convolutions, monkeypatch, threads, count, inputs, outputs, size, side, stride
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(size)
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    convolutions.accelerate(layer)
    maps = torch.randn(count, inputs, size, size, requires_grad=True)
    found = layer(maps)
    assert found.grad_fn.name() in ("TiledBackward", "StridedBackward")
    expected = F.conv2d(maps.double(), layer.weight.double(), None, stride, side // 2).float()
    upstream = torch.randn_like(expected)
    ours, theirs = (
        (out, *torch.autograd.grad(out, (maps, layer.weight), upstream))
        for out in (found, expected)
    )
    for first, second in zip(ours, theirs, strict=True):
        assert (first - second).norm() < 1e-4 * second.norm()


@pytest.mark.parametrize(
    "change",
    [{"bias": True}, {"groups": 2}, {"padding": 0}, {"in_channels": 8}, {"out_channels": 24}],
)
def test_other_layers_are_left_alone(convolutions, change):
    usual = {"in_channels": 16, "out_channels": 16, "kernel_size": 3, "padding": 1, "bias": False}
    convolutions.accelerate(layer := nn.Conv2d(**usual | change))
    assert type(layer) is nn.Conv2d


def test_other_inputs_take_pytorchs_way(convolutions):
    convolutions.accelerate(layer := nn.Conv2d(16, 16, 3, padding=1, bias=False))
    assert layer(torch.rand(2, 16, 8, 5)).grad_fn.name() == "ConvolutionBackward0"
    with torch.autocast("cpu"):
        assert layer(torch.rand(2, 16, 8, 8)).dtype == torch.bfloat16
    with pytest.raises(RuntimeError, match="16 channels"):
        layer(torch.rand(2, 32, 8, 8))
