"""Pretrained weights: from the Hugging Face Hub, or from a file that the user names."""

import re
import warnings
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError, safe_open
from safetensors.torch import load_file
from torch import Tensor, nn

from dgutils.errors import UserError
from dgutils.settings.schema import BACKBONES, Settings

__all__: list[str] = []

# Each at one commit, since a run's id does not hash the weights that it starts from.
HUB = {
    # torchvision's IMAGENET1K_V1, which both papers used.
    "resnet18": ("microsoft/resnet-18", "65a5785d9156231087c481e0c7dd33a5ff6f7e3e"),
    # timm's resnet50.a1_in1k.
    "resnet50": ("microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19"),
    "dinov2-small": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
    "dinov2-base": ("facebook/dinov2-base", "f9e44c814b77203eaa57a6bdbbd535f21ede1415"),
    "siglip-base": ("google/siglip-base-patch16-224", "7fd15f0689c79d79e38b1c2e2e2370a7bf2761ed"),
}
_FILE = "model.safetensors"
_PARTS = {"q": "query", "k": "key", "v": "value"}
# From the names in those files to torchvision's and timm's.
_RENAMES: tuple[tuple[str, Any], ...] = (
    (r"^(module\.|backbone\.body\.)", ""),
    (r"^resnet\.embedder\.embedder\.convolution", "conv1"),
    (r"^resnet\.embedder\.embedder\.normalization", "bn1"),
    (r"^resnet\.encoder\.stages\.(\d)\.layers", lambda found: f"layer{int(found[1]) + 1}"),
    (r"\.layer\.(\d)\.convolution", lambda found: f".conv{int(found[1]) + 1}"),
    (r"\.layer\.(\d)\.normalization", lambda found: f".bn{int(found[1]) + 1}"),
    (r"shortcut\.convolution", "downsample.0"),
    (r"shortcut\.normalization", "downsample.1"),
    (r"^vision_model\.embeddings\.patch_embedding", "patch_embed.proj"),
    (r"^vision_model\.embeddings\.position_embedding\.weight", "pos_embed"),
    (r"^vision_model\.post_layernorm", "norm"),
    (r"^vision_model\.head\.probe", "attn_pool.latent"),
    (r"^vision_model\.head\.attention\.out_proj", "attn_pool.proj"),
    (r"^vision_model\.head\.layernorm", "attn_pool.norm"),
    (r"^vision_model\.head(\.attention)?", "attn_pool"),
    (r"^vision_model\.encoder\.layers", "blocks"),
    (r"self_attn\.([qkv])_proj", lambda found: f"attn.{_PARTS[found[1]]}"),
    (r"self_attn\.out_proj", "attn.proj"),
    (r"\.layer_norm(\d)", r".norm\1"),
    (r"^embeddings\.cls_token", "cls_token"),
    (r"^embeddings\.position_embeddings", "pos_embed"),
    (r"^embeddings\.patch_embeddings\.projection", "patch_embed.proj"),
    (r"^encoder\.layer\.", "blocks."),
    (r"attention\.attention", "attn"),
    (r"attention\.output\.dense", "attn.proj"),
    (r"layer_scale(\d)\.lambda1", r"ls\1.gamma"),
    (r"^layernorm", "norm"),
)


def load_pretrained(body: Any, settings: Settings) -> None:
    """Load every weight or refuse: no layer is silently left random."""
    name, wanted = settings.backbone, body.state_dict()
    if settings.weights == "random" or (name, settings.weights) == ("small-cnn", "auto"):
        return
    if settings.weights != "auto":
        path = Path(settings.weights)
    elif name in BACKBONES:
        path = _downloaded(*HUB[name])
    elif repository := body.pretrained_cfg.get("hf_hub_id"):
        path = _downloaded(repository)
    else:
        raise UserError(f"{name} has no pretrained weights. Set weights to a file, or to random.")
    found = _fitted(_read(path), body)
    needed = [key for key in wanted if not key.endswith("num_batches_tracked")]
    for key in needed:
        if key not in found or found[key].shape != wanted[key].shape:
            raise UserError(
                f"{path} does not hold {name} weights for images of size {settings.size}: "
                f"it has no {key} of shape {tuple(wanted[key].shape)}."
            )
    body.load_state_dict(wanted | {key: found[key] for key in needed})


def _downloaded(repository: str, revision: str = "main") -> Path:
    from huggingface_hub import hf_hub_download, try_to_load_from_cache

    remedy = "Check the connection, or name a file with the setting weights."
    cached = try_to_load_from_cache(repository, _FILE, revision=revision)
    if damaged := isinstance(cached, str):
        if is_whole(str(cached)):
            return Path(str(cached))
        warnings.warn(f"{cached} is damaged. Downloading it again.", stacklevel=2)
        remedy = f"The copy at {cached} is damaged. {remedy}"
    try:
        return Path(hf_hub_download(repository, _FILE, revision=revision, force_download=damaged))
    except Exception as error:  # its HTTP client's errors share no base class
        raise UserError(
            f"Cannot download {repository} from the Hugging Face Hub ({type(error).__name__}). "
            + remedy
        ) from error


def is_whole(file: str | Path) -> bool:
    try:
        with safe_open(file, "pt"):  # it checks the file's length against its header
            return True
    except (OSError, SafetensorError):
        return False


def _read(path: Path) -> dict[str, Tensor]:
    try:
        # A file in the Hub's cache is a link, and keeps its suffix as long as it is not resolved.
        if path.suffix.lower() == ".safetensors":
            state: Any = load_file(path)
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


def _fitted(found: dict[str, Tensor], body: Any) -> dict[str, Tensor]:
    """A vision transformer's weights, with its attention fused and its grid resized."""
    for key in [key for key in found if ".attn.query." in key]:
        parts = [found[key.replace("query", part)] for part in _PARTS.values()]
        found[key.replace("query", "qkv")] = torch.cat(parts)
    for kind in ("weight", "bias"):  # SigLIP pools by attention, which timm keeps in two parts
        if (fused := found.get(f"attn_pool.in_proj_{kind}")) is not None:
            query, rest = fused.tensor_split([len(fused) // 3])
            found |= {f"attn_pool.q.{kind}": query, f"attn_pool.kv.{kind}": rest}
    grid = getattr(getattr(body, "patch_embed", None), "grid_size", None)
    own = getattr(body, "pos_embed", None)
    if grid and isinstance(own, nn.Parameter) and own.ndim == 3 and "pos_embed" in found:
        from timm.layers import resample_abs_pos_embed

        found["pos_embed"] = resample_abs_pos_embed(
            found["pos_embed"].view(1, -1, found["pos_embed"].shape[-1]),
            list(grid),
            num_prefix_tokens=own.shape[1] - grid[0] * grid[1],
            antialias=False,  # as DINOv2 itself does
        )
    return found
