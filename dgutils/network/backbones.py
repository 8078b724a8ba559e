"""Feature extractors."""

from collections import OrderedDict
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from dgutils.errors import UserError
from dgutils.network import linear, pooling, winograd
from dgutils.network.runtime import layout, repeatable
from dgutils.settings import Settings

__all__: list[str] = []

ADAPTER_WIDTH = 128


@dataclass(frozen=True)
class Body:
    layers: nn.Module
    width: int  # of its output
    stages: Sequence[nn.Module] = ()  # what `frozen_stages` counts
    early: Sequence[nn.Sequential] = ()  # two runs of layers, whose outputs still carry style
    mean: Sequence[float] = (0.485, 0.456, 0.406)
    std: Sequence[float] = (0.229, 0.224, 0.225)


def _small_cnn(_: int) -> Body:
    def block(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Sequential:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    stages = [block(3, 16, 5, 2), block(16, 32, 3, 2), block(32, 32, 3, 1), block(32, 64, 3, 2)]
    dense = [nn.Linear(64 * 16, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU()]
    layers = nn.Sequential(*stages, _FourByFour(), nn.Flatten(), *dense)
    return Body(layers, 128, stages, stages[:2])


def _two_pixels(_: int) -> Body:
    """For the small worlds, where a point in the plane is a grey image of two pixels."""
    pixels = nn.Sequential(nn.Identity())
    dense = nn.Linear(2, 32), nn.ReLU(), nn.Linear(32, 32), nn.ReLU()
    return Body(nn.Sequential(pixels, nn.Flatten(), *dense), 32, (), [pixels], [0.0], [1.0])


class _FourByFour(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps if maps.shape[2:] == (4, 4) else pooling.averaged(maps, 4)


def _resnet(name: str, _: int) -> Body:
    from torchvision.models import get_model

    net = get_model(name)
    width, net.fc = net.fc.in_features, nn.Identity()
    stem = nn.Sequential(net.conv1, net.bn1, net.relu, net.maxpool)
    early = [nn.Sequential(stem, net.layer1), nn.Sequential(net.layer2)]
    return Body(net, width, [stem, net.layer1, net.layer2, net.layer3], early)


def _alexnet(_: int) -> Body:
    from torchvision.models import alexnet

    net = alexnet()
    net.classifier[6] = nn.Identity()
    stages = [net.features[index] for index in (0, 3, 6, 8)]
    return Body(net, 4096, stages, [net.features[:5], net.features[5:8]])


def _caffenet(size: int) -> Body:
    """AlexNet as Caffe had it, with the layer names of the converted weights in circulation."""
    if not 215 <= size <= 246:
        raise UserError(f"caffenet takes images of 215 to 246 pixels, not {size}.")
    shapes = [(3, 96, 11, 4, 0), (96, 256, 5, 1, 2), (256, 384, 3, 1, 1), (384, 384, 3, 1, 1)]
    features, classifier = nn.Sequential(), nn.Sequential()
    for n, shape in enumerate([*shapes, (384, 256, 3, 1, 1)], 1):
        features.add_module(f"conv{n}", nn.Conv2d(*shape, groups=1 if n in (1, 3) else 2))
        features.add_module(f"relu{n}", nn.ReLU(inplace=True))
        if n in (1, 2, 5):
            features.add_module(f"pool{n}", nn.MaxPool2d(3, 2, ceil_mode=True))
        if n in (1, 2):
            features.add_module(f"norm{n}", nn.LocalResponseNorm(5))
    for n, inputs in ((6, 256 * 6 * 6), (7, 4096)):
        classifier.add_module(f"fc{n}", nn.Linear(inputs, 4096))
        classifier.add_module(f"after{n}", nn.Sequential(nn.ReLU(inplace=True), nn.Dropout()))
    net = nn.Sequential(OrderedDict(features=features, flat=nn.Flatten(), classifier=classifier))
    stages = [features.get_submodule(f"conv{n}") for n in (1, 2, 3, 4)]
    # Caffe's weights expect pixels that run to 255.
    std = [deviation / 57.6 for deviation in Body.std]
    return Body(net, 4096, stages, [features[:6], features[6:10]], std=std)


def _timm(name: str, size: int, **options: Any) -> Body:
    import timm

    known = timm.get_pretrained_cfg(name)
    fixed: Any = {"img_size": size} if known is not None and known.fixed_input_size else {}
    try:
        net: Any = timm.create_model(name, num_classes=0, **fixed, **options).eval()
        with torch.no_grad():
            width = net(torch.zeros(1, 3, size, size)).shape[1]
    except (AssertionError, RuntimeError, TypeError) as error:
        raise UserError(f"{name} cannot take images of size {size}: {error}") from None
    return Body(net, width, mean=net.pretrained_cfg["mean"], std=net.pretrained_cfg["std"])


_BODIES: dict[str, Callable[[int], Body]] = {
    "small-cnn": _small_cnn,
    "two-pixels": _two_pixels,
    "resnet18": partial(_resnet, "resnet18"),
    "resnet50": partial(_resnet, "resnet50"),
    "alexnet": _alexnet,
    "caffenet": _caffenet,
    "dinov2-small": partial(_timm, "vit_small_patch14_dinov2"),
    "dinov2-base": partial(_timm, "vit_base_patch14_dinov2"),
    "siglip-base": partial(_timm, "vit_base_patch16_siglip_224", act_layer="gelu_tanh"),
}


class Adapter(nn.Module):
    """What a method trains on a frozen body. At first it only scales and centres."""

    centre: Tensor

    def __init__(self, width: int) -> None:
        super().__init__()
        self.down, self.up = nn.Linear(width, ADAPTER_WIDTH), nn.Linear(ADAPTER_WIDTH, width)
        nn.init.zeros_(self.up.weight)
        nn.init.zeros_(self.up.bias)
        self.register_buffer("centre", torch.zeros(width))

    def centre_on(self, features: Tensor) -> None:
        """What all the sources share says nothing of the class, and a new domain may lack it."""
        self.centre.copy_(F.rms_norm(features, features.shape[1:]).mean(dim=0))

    def forward(self, features: Tensor) -> Tensor:
        features = F.rms_norm(features.float(), features.shape[1:]) - self.centre
        return features + self.up(F.gelu(self.down(features)))


class Backbone(nn.Module):
    """Images from 0 to 1 in, one feature vector each out."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        name = settings.backbone
        body = _BODIES.get(name, partial(_timm, name.removeprefix("timm/")))(settings.size)
        winograd.accelerate(body.layers)
        linear.accelerate(body.layers)
        pooling.allow_any_size(body.layers)
        self.body, self.width, self.early = body.layers, body.width, tuple(body.early)
        self.adapter = Adapter(body.width) if settings.frozen else nn.Identity()
        fixed = [body.layers] if settings.frozen else body.stages[: settings.frozen_stages]
        self.fixed = [stage.requires_grad_(False) for stage in fixed]
        if settings.frozen_statistics:
            self.fixed += [each for each in self.body.modules() if isinstance(each, nn.BatchNorm2d)]
        self.register_buffer("mean", torch.tensor(body.mean).view(-1, 1, 1))
        self.register_buffer("std", torch.tensor(body.std).view(-1, 1, 1))

    def normalised(self, images: Tensor) -> Tensor:
        return (images - self.mean).div_(self.std).contiguous(memory_format=layout(images.device))

    def extract(self, images: Tensor) -> Tensor:
        with repeatable(images.device, "auto" if self.training else "float32"):
            return self.body(self.normalised(images))

    def forward(self, images: Tensor) -> Tensor:
        """In place of images it also takes what `extract` made of them, as a cache holds it."""
        return self.adapter(self.extract(images) if images.ndim == 4 else images)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for stage in self.fixed:
            stage.eval()  # so that its batch statistics are frozen too
        return self
