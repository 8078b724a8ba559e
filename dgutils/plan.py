"""The parameters that every notebook and batch shares, read as people type them. No torch."""

from collections.abc import Collection, Mapping
from dataclasses import dataclass
from typing import Any

import yaml

from dgutils.errors import UserError, unknown
from dgutils.settings import (
    BACKBONES,
    METHOD_NAMES,
    PROFILES,
    Settings,
    checked_weights,
    profile_values,
    validated,
)

__all__: list[str] = []

PARAMETERS = ("data", "backbone", "profile", "methods", "targets", "seeds", "settings")
LARGEST_SEED = 2**32 - 1


@dataclass(frozen=True)
class Plan:
    """Which runs are wanted. Empty `targets` means every domain."""

    data: str
    backbone: str
    profile: str
    methods: tuple[str, ...]
    targets: tuple[str, ...]
    seeds: tuple[int, ...]
    settings: dict[str, Any]  # only what the user changed

    def settings_for(self, method: str = "", /, **changes: Any) -> Settings:
        changed = self.settings | changes
        values = profile_values(self.profile, self.backbone, self.data, method)
        if "epochs" in changed:
            values.pop("steps", None)
        if changed.get("weights") == "random":
            values["frozen_stages"] = 0
        settings = validated(values | changed)
        return settings.model_copy(update={"weights": checked_weights(settings.weights)})


def read_plan(
    data: object = "digits",
    backbone: object = "auto",
    profile: object = "laptop",
    methods: object = ("erm", "dascl"),
    targets: object = "all",
    seeds: object = (0,),
    settings: object = None,
    *,
    known_methods: Collection[str] = METHOD_NAMES,
) -> Plan:
    """Check everything that can be checked without opening the data."""
    data = str(data)
    if backbone == "auto":
        backbone = "small-cnn" if data == "digits" else "resnet18"
    names = _names("targets", targets)
    plan = Plan(
        data=data,
        backbone=_one_of("backbone", backbone, BACKBONES),
        profile=_one_of("profile", profile, PROFILES),
        methods=tuple(_one_of("method", m, known_methods) for m in _names("methods", methods)),
        targets=() if targets == "all" else names,
        seeds=tuple(dict.fromkeys(read_seed(seed) for seed in _names("seeds", seeds))),
        settings=_mapping(settings),
    )
    if {"epochs", "steps"} <= {key for key, value in plan.settings.items() if value is not None}:
        raise UserError("Set either epochs or steps: each fixes the length of a run.")
    if plan.settings_for().weights == "auto" and plan.backbone == "alexnet":
        raise UserError(
            "AlexNet needs a weights file: set weights to the path of torchvision's ImageNet "
            "checkpoint (alexnet-owt-7be5be79.pth), or to 'random' to train from scratch."
        )
    return plan


def chosen_targets(plan: Plan, domain_names: Collection[str]) -> tuple[str, ...]:
    """The plan's targets, as the data spells them."""
    found = (_one_of("target", target, domain_names) for target in plan.targets)
    return tuple(dict.fromkeys(found)) or tuple(domain_names)


def read_seed(seed: object) -> int:
    if not str(seed).isdecimal() or int(str(seed)) > LARGEST_SEED:
        raise UserError(f"A seed is a whole number from 0 to {LARGEST_SEED}, not '{seed}'.")
    return int(str(seed))


def _one_of(kind: str, name: object, known: Collection[str]) -> str:
    for choice in known:
        if choice.casefold() == str(name).strip().casefold():
            return choice
    raise unknown(kind, name, known)


def _names(key: str, value: object) -> tuple[str, ...]:
    """A list, one item, or the text of a list: papermill's -p passes lists as text."""
    if isinstance(value, str):
        # BaseLoader keeps 007 and no as text.
        value = _parse(key, value if value.startswith("[") else f"[{value}]", yaml.BaseLoader)
    items = value if isinstance(value, list | tuple | range) else [value]
    if not items:
        raise UserError(f"The list of {key} is empty.")
    return tuple(dict.fromkeys(str(item) for item in items))


def _mapping(value: object) -> dict[str, Any]:
    if isinstance(value, str):
        value = _parse("settings", value, yaml.SafeLoader)
    if value is None:
        return {}
    if not isinstance(value, Mapping):
        raise UserError(f"settings is a mapping such as {{steps: 500}}, not {value!r}.")
    if "backbone" in value:
        raise UserError("backbone is a parameter of its own: take it out of settings.")
    return dict(value)


def _parse(key: str, text: str, loader: type[yaml.BaseLoader | yaml.SafeLoader]) -> object:
    try:
        return yaml.load(text, loader)
    except yaml.YAMLError:
        raise UserError(f"Cannot read {key} from {text!r}: it is not valid YAML.") from None
