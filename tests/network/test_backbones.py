"""Backbones, their weights files, and the Winograd convolution."""

import weakref

import huggingface_hub
import pytest
import torch
import torch.nn.functional as F
import torchvision
from safetensors.torch import save_file
from samples import same_weights, small
from torch import nn

from dgutils import Study, UserError
from dgutils.network import linear, winograd
from dgutils.network.backbones import Backbone
from dgutils.network.weights import load_pretrained
from dgutils.settings import Settings

CAFFE_SHAPES = {
    "features.conv1": (96, 3, 11, 11),
    "features.conv2": (256, 48, 5, 5),
    "features.conv3": (384, 256, 3, 3),
    "features.conv4": (384, 192, 3, 3),
    "features.conv5": (256, 192, 3, 3),
    "classifier.fc6": (4096, 9216),
    "classifier.fc7": (4096, 4096),
    "classifier.fc8": (1000, 4096),
}


def loaded(**values):
    backbone = Backbone(settings := Settings(**values))
    load_pretrained(backbone.body, settings)
    return backbone.eval()


@pytest.mark.parametrize(("name", "suffix"), [("alexnet", "pth"), ("resnet18", "safetensors")])
@pytest.mark.slow
def test_a_torchvision_file_gives_torchvisions_features(tmp_path, name, suffix):
    theirs, file = torchvision.models.get_model(name).eval(), tmp_path / f"weights.{suffix}"
    (torch.save if suffix == "pth" else save_file)(theirs.state_dict(), file)
    ours = loaded(backbone=name, weights=str(file), size=64)
    head = theirs.fc if name == "resnet18" else theirs.classifier[6]
    images = torch.rand(2, 3, 64, 64)
    expected = theirs((images - ours.mean) / ours.std)
    torch.testing.assert_close(head(ours(images)), expected, atol=1e-4, rtol=1e-4)


def on_the_hub(monkeypatch, file, state):
    save_file({key: value.clone() for key, value in state.items()}, file)
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: str(file))


@pytest.mark.parametrize("name", ["resnet18", "resnet50"])
@pytest.mark.slow
def test_a_resnet_under_the_hubs_names(tmp_path, monkeypatch, name):
    net, theirs = torchvision.models.get_model(name), {}
    pairs = {"embedder.embedder": (net.conv1, net.bn1)}
    for stage, blocks in enumerate([net.layer1, net.layer2, net.layer3, net.layer4]):
        for index, block in enumerate(blocks):
            place = f"encoder.stages.{stage}.layers.{index}"
            for n in range(3 if name == "resnet50" else 2):
                parts = (getattr(block, f"{kind}{n + 1}") for kind in ("conv", "bn"))
                pairs[f"{place}.layer.{n}"] = tuple(parts)
            pairs |= {f"{place}.shortcut": block.downsample} if block.downsample else {}
    for place, (convolution, norm) in pairs.items():
        for values in (norm.weight.data, norm.bias.data, norm.running_mean, norm.running_var):
            values.uniform_()
        theirs |= convolution.state_dict(prefix=f"resnet.{place}.convolution.")
        theirs |= norm.state_dict(prefix=f"resnet.{place}.normalization.")
    on_the_hub(monkeypatch, tmp_path / "model.safetensors", theirs)
    net.fc = nn.Identity()
    assert same_weights(loaded(backbone=name).body, net)


@pytest.mark.slow
def test_dinov2_under_the_hubs_names(tmp_path, monkeypatch):
    net = Backbone(Settings(backbone="dinov2-small", size=56)).body.requires_grad_(False)
    for values in net.parameters():
        values.uniform_()
    theirs = {
        "embeddings.cls_token": net.cls_token,
        "embeddings.position_embeddings": net.pos_embed,
    }
    layers = {"embeddings.patch_embeddings.projection": net.patch_embed.proj, "layernorm": net.norm}
    for index, block in enumerate(net.blocks):
        at = f"encoder.layer.{index}"
        layers |= {f"{at}.{name}": getattr(block, name) for name in ("norm1", "norm2", "mlp")}
        layers[f"{at}.attention.output.dense"] = block.attn.proj
        theirs |= {f"{at}.layer_scale{n}.lambda1": getattr(block, f"ls{n}").gamma for n in (1, 2)}
        for kind, fused in block.attn.qkv.named_parameters():
            for part, values in zip(("query", "key", "value"), fused.chunk(3), strict=True):
                theirs[f"{at}.attention.attention.{part}.{kind}"] = values
    for place, layer in layers.items():
        theirs |= layer.state_dict(prefix=f"{place}.")
    on_the_hub(monkeypatch, tmp_path / "model.safetensors", theirs)
    assert same_weights(loaded(backbone="dinov2-small", size=56).body, net)
    larger = loaded(backbone="dinov2-small", size=112).body.pos_embed
    assert larger.shape[1] == 1 + 8 * 8 and torch.equal(larger[0, 0], net.pos_embed[0, 0])


