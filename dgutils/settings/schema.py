"""Every setting of a run, with its default and its limits."""

from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Annotated, Any, Literal, get_args

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError

from dgutils.errors import UserError, unknown

__all__: list[str] = []

CONVOLUTIONAL = ("small-cnn", "resnet18", "resnet50", "alexnet", "caffenet")
# The vision transformers, with the side of their patches. They are frozen unless told otherwise.
TRANSFORMERS = {"dinov2-small": 14, "dinov2-base": 14, "siglip-base": 16}
BACKBONES = (*CONVOLUTIONAL, *TRANSFORMERS)

OperationName = Literal[
    "crop", "flip", "rotate", "jitter", "hue", "greyscale", "blur", "noise", "erase",
    "fourier", "convolve", "edges",
]  # fmt: skip
PolicyName = Literal[
    "auto", "none", "conservative", "weak", "tuned", "strong", "styled", "retested", "ddmn",
    "gnndm", "domainbed",
]  # fmt: skip
SamplerName = Literal["auto", "shuffled", "balanced"]
DERIVED_POLICIES = ("weak", "tuned", "strong", "styled", "retested")


def _not_a_switch(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("a number is needed")
    return value


def _half_if_true(value: Any) -> Any:
    return value / 2 if isinstance(value, bool) else value


def _names(value: Any) -> Any:
    """A list, one name, or names with commas between. YAML makes a number of a name such as 3."""
    items = value.split(",") if isinstance(value, str) else value
    items = items if isinstance(items, list | tuple) else [items]
    return () if value in (None, "all") else tuple(str(item).strip() for item in items)


NUMERIC = BeforeValidator(_not_a_switch)
Whole = Annotated[int, NUMERIC, Field(ge=0)]
Count = Annotated[Whole, Field(ge=1)]
Amount = Annotated[float, NUMERIC, Field(ge=0)]
Positive = Annotated[Amount, Field(gt=0)]
Share = Annotated[Amount, Field(le=1)]


class Settings(BaseModel):
    """The defaults are DASCL's protocol. A run's id hashes the values that differ from them.

    A method with options of its own subclasses this, and its loss is given that subclass.
    """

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
    sampler: SamplerName = "auto"  # the method's own
    optimizer: Literal["sgd", "adamw", "lars"] = "sgd"
    schedule: Literal["step", "one-cycle", "warm-up", "constant"] = "step"
    lr: Positive = 1e-3
    head_lr_factor: Positive = 10.0
    weight_decay: Amount = 5e-4
    # The share of training, at its end, over which the weights are averaged. True means a half.
    weight_averaging: Annotated[Share, BeforeValidator(_half_if_true)] = 0.0

    sources: Annotated[tuple[str, ...], BeforeValidator(_names)] = ()  # or all but the target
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

    def __setstate__(self, state: dict[Any, Any]) -> None:
        # A network that an earlier release pickled lacks the newer settings.
        defaults = {name: field.default for name, field in type(self).model_fields.items()}
        super().__setstate__(state | {"__dict__": defaults | state["__dict__"]})


# These count only for a method that `reads` them. A new method declares options instead.
METHOD_SPECIFIC = (
    "contrastive_weight", "temperature", "projector", "clusters", "adversary_weight",
    "pairwise_temperature", "projection_steps", "classifier_steps", "vae_steps", "latent_size",
    "reconstruction_weight", "search_steps", "prior_penalty",
)  # fmt: skip
# Added since the first release, whose notebooks were free to give a parameter such a name.
NEWER = ("projection_steps", "sampler", "sources", "weight_averaging")


class StoredSettings(Settings):
    """Settings with the options of a method whose code is not at hand."""

    model_config = ConfigDict(extra="allow")


def option_names(kind: type[Settings]) -> list[str]:
    return [name for name in kind.model_fields if name not in Settings.model_fields]


def idle(settings: Settings) -> set[str]:
    """The settings that the others leave without effect, whatever the method."""
    names = {"device"}
    if settings.policy not in DERIVED_POLICIES:
        names |= {"reference_share", "realism_images"}
    if not settings.frozen:
        return names | {"views", "augmented_images"}
    names |= {"start_size", "frozen_stages", "frozen_statistics"}
    return names if settings.views else names | {"augmented_images", "skip_operations"}


def obstacle(name: str, needs: Collection[str], settings: Settings) -> str:
    """Why a method with these needs cannot apply; empty if it can."""
    if "early layers" in needs:
        if settings.frozen:
            return f"{name} works on early layers, which a frozen backbone does not train."
        if settings.backbone not in CONVOLUTIONAL:
            return f"{name} needs the early layers of small-cnn, a ResNet or an AlexNet."
    augments = "augmentation" in needs or settings.policy not in ("auto", "none")
    if settings.frozen and not settings.views and augments:
        return (
            f"{name} has nothing to augment: this frozen backbone caches one clean view. "
            "Set views=1, or more."
        )
    return ""


def validated(values: Mapping[str, Any], kind: type[Settings] = Settings) -> Settings:
    """Settings from values as people type them, less the options of other methods."""
    try:
        return kind(**{key: values[key] for key in values if key in kind.model_fields})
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
    changed = {key: value for key, value in used.items() if value != expected[key]}
    if "epochs" in changed:  # only one of the two sets the length
        changed.pop("epochs" if settings.steps else "steps", None)
    return "; ".join(f"{key}={value}" for key, value in changed.items())


def checked_weights(weights: str) -> str:
    """A weights file's absolute path, so that it still holds in another working directory."""
    if weights in ("auto", "random"):
        return weights
    path = Path(weights).expanduser().resolve()
    if not path.is_file():
        raise UserError(f"There is no weights file at {path}.")
    return str(path)
