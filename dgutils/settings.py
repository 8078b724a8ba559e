"""Every setting of a run, and which methods read it. Imports no torch."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from dgutils.errors import UserError, unknown

__all__ = ["METHOD_NAMES", "Settings"]

BACKBONES = ("small-cnn", "resnet18", "resnet50", "alexnet", "caffenet", "dinov2-small")

OperationName = Literal[
    "crop", "flip", "rotate", "jitter", "hue", "greyscale", "blur", "noise", "erase",
    "fourier", "convolve", "edges",
]  # fmt: skip
PolicyName = Literal["auto", "none", "conservative", "weak", "tuned", "strong", "styled", "ddmn"]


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
    start_size: Annotated[Count, Field(ge=16)] | None = None  # training grows from it to `size`
    frozen_stages: Annotated[Whole, Field(le=4)] = 0
    frozen_statistics: bool = False  # batch normalisation keeps its pretrained means and variances
    frozen: bool = False  # cache the backbone's features, and train an adapter on them
    views: Annotated[Whole, Field(le=32)] = 0  # augmented copies in that cache
    augmented_images: Count = 1000  # of each domain, in each view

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
    hindsight: bool = False  # also score every checkpoint on the target, as a diagnostic
    image_limit: Annotated[Count, Field(ge=20)] | None = None  # for each domain
    skip_unreadable: bool = False

    # A name, or {operation: [magnitude, probability]}. "auto" is the method's own policy.
    policy: PolicyName | dict[OperationName, tuple[Amount, Share]] = "auto"
    skip_operations: tuple[OperationName, ...] = ()  # left out of every named policy
    reference_share: Annotated[Positive, Field(le=1)] = 1.0  # of ERM's steps, in the realism test
    realism_images: Count = 500

    contrastive_weight: Amount | Literal["auto"] = "auto"
    temperature: Positive = 0.07
    projector: Whole = 0  # the width of a projection before the contrastive loss

    clusters: Annotated[Count, Field(ge=2, le=16)] = 3  # MMLD's latent domains
    adversary_weight: Amount = 1.0  # scales the gradient that its critic sends to the features

    pairwise_temperature: Positive = 0.1
    projection_steps: Whole = 1000  # on the starting features, before the backbone trains
    classifier_steps: Count = 300
    vae_steps: Count = 1000
    latent_size: Count = 32
    reconstruction_weight: Positive = 100.0
    search_steps: Whole = 300
    prior_penalty: Amount = 0.0

    precision: Literal["auto", "float32"] = "auto"  # of training; predictions are float32
    device: Annotated[str, Field(pattern=r"^(auto|cpu|mps|cuda(:\d+)?)$")] = "auto"


_CONTRASTIVE = {"contrastive_weight", "temperature", "projector"}
_PAIRWISE = {"pairwise_temperature", "projection_steps", "classifier_steps"}
_SEARCH = {"vae_steps", "latent_size", "reconstruction_weight", "search_steps", "prior_penalty"}
# Each method, with the settings that only some methods read.
READS: dict[str, set[str]] = {
    "erm": set(),
    "erm+aug": set(),
    "erm+cl": _CONTRASTIVE,
    "dascl": _CONTRASTIVE,
    "dascl++": _CONTRASTIVE,
    "mmld": {"clusters", "adversary_weight"},
    "ddmn": _PAIRWISE,
    "gnndm": _PAIRWISE | _SEARCH,
}
METHOD_NAMES = tuple(READS)
DERIVED_POLICIES = ("weak", "tuned", "strong", "styled")


def unread(method: str, settings: Settings) -> set[str]:
    """The settings that cannot change this run, and so stay out of its id."""
    special = set().union(*READS.values())
    ignored = {"device", *special} - READS.get(method, special)
    if settings.policy not in DERIVED_POLICIES:
        ignored |= {"reference_share", "realism_images"}
    if not settings.frozen:
        return ignored | {"views", "augmented_images"}
    ignored |= {"start_size", "frozen_stages", "frozen_statistics"}
    return ignored if settings.views else ignored | {"augmented_images", "skip_operations"}


def obstacle(method: str, settings: Settings) -> str:
    """Why a method cannot apply under these settings; empty if it can."""
    if method in ("dascl++", "mmld"):
        if settings.frozen:
            return f"{method} works on early layers, which a frozen backbone does not train."
        if settings.backbone == "dinov2-small" or settings.backbone not in BACKBONES:
            return f"{method} needs the early layers of small-cnn, a ResNet or an AlexNet."
    chosen = settings.policy not in ("auto", "none")
    if settings.frozen and not settings.views and (method == "erm+aug" or chosen):
        return (
            f"{method} has nothing to augment: this frozen backbone caches one clean view. "
            "Set views=1, or more."
        )
    return ""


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