@pytest.mark.slow
def test_caffes_alexnet_loads_from_a_file(tmp_path):
    state = {}
    for name, shape in CAFFE_SHAPES.items():
        state[f"{name}.weight"] = torch.randn(shape[1:]).mul(0.01).expand(shape)
        state[f"{name}.bias"] = torch.randn(shape[0])
    torch.save(state, file := tmp_path / "alexnet_caffe.pth.tar")
    backbone = loaded(backbone="caffenet", weights=str(file))
    assert len(backbone.body.state_dict()) == 14
    assert all(torch.equal(state[key], value) for key, value in backbone.body.state_dict().items())
    assert backbone(torch.rand(1, 3, 224, 224)).shape == (1, 4096)
    with pytest.raises(UserError, match="does not hold alexnet weights"):
        loaded(backbone="alexnet", weights=str(file))


def test_weights_are_never_silently_random(tmp_path, monkeypatch):
    def offline(*_, **__):
        raise OSError("no connection")

    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", lambda *_, **__: None)
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", offline)
    with pytest.raises(UserError, match="Cannot download microsoft/resnet-18"):
        loaded(backbone="resnet18")
    (tmp_path / "page.pth").write_text("<html>")
    with pytest.raises(UserError, match="Cannot read"):
        loaded(backbone="resnet18", weights=str(tmp_path / "page.pth"))
    with pytest.raises(UserError, match="needs a weights file"):
        Study(backbone="alexnet")


@pytest.mark.parametrize("backbone", ["resnet18", "mobilenetv3_small_050"])
@pytest.mark.slow
def test_another_backbone_trains(pictures, backbone):
    settings = {"weights": "random", "size": 32, "steps": 2}
    study = Study(pictures, backbone, "smoke", settings=settings)
    before, after = study.untrained(), study.run("erm+cl", "c").network()
    assert not torch.equal(next(before.parameters()), next(after.parameters()))


def test_frozen_stages_keep_their_weights_and_statistics():
    backbone = Backbone(Settings(backbone="resnet18", frozen_stages=2)).train()
    backbone(torch.rand(2, 3, 32, 32)).sum().backward()
    first, second = backbone.body.layer1[0], backbone.body.layer2[0]
    assert first.conv1.weight.grad is None and not first.bn1.running_mean.any()
    assert second.conv1.weight.grad.any() and second.bn1.running_mean.any()


def test_frozen_statistics_stay_while_the_weights_learn():
    backbone = Backbone(Settings(backbone="resnet18", frozen_statistics=True)).train()
    backbone(torch.rand(2, 3, 32, 32)).sum().backward()
    norm = backbone.body.layer2[0].bn1
    assert norm.weight.grad.any() and not norm.running_mean.any()


@pytest.mark.parametrize("size", [4, 6, 7, 11, 14])
def test_winograd_gives_the_direct_result_and_gradients(size):
    torch.manual_seed(size)
    layer = nn.Conv2d(64, 72, 3, padding=1, bias=False)
    winograd.accelerate(layer)
    maps = torch.randn(32, 64, size, size, requires_grad=True)
    found, expected = layer(maps), F.conv2d(maps, layer.weight, padding=1)
    assert "Tiled" in found.grad_fn.name()
    upstream = torch.randn_like(expected)
    ours, theirs = (
        (out, *torch.autograd.grad(out, (maps, layer.weight), upstream))
        for out in (found, expected)
    )
    for first, second in zip(ours, theirs, strict=True):
        assert (first - second).norm() < 1e-5 * second.norm()


def test_winograd_gives_the_direct_second_derivatives():
    torch.manual_seed(0)
    layer = nn.Conv2d(64, 64, 3, padding=1, bias=False)
    winograd.accelerate(layer)
    inputs = torch.randn(32, 64, 8, 8, requires_grad=True), layer.weight

    def of_a_gradient_penalty(out):
        first = torch.autograd.grad(out.tanh().sum(), inputs, create_graph=True)
        return torch.autograd.grad(sum(each.square().mean() for each in first), inputs)

    found, expected = layer(inputs[0]), F.conv2d(*inputs, padding=1)
    assert "Tiled" in found.grad_fn.name()
    for ours, theirs in zip(*map(of_a_gradient_penalty, (found, expected)), strict=True):
        assert (ours - theirs).norm() < 1e-3 * theirs.norm()


def test_the_fast_linear_layer_gives_the_plain_result_and_still_trains():
    layer, inputs = torch.nn.Linear(24, 40), torch.randn(3, 24, 7).transpose(1, 2)
    expected = layer(inputs)
    linear.accelerate(layer)
    with torch.no_grad():
        torch.testing.assert_close(layer(inputs), expected)
    layer(inputs).sum().backward()
    torch.testing.assert_close(layer.bias.grad, torch.full((40,), 21.0))


def test_a_pass_over_many_images_holds_no_earlier_batchs_activations(pictures, monkeypatch):
    network, activations = (study := small(pictures)).untrained(), []
    monkeypatch.setattr(network, "batch_count", lambda: 7)

    def first_token(batch):
        assert sum(each() is not None for each in activations) <= 1
        activations.append(weakref.ref(tokens := batch.flatten(2) + 0))
        return tokens[:, 0]

    images = study.images("a")
    assert torch.equal(network.over(images, first_token, None, ""), images.batch()[:, 0].flatten(1))
