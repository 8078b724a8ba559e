"""Which runs are wanted: the parameters that every notebook shares, read as people type them."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass
from typing import Any, Protocol

import yaml

from dgutils.errors import UserError, did_you_mean, unknown
from dgutils.settings import limited_yaml
from dgutils.settings.profile_values import DIGITS, PROFILES, Situation, profile_values
from dgutils.settings.schema import (
    BACKBONES,
    CONVOLUTIONAL,
    DERIVED_POLICIES,
    TRANSFORMERS,
    Settings,
    checked_weights,
    validated,
)

__all__: list[str] = []

PARAMETERS = ("data", "backbone", "profile", "methods", "targets", "seeds", "settings")
FIXED_FOR_A_STUDY = {"backbone", "weights", "frozen", "size", "image_limit", "skip_unreadable"}
# Simplest first. ddmn and gnndm are left out: their confidence says too little of their errors.
QUICK_METHODS = ("erm", "dascl", "mixup")
LARGEST_SEED = 2**32 - 1
RESIZABLE = ("small-cnn", "resnet18", "resnet50", "alexnet")
WEIGHTS_FILES = {
    "alexnet": "torchvision's ImageNet checkpoint (alexnet-owt-7be5be79.pth)",
    "caffenet": "the Caffe weights as JiGen converted them (alexnet_caffe.pth.tar)",
}


class Planned(Protocol):
    """What a plan needs to know of a method."""

    @property
    def options(self) -> type[Settings]: ...
    @property
    def policy(self) -> str: ...
    @property
    def sampler(self) -> str: ...
    @property
    def control(self) -> str: ...
    @property
    def tuning(self) -> Callable[[Situation], dict[str, Any]] | None: ...
    def obstacle(self, settings: Settings) -> str: ...


@dataclass(frozen=True)
class RunPlan:
    """Empty `targets` means every domain."""

    data: str
    backbone: str
    profile: str
    methods: tuple[str, ...]
    targets: tuple[str, ...]
    seeds: tuple[int, ...]
    settings: dict[str, Any]  # only what the user changed

    def settings_for(self, method: Planned | None = None, /, **changes: Any) -> Settings:
        """The profile's values, then the method's, then the plan's, then `changes`."""
        changed = self.settings | changes
        frozen = validated({"frozen": changed.get("frozen", self.backbone in TRANSFORMERS)})
        situation = Situation(self.profile, self.backbone, self.data, frozen.frozen)
        values = profile_values(situation)
        if method and method.tuning:
            values |= method.tuning(situation)
        if changed.get("weights") == "random":  # there is nothing worth freezing
            values |= {"frozen_stages": 0, "frozen_statistics": False}
        for layer in (self.settings, changes):
            values |= ({"steps": None} if "epochs" in layer else {}) | layer
        settings = validated(values, method.options if method else Settings)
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
    known_methods: Mapping[str, Planned],
) -> RunPlan:
    """Check everything that can be checked without opening the data."""
    data = str(data)
    if backbone in ("auto", "quick"):
        for_photographs = "resnet18" if backbone == "auto" else "dinov2-small"
        backbone = "small-cnn" if data in DIGITS else for_photographs
    names = read_names("targets", targets)
    is_quick = read_names("methods", methods) == ("quick",) and "quick" not in known_methods
    methods = QUICK_METHODS if is_quick else methods
    plan = RunPlan(
        data=data,
        backbone=_backbone(backbone),
        profile=_one_of("profile", profile, PROFILES),
        methods=tuple(_one_of("method", m, known_methods) for m in read_names("methods", methods)),
        targets=() if targets == "all" else names,
        seeds=tuple(dict.fromkeys(read_seed(seed) for seed in read_names("seeds", seeds))),
        settings=read_mapping(settings),
    )
    check_settings(plan.settings, known_methods.values())
    if plan.settings.get("views") == "auto":  # one augmented view, if one was asked for
        policies = {known_methods[name].policy for name in plan.methods}
        augments = not is_quick and not policies.isdisjoint([*DERIVED_POLICIES, "gnndm"])
        plan.settings["views"] = int("policy" in plan.settings or augments)
    if {"epochs", "steps"} <= {key for key, value in plan.settings.items() if value is not None}:
        raise UserError("Set either epochs or steps: each fixes the length of a run.")
    _check_backbone(plan.settings_for())
    for method in (known_methods[name] for name in plan.methods):
        if reason := method.obstacle(plan.settings_for(method)):
            raise UserError(reason)
    return plan


def with_controls(
    names: Collection[str], known_methods: Mapping[str, Planned], settings: Collection[str]
) -> tuple[str, ...]:
    """The methods and, if `erm` is among them, the ERM that is trained as each of them is."""
    controls = [known_methods[name].control for name in names] if "erm" in names else []
    if "sampler" in settings:  # every method then has the same one
        controls = [name for name in controls if known_methods[name].sampler == "shuffled"]
    return tuple(dict.fromkeys([*names, *controls]))


