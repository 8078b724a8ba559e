"""Pretrained weights in the Hub's cache, which is here a temporary folder."""

import huggingface_hub
import pytest
import torch
from huggingface_hub import constants
from safetensors.torch import save

from dgutils import UserError
from dgutils.network.weights import load_pretrained
from dgutils.settings import Settings

COMMITS = {
    "resnet18": ("microsoft/resnet-18", "65a5785d9156231087c481e0c7dd33a5ff6f7e3e"),
    "resnet50": ("microsoft/resnet-50", "34c2154c194f829b11125337b98c8f5f9965ff19"),
    "dinov2-small": ("facebook/dinov2-small", "ed25f3a31f01632728cabb09d1542f84ab7b0056"),
}


class Hub:
    def __init__(self, cache):
        self.cache, self.online = cache, True

    def keep(self, repository, commit, value=7.0):
        """As a download of `main` leaves it."""
        folder = self.cache / f"models--{repository.replace('/', '--')}"
        for part in ("refs", f"snapshots/{commit}"):
            (folder / part).mkdir(parents=True, exist_ok=True)
        (folder / "refs" / "main").write_text(commit)
        file = folder / "snapshots" / commit / "model.safetensors"
        file.write_bytes(save({"weight": torch.full((1, 1), value)}))
        return file

    def download(self, repository, name, revision="main", force_download=False):
        if not self.online:
            raise OSError("no connection")
        cached = huggingface_hub.try_to_load_from_cache(repository, name, revision=revision)
        if cached and not force_download:
            return cached
        return self.keep(repository, revision, 7.0 * ((repository, revision) in COMMITS.values()))


@pytest.fixture
def hub(tmp_path, monkeypatch):
    monkeypatch.setattr(constants, "HF_HUB_CACHE", str(tmp_path))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", (hub := Hub(tmp_path)).download)
    return hub


def loaded(backbone="resnet18"):
    load_pretrained(body := torch.nn.Linear(1, 1, bias=False), Settings(backbone=backbone))
    return body.weight.item()


@pytest.mark.parametrize("backbone", COMMITS)
def test_a_later_commit_does_not_change_the_weights(hub, backbone):
    hub.keep(COMMITS[backbone][0], "f" * 40, value=-1.0)
    assert loaded(backbone) == 7


def test_what_was_downloaded_as_main_loads_offline(hub):
    hub.keep(*COMMITS["resnet18"])
    hub.online = False
    assert loaded() == 7


@pytest.mark.parametrize("length", [0, 20, -1])
@pytest.mark.filterwarnings("ignore:.*Downloading it again")
def test_a_truncated_file_is_downloaded_again_or_named(hub, length):
    file = hub.keep(*COMMITS["resnet18"])
    file.write_bytes(file.read_bytes()[:length])
    hub.online = False
    with pytest.raises(UserError, match="model.safetensors is damaged. Check the connection"):
        loaded()
    hub.online = True
    assert loaded() == 7
