"""Every setting of a run, and the profiles that fill them in. Imports no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from dgutils.errors import UserError, unknown

__all__ = ["Settings"]

PROFILES = ("smoke", "laptop", "paper")
BACKBONES = ("small-cnn", "resnet18", "alexnet")
METHOD_NAMES = ("erm", "erm+aug", "erm+cl", "dascl", "ddmn", "gnndm")

OperationName = Literal[
    "crop", "flip", "rotate", "jitter", "hue", "greyscale", "blur", "noise", "erase"
]
PolicyName = Literal["auto", "none", "conservative", "weak", "tuned", "strong", "ddmn"]


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


Whole = Annotated[int, BeforeValidator(_not_a_switch), Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Amount = Annotated[float, BeforeValidator(_not_a_switch), Field(ge=0)]
Positive = Annotated[Amount, Field(gt=0)]
Share = Annotated[Amount, Field(le=1)]


class Settings(BaseModel):
    """The defaults are DASCL's protocol. A run's id hashes the values that differ from them."""

    model_config = ConfigDict(frozen=True, extra="forbid", allow_inf_nan=False)

    backbone: str = "resnet18"
    weights: str = "auto"  # "auto", "random" or a file
    size: Annotated[Count, Field(ge=16, le=1024)] = 224
    frozen_stages: Annotated[Whole, Field(le=4)] = 0

    epochs: Count = 30
    steps: Count | None = None  # replaces `epochs`
    evaluations: Count | None = None  # by default, one after each epoch
    batch_size: Annotated[Count, Field(ge=2)] = 128
    optimizer: Literal["sgd", "adamw", "lars"] = "sgd"
    schedule: Literal["step", "one-cycle", "constant"] = "step"
    lr: Positive = 1e-3
    head_lr_factor: Positive = 10.0
    weight_decay: Amount = 5e-4

    val_fraction: Annotated[Positive, Field(lt=1)] = 0.1
    metric: Literal["auto", "accuracy", "balanced_accuracy", "auc"] = "auto"
    image_limit: Annotated[Count, Field(ge=20)] | None = None  # for each domain
    skip_unreadable: bool = False

    # A name, or {operation: [magnitude, probability]}. "auto" is the method's own policy.
    policy: PolicyName | dict[OperationName, tuple[Amount, Share]] = "auto"
    skip_operations: tuple[OperationName, ...] = ()  # left out of the fixed policies
    reference_share: Annotated[Positive, Field(le=1)] = 1.0  # of a run's steps
    realism_images: Count = 500

    contrastive_weight: Amount | Literal["auto"] = "auto"
    temperature: Positive = 0.07

    pairwise_temperature: Positive = 0.1
    classifier_steps: Count = 300
    vae_steps: Count = 1000
    latent_size: Count = 32
    reconstruction_weight: Positive = 100.0
    search_steps: Whole = 300
    prior_penalty: Amount = 0.0

    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"


# Settings that only some runs read. Changing one does not retrain the others.
REALISM = frozenset({"reference_share", "realism_images"})
CONTRASTIVE = frozenset({"contrastive_weight", "temperature"})
PAIRWISE = frozenset({"pairwise_temperature", "classifier_steps"})
SEARCH = frozenset(
    {"vae_steps", "latent_size", "reconstruction_weight", "search_steps", "prior_penalty"}
)


def validated(values: Mapping[str, Any]) -> Settings:
    """Settings from values as people type them, or a message that names the wrong one."""
    for key in values:
        if key not in Settings.model_fields:
            raise unknown("setting", key, Settings.model_fields)
    try:
        return Settings(**values)
    except ValidationError as error:
        raise _explain(error, values) from None


def _explain(error: ValidationError, values: Mapping[str, Any]) -> UserError:
    problems = error.errors()
    key = str(problems[0]["loc"][0])
    value = values[key]
    if key == "policy" and isinstance(value, str):
        return unknown("policy", value, get_args(PolicyName))
    problem = problems[-1] if key == "policy" else problems[0]
    if problem["type"] == "literal_error":
        choices = problem["ctx"]["expected"].replace(" or ", ", ").replace("'", "").split(", ")
        return unknown(f"value of {key}:", problem["input"], choices)
    reason = problem["msg"].removeprefix("Value error, ").replace("Input", "it", 1)
    return UserError(f"The setting {key} cannot be {value!r}: {reason}.")


_ONE_CYCLE = {"optimizer": "adamw", "schedule": "one-cycle", "weight_decay": 0.01}
_LAPTOP: dict[str, dict[str, Any]] = {
    "small-cnn": {**_ONE_CYCLE, "steps": 300, "batch_size": 64, "lr": 6e-3, "evaluations": 3},
    "resnet18": {
        **_ONE_CYCLE,
        "size": 160,
        "frozen_stages": 2,
        "steps": 320,
        "batch_size": 32,
        "lr": 1.5e-4,
        "evaluations": 2,
        "reference_share": 0.25,
        "realism_images": 256,
    },
    "alexnet": {**_ONE_CYCLE, "steps": 300, "batch_size": 64, "lr": 5e-5, "evaluations": 3},
}
_SMOKE = {
    "steps": 4,
    "batch_size": 16,
    "evaluations": 2,
    "image_limit": 100,
    "realism_images": 24,
    "classifier_steps": 20,
    "vae_steps": 20,
    "search_steps": 10,
}
# GNNDM's paper prints no training settings. These are from its authors' later code.
_PAPER_DDMN = {
    "optimizer": "lars",
    "schedule": "constant",
    "epochs": 200,
    "head_lr_factor": 1.0,
    "weight_decay": 0.0,
    "search_steps": 20_000,
    "vae_steps": 5000,
}


def profile_values(profile: str, backbone: str, data: str, method: str = "") -> dict[str, Any]:
    """What a profile sets, for one backbone, data set and method."""
    values: dict[str, Any] = {"backbone": backbone}
    if profile != "paper":
        values |= _LAPTOP[backbone]
    elif method in ("ddmn", "gnndm"):
        values |= _PAPER_DDMN | ({} if data == "digits" else {"policy": "ddmn"})
    if profile == "smoke":
        values |= _SMOKE | {"size": 64}
    if backbone == "small-cnn":
        values |= {"size": 32, "head_lr_factor": 1.0}
    if data == "digits":
        values["skip_operations"] = ("flip", "hue")
        if backbone == "resnet18":
            values["size"] = 64
    return values


def variant(settings: Settings, usual: Settings, ignored: set[str]) -> str:
    """The settings that differ from the usual ones, as text for a table."""
    used, expected = (s.model_dump(mode="json", exclude=ignored) for s in (settings, usual))
    used["weights"] = Path(settings.weights).name
    return "; ".join(
        f"{key}={value}" for key, value in used.items() if value not in (expected[key], None)
    )


def checked_weights(weights: str) -> str:
    """A weights file's absolute path, so that it still holds in another working directory."""
    if weights in ("auto", "random"):
        return weights
    path = Path(weights).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"There is no weights file at {path}.")
    return str(path)
