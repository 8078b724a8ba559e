"""The three budgets for a run. `paper` is the defaults of `Settings`, and the others cut them."""

from typing import Any, NamedTuple

from dgutils.settings.schema import TRANSFORMERS

__all__: list[str] = []

PROFILES = ("smoke", "laptop", "paper")
DIGITS = ("digits", "shortcut")  # the built-in data sets
LONG_RUN_RATE = 2 / 3  # of a short run's, where the weights are averaged

_ONE_CYCLE = {"optimizer": "adamw", "schedule": "one-cycle", "weight_decay": 0.01}
_PRETRAINED = {**_ONE_CYCLE, "evaluations": 2}
_AVERAGED = {**_ONE_CYCLE, "schedule": "warm-up", "weight_averaging": 0.6}
_ALEXNET = {**_PRETRAINED, "steps": 300, "batch_size": 64, "lr": 5e-5}
_ANY_OTHER = {**_PRETRAINED, "steps": 150, "batch_size": 32, "lr": 5e-5}
_RESNET = {
    **_PRETRAINED,
    "size": 176,
    "start_size": 112,
    "frozen_stages": 2,
    "frozen_statistics": True,  # the sources' statistics do not suit a new domain
    "batch_size": 32,
}
_LAPTOP: dict[str, dict[str, Any]] = {
    "small-cnn": {**_ONE_CYCLE, "steps": 200, "batch_size": 64, "lr": 8e-3, "evaluations": 2},
    "resnet18": {**_RESNET, "steps": 450, "lr": 1.5e-4},
    "resnet50": {**_RESNET, "steps": 150, "lr": 1.5e-4},
    "alexnet": _ALEXNET,
    "caffenet": _ALEXNET,
}
_FROZEN = {
    "schedule": "one-cycle",
    "steps": 400,
    "batch_size": 128,
    "lr": 3e-3,
    "weight_decay": 0.02,
    "evaluations": 2,
    "realism_images": 72,
}
_SMOKE = {
    "steps": 4,
    "batch_size": 16,
    "evaluations": 2,
    "image_limit": 100,
    "realism_images": 24,
    "projection_steps": 20,
    "classifier_steps": 20,
    "vae_steps": 20,
    "search_steps": 10,
}


class Situation(NamedTuple):
    """All that a profile's values depend on."""

    profile: str
    backbone: str
    data: str
    frozen: bool


def profile_values(situation: Situation) -> dict[str, Any]:
    """What a profile sets for every method. A method's `tuning` may change some of it."""
    profile, backbone, data, frozen = situation
    patch = TRANSFORMERS.get(backbone, 1)
    values: dict[str, Any] = {"backbone": backbone, "frozen": frozen}
    if profile == "paper" or backbone in ("small-cnn", "resnet18"):  # where they are affordable
        values["realism_images"] = 1000
    if profile != "paper":
        values |= _FROZEN if frozen else _LAPTOP.get(backbone, _ANY_OTHER)
    if profile == "smoke":
        values |= _SMOKE
    if backbone == "small-cnn":
        # At full strength, MMLD's critic keeps a network with random weights from learning.
        values |= {"size": 32, "head_lr_factor": 1.0, "adversary_weight": 0.1}
        values["projection_steps"] = 0  # fitted to random features, the projection does harm
    elif backbone != "caffenet" and (profile == "smoke" or data in DIGITS):
        values |= {"size": 64 // patch * patch, "start_size": None}
    if data == "camelyon17" and profile != "smoke" and backbone != "caffenet":
        # The patches' own size. Enlarged to 224 px, they would fill a cache of 68 GB.
        values["size"] = round(96 / patch) * patch
        if "start_size" in values:
            values["start_size"] = 64
    if data in DIGITS:
        values["skip_operations"] = ("flip", "hue")
    return values


def averaged_values(situation: Situation) -> dict[str, Any]:
    """Changes to a profile, for a method that keeps its rate level and averages its weights."""
    if situation.frozen:
        return {}
    short = profile_values(situation._replace(profile="laptop"))
    values = _AVERAGED | {"head_lr_factor": short.get("head_lr_factor", 3.0)}
    if situation.profile == "laptop":
        values["evaluations"] = 1  # halfway, the mean has hardly begun
    if situation.profile == "paper":
        values |= {key: short[key] for key in short.keys() & {"frozen_stages", "frozen_statistics"}}
        values["lr"] = round(short["lr"] * LONG_RUN_RATE, 6)
    return values
