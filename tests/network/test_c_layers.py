"""The C layers that some published rows were trained with, against PyTorch's own."""

import copy
import importlib
import shutil
import sys
from pathlib import Path

import pytest
import torch
import torch.nn.functional as F
from torch import nn
from torchvision.models import resnet18

from dgutils.network.runtime import training_dtype

pytestmark = pytest.mark.skipif(
    sys.platform != "linux" or not shutil.which("gcc"), reason="needs Linux and gcc"
)


@pytest.fixture
def c_layers(monkeypatch):
    monkeypatch.syspath_prepend(Path(__file__).parents[2] / "scripts")
    return importlib.import_module("c_layers")


def assert_alike(ours, theirs, share=1e-4):
    for first, second in zip(ours, theirs, strict=True):
        assert (first - second).double().norm() <= share * second.double().norm()


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize(
    ("count", "inputs", "outputs", "size", "side", "stride"),
    [
        (3, 64, 64, 56, 3, 1),
        (5, 128, 192, 14, 3, 1),
        (37, 256, 64, 7, 3, 1),
        (1, 64, 64, 1, 3, 1),
        (3, 3, 64, 56, 7, 2),
        (1, 3, 64, 2, 7, 2),
        (5, 64, 128, 14, 3, 2),
        (9, 20, 64, 9, 3, 2),
    ],
)
def test_results_and_gradients_are_pytorchs(
    c_layers, monkeypatch, threads, count, inputs, outputs, size, side, stride
):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(size)
    layer = nn.Conv2d(inputs, outputs, side, stride, side // 2, bias=False)
    c_layers.accelerate(layer)
    maps = torch.randn(count, inputs, size, size, requires_grad=True)
    found = layer(maps)
    assert found.grad_fn.name() in ("TiledBackward", "StridedBackward")
    expected = F.conv2d(maps.double(), layer.weight.double(), None, stride, side // 2).float()
    upstream = torch.randn_like(expected)
    ours, theirs = (
        (out, *torch.autograd.grad(out, (maps, layer.weight), upstream))
        for out in (found, expected)
    )
    assert_alike(ours, theirs)


@pytest.mark.parametrize(
    "change",
    [{"bias": True}, {"groups": 2}, {"padding": 0}, {"in_channels": 8}, {"out_channels": 24}],
)
def test_other_layers_are_left_alone(c_layers, change):
    usual = {"in_channels": 64, "out_channels": 64, "kernel_size": 3, "padding": 1, "bias": False}
    c_layers.accelerate(layer := nn.Conv2d(**usual | change))
    assert type(layer) is nn.Conv2d


def test_other_inputs_take_pytorchs_way(c_layers):
    c_layers.accelerate(layer := nn.Conv2d(64, 64, 3, padding=1, bias=False))
    assert layer(torch.rand(2, 64, 8, 5)).grad_fn.name() == "ConvolutionBackward0"
    with torch.autocast("cpu"):
        assert layer(torch.rand(2, 64, 8, 8)).dtype == torch.bfloat16
    with pytest.raises(RuntimeError, match="64 channels"):
        layer(torch.rand(2, 32, 8, 8))


@pytest.mark.parametrize("threads", [1, 3])
@pytest.mark.parametrize("size", [1, 7, 10])
@pytest.mark.parametrize("then", ["nothing", "skip", "pool"])
def test_normalisation_is_pytorchs(c_layers, monkeypatch, threads, size, then):
    monkeypatch.setattr(torch, "get_num_threads", lambda: threads)
    torch.manual_seed(size)
    norm = nn.BatchNorm2d(64)
    nn.init.normal_(norm.weight)  # both signs, since pooling goes before the scaling
    nn.init.normal_(norm.bias)
    maps = torch.randint(5, (5, 64, size, size)).float().requires_grad_()  # with ties
    skip = torch.randn_like(maps).requires_grad_()
    plain = copy.deepcopy(norm).double()
    expected = (plain(maps.double()) + skip * (then == "skip")).relu()
    expected = F.max_pool2d(expected, 3, 2, 1) if then == "pool" else expected
    found = c_layers.normalisation.activated(
        norm, maps, skip if then == "skip" else None, then == "pool"
    )
    assert found.grad_fn.name() == "ActivatedBackward"
    upstream = torch.randn_like(found) * (expected.detach() > 1e-4)  # none at the ReLU's corner
    inputs = (maps, skip) if then == "skip" else (maps,)
    ours, theirs = (
        (out, *layer.buffers(), *torch.autograd.grad(out, (*inputs, *layer.parameters()), upstream))
        for out, layer in ((found, norm), (expected.float(), plain))
    )
    assert_alike(ours, theirs)


@pytest.mark.skipif(training_dtype(torch.device("cpu")) != torch.bfloat16, reason="needs bfloat16")
@pytest.mark.parametrize("size", [7, 10])
@pytest.mark.parametrize("kind", ["convolution", "plain", "skip", "pool"])
def test_bfloat16_is_float32_rounded(c_layers, kind, size):
    torch.manual_seed(size)
    layer = nn.Conv2d(64, 64, 3, padding=1, bias=False)
    layer = layer if kind == "convolution" else nn.BatchNorm2d(64)
    nn.init.normal_(layer.weight)
    c_layers.accelerate(layer)
    values = torch.randn(3, 9, 64, size, size).bfloat16()

    def results(dtype):
        maps, skip, upstream = (each.to(dtype).requires_grad_() for each in values)
        with torch.autocast("cpu", enabled=dtype == torch.bfloat16):
            if kind == "convolution":
                out = layer(maps)
            else:
                then = skip if kind == "skip" else None, kind == "pool"
                out = c_layers.normalisation.activated(layer, maps, *then)
        assert out.dtype == dtype and out.grad_fn.name() in ("TiledBackward", "ActivatedBackward")
        inputs = maps, *layer.parameters(), *[skip] * (kind == "skip")
        return out, *torch.autograd.grad(out, inputs, upstream[..., : out.shape[2], : out.shape[3]])

    assert_alike(results(torch.bfloat16), results(torch.float32), 2**-8)


@pytest.mark.parametrize("training", [True, False])
def test_a_whole_resnet_gives_the_same(c_layers, training):
    torch.manual_seed(0)
    plain, images = resnet18().train(training), torch.rand(6, 3, 64, 64)
    c_layers.accelerate(fast := copy.deepcopy(plain))
    ours, theirs = ((net(images), *net.state_dict().values()) for net in (fast, plain))
    assert_alike(ours, theirs, 1e-2)
