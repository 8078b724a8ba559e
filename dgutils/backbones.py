"""Feature extractors, and where their weights come from."""

import re
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Self

import torch
from safetensors.torch import load_file
from torch import Tensor, nn

from dgutils.errors import UserError
from dgutils.settings import Settings

__all__: list[str] = []

# torchvision's IMAGENET1K_V1 weights, which both papers used, under other key names.
_HUB_WEIGHTS = {"resnet18": "microsoft/resnet-18"}
_RENAMES = (
    (r"^(module\.|backbone\.body\.)", ""),
    (r"^resnet\.embedder\.embedder\.convolution", "conv1"),
    (r"^resnet\.embedder\.embedder\.normalization", "bn1"),
    (r"^resnet\.encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"\.layer\.(\d)\.convolution", lambda found: f".conv{int(found[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda found: f".bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
)

Body = tuple[nn.Module, int, Sequence[nn.Module]]  # the layers, their output's width, the stages


def _small_cnn() -> Body:
    def block(inputs: int, outputs: int, kernel: int, stride: int) -> nn.Module:
        convolution = nn.Conv2d(inputs, outputs, kernel, stride, kernel // 2, bias=False)
        return nn.Sequential(convolution, nn.BatchNorm2d(outputs), nn.ReLU(inplace=True))

    stages = [block(3, 16, 5, 2), block(16, 32, 3, 2), block(32, 32, 3, 1), block(32, 64, 3, 2)]
    dense = [nn.Linear(64 * 16, 128, bias=False), nn.BatchNorm1d(128), nn.ReLU()]
    return nn.Sequential(*stages, _FourByFour(), nn.Flatten(), *dense), 128, stages


class _FourByFour(nn.Module):
    def forward(self, maps: Tensor) -> Tensor:
        return maps if maps.shape[2:] == (4, 4) else nn.functional.adaptive_avg_pool2d(maps, 4)


def _resnet18() -> Body:
    from torchvision.models import resnet18

    body = resnet18()
    body.fc = nn.Identity()
    return body, 512, [nn.ModuleList([body.conv1, body.bn1]), body.layer1, body.layer2, body.layer3]


def _alexnet() -> Body:
    from torchvision.models import alexnet

    body = alexnet()
    body.classifier[6] = nn.Identity()
    return body, 4096, [body.features[index] for index in (0, 3, 6, 8)]


_BODIES: dict[str, Callable[[], Body]] = {
    "small-cnn": _small_cnn,
    "resnet18": _resnet18,
    "alexnet": _alexnet,
}


class Backbone(nn.Module):
    """Images from 0 to 1 in, one feature vector each out."""

    mean: Tensor
    std: Tensor

    def __init__(self, settings: Settings) -> None:
        super().__init__()
        self.body, self.width, stages = _BODIES[settings.backbone]()
        self.frozen = [stage.requires_grad_(False) for stage in stages[: settings.frozen_stages]]
        self.register_buffer("mean", torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1))
        self.register_buffer("std", torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1))

    def forward(self, images: Tensor) -> Tensor:
        images = (images - self.mean).div_(self.std)
        return self.body(images.contiguous(memory_format=torch.channels_last))

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for stage in self.frozen:
            stage.eval()  # so that its batch statistics are frozen too
        return self

    def load_pretrained(self, settings: Settings) -> None:
        """Load every weight or refuse: no layer is silently left random."""
        if (path := _weights_file(settings)) is None:
            return
        found, wanted = _read_weights(path), self.body.state_dict()
        needed = [key for key in wanted if not key.endswith("num_batches_tracked")]
        for key in needed:
            if key not in found or found[key].shape != wanted[key].shape:
                raise UserError(
                    f"{path} does not hold {settings.backbone} weights: "
                    f"it has no {key} of shape {tuple(wanted[key].shape)}."
                )
        self.body.load_state_dict(wanted | {key: found[key] for key in needed})


def _weights_file(settings: Settings) -> Path | None:
    if settings.weights not in ("auto", "random"):
        return Path(settings.weights)
    if settings.weights == "random" or settings.backbone == "small-cnn":
        return None
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    repository = _HUB_WEIGHTS[settings.backbone]
    if isinstance(cached := try_to_load_from_cache(repository, "model.safetensors"), str):
        return Path(cached)
    try:
        return Path(hf_hub_download(repository, "model.safetensors"))
    except Exception as error:  # its HTTP client's errors share no base class
        raise UserError(
            f"Cannot download {repository} from the Hugging Face Hub ({type(error).__name__}). "
            "Check the connection, or name a file with the setting weights."
        ) from error


def _read_weights(path: Path) -> dict[str, Tensor]:
    try:
        # A file in the Hub's cache is a link, and keeps its suffix as long as it is not resolved.
        if path.suffix.lower() == ".safetensors":
            state = load_file(path)
        else:
            state = torch.load(path, map_location="cpu", weights_only=True)
        state = state.get("state_dict", state)
    except Exception as error:  # whatever is wrong with the file, the remedy is the same
        raise UserError(f"Cannot read {path} as safetensors or a PyTorch state dict.") from error
    renamed = {}
    for key, tensor in state.items():
        for pattern, replacement in _RENAMES:
            key = re.sub(pattern, replacement, key)
        renamed[key] = tensor
    return renamed