def setting_names(methods: Collection[Planned]) -> list[str]:
    """Every setting, and the options of these methods."""
    kinds: list[type[Settings]] = [Settings, *(method.options for method in methods)]
    return list(dict.fromkeys(name for kind in kinds for name in kind.model_fields))


def check_settings(values: Mapping[str, Any], methods: Collection[Planned]) -> None:
    known = setting_names(methods)
    for key in values:
        if key not in known:
            raise unknown("setting", key, known)


def _backbone(name: object) -> str:
    """One of ours, or else timm's. `timm/resnet18` names timm's where both have one."""
    name = str(name).strip().casefold()
    if name in BACKBONES:
        return name
    import timm  # loads torch, which takes seconds

    bare = name.removeprefix("timm/")
    if not timm.is_model(bare) or ("." in bare and bare not in timm.list_pretrained()):
        hint = did_you_mean(bare, [*BACKBONES, *timm.list_pretrained()])
        raise UserError(
            f"Unknown backbone '{name}'.{hint} Choose from: {', '.join(BACKBONES)}, "
            "or any of timm's models."
        )
    return name if bare in BACKBONES else bare


def _check_backbone(settings: Settings) -> None:
    name = settings.backbone
    if settings.weights == "auto" and name in WEIGHTS_FILES:
        raise UserError(
            f"{name} needs a weights file: set weights to the path of {WEIGHTS_FILES[name]}, "
            "or to 'random' to train from scratch."
        )
    untrained = settings.weights == "random" or (name, settings.weights) == ("small-cnn", "auto")
    if settings.frozen and untrained:
        raise UserError(f"A frozen {name} needs trained weights: name a file, or set frozen=false.")
    if settings.size % (patch := TRANSFORMERS.get(name, 1)):
        raise UserError(f"{name} needs a size that is a multiple of {patch}, not {settings.size}.")
    if settings.start_size and not settings.frozen and name not in RESIZABLE:
        raise UserError(f"start_size works with {', '.join(RESIZABLE)}, and not with {name}.")
    if settings.frozen_stages and name not in CONVOLUTIONAL:
        raise UserError(f"{name} has no stages to freeze. Set frozen=true to freeze all of it.")


def chosen_targets(plan: RunPlan, domain_names: Collection[str]) -> tuple[str, ...]:
    """The plan's targets, as the data spells them. By default, all that are not named sources."""
    found = [_one_of("target", target, domain_names) for target in plan.targets]
    sources = chosen_sources(plan.settings_for().sources, domain_names, found)
    found = found or [name for name in domain_names if name not in sources]
    if not found:
        raise UserError("Every domain is among the sources, which leaves no target.")
    return tuple(dict.fromkeys(found))


def chosen_sources(
    names: Collection[str], domain_names: Collection[str], targets: Collection[str | None]
) -> tuple[str, ...]:
    """The named sources, as the data spells and orders them."""
    # Unless they are quoted, YAML has made 7 of a domain called 007, and False of one called no.
    as_read = {str(yaml.safe_load(name)): name for name in domain_names if names and name.isalnum()}
    typed = (name if name in domain_names else as_read.get(name, name) for name in names)
    found = {_one_of("source", name, domain_names) for name in typed}
    if both := sorted(found.intersection(targets)):
        raise UserError(f"{both[0]} cannot be both a source and a target.")
    return tuple(name for name in domain_names if name in found)


def read_seed(seed: object) -> int:
    if not str(seed).isdecimal() or int(str(seed)) > LARGEST_SEED:
        raise UserError(f"A seed is a whole number from 0 to {LARGEST_SEED}, not '{seed}'.")
    return int(str(seed))


def _one_of(kind: str, name: object, known: Collection[str]) -> str:
    if isinstance(name, str) and name in known:
        return name
    for choice in known:
        if choice.casefold() == str(name).strip().casefold():
            return choice
    raise unknown(kind, name, known)


def read_names(key: str, value: object) -> tuple[str, ...]:
    """A list, one item, or the text of a list: papermill's -p passes lists as text."""
    if isinstance(value, str):
        # BaseLoader keeps 007 and no as text.
        value = _parse(key, value if value.startswith("[") else f"[{value}]", yaml.BaseLoader)
    items = value if isinstance(value, list | tuple | range) else [value]
    if not items:
        raise UserError(f"The list of {key} is empty.")
    return tuple(dict.fromkeys(str(item) for item in items))


def read_mapping(value: object) -> dict[str, Any]:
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
        return limited_yaml.load(text, loader)
    except yaml.YAMLError as error:
        problem = getattr(error, "problem", error)
        raise UserError(f"Cannot read {key} from {text[:200]!r} as YAML: {problem}.") from None
