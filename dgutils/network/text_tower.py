"""SigLIP's other half, which puts a class's name among the features of its images."""

import re
from collections.abc import Sequence
from pathlib import Path

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from dgutils.data import cache
from dgutils.errors import UserError
from dgutils.network import linear
from dgutils.network.weights import HUB

__all__: list[str] = []

# The medium of a new domain is unknown, so the prompts span many, and their mean favours none.
MEDIA = (
    "a photo", "a close-up photo", "a blurry photo", "a black and white photo", "a picture",
    "an image", "a scan", "a drawing", "a painting", "an illustration", "a rendering", "a model",
)  # fmt: skip
PROMPTS = ("{}", *(f"{medium} of a {{}}." for medium in MEDIA))


def name_directions(names: Sequence[str]) -> Tensor:
    """A unit vector for each name: the mean over the prompts."""
    words = [re.sub(r"[\s_-]+", " ", name).strip() for name in names]
    texts = [prompt.format(name) for name in words for prompt in PROMPTS]

    def write(folder: Path) -> None:
        np.save(folder / "features.npy", _encoded(texts).numpy())

    place = cache.place("features", cache.digest([HUB["siglip-base"], texts]))
    features = torch.from_numpy(cache.kept(place, lambda at: np.load(at / "features.npy"), write))
    return F.normalize(F.normalize(features).view(len(names), len(PROMPTS), -1).mean(dim=1))


@torch.no_grad()
def _encoded(texts: list[str]) -> Tensor:
    repository, revision = HUB["siglip-base"]
    try:
        from transformers import SiglipTextModel, SiglipTokenizer, logging

        logging.set_verbosity_error()  # or it lists every weight of the image half
        logging.disable_progress_bar()
        tokenizer = SiglipTokenizer.from_pretrained(repository, revision=revision)
        tower = SiglipTextModel.from_pretrained(repository, revision=revision, use_kernels=False)
    except ImportError as error:
        raise UserError("Reading class names needs: pip install 'dgutils[names]'") from error
    except OSError as error:
        raise UserError(f"Cannot download {repository} from the Hugging Face Hub.") from error
    linear.accelerate(tower)
    # It pools the last of exactly 64 tokens, as it was trained to.
    tokens = tokenizer(texts, padding="max_length", truncation=True, return_tensors="pt").input_ids
    return torch.cat([tower(some).pooler_output for some in tokens.split(32)])
