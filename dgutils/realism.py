"""DASCL's realism test (Eq. 2 and 3), and the policies that it derives from source validation."""

from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
from torch import Tensor
from tqdm import tqdm

from dgutils import augment
from dgutils.augment import OPERATIONS, Policy
from dgutils.network import Network
from dgutils.scores import score
from dgutils.sources import Images

__all__ = ["Derivation", "Judge", "largest_magnitude"]

REVISION = 1  # raise it when a change here alters the derived policies
CANDIDATES = ("crop", "flip", "jitter", "hue", "greyscale", "blur", "erase")  # the paper's list

# For each strength: the drop, in points, that the whole policy must stay within (or, for strong,
# exceed), and the drops to allow each operation, tried in turn until the whole policy does so.
STRENGTHS: dict[str, tuple[float, tuple[float, ...]]] = {
    "weak": (1, (1, 0.5, 0, -100)),
    "tuned": (5, (5, 4, 3, 2, 1, 0, -100)),
    "strong": (10, (10, 20, 40, 100)),
}
# dascl++ adds these to the tuned policy. Each may cost this many points over all images.
STYLES = ("fourier", "convolve", "edges")
STYLE_DROP, STYLE_SHARE = 10, 0.3
_TABLES = ("sweeps", "trials")


@dataclass(frozen=True)
class Derivation:
    metric: str
    n_images: int
    clean_score: float
    sweeps: pd.DataFrame  # a row for each operation and magnitude
    trials: pd.DataFrame  # a row for each composed policy that was tried
    policies: dict[str, Policy]

    def as_json(self) -> dict[str, Any]:
        return vars(self) | {name: getattr(self, name).to_dict("list") for name in _TABLES}

    @classmethod
    def from_json(cls, stored: dict[str, Any]) -> Self:
        policies = {
            strength: {name: tuple(values) for name, values in policy.items()}
            for strength, policy in stored["policies"].items()
        }
        tables = {name: pd.DataFrame(stored[name]) for name in _TABLES}
        values: Any = stored | tables | {"policies": policies}
        return cls(**values)


class Judge:
    """A model trained on clean sources, and validation images to try augmentations on."""

    def __init__(self, reference: Network, images: Images, metric: str) -> None:
        self.reference, self.images, self.metric = reference, images, metric
        # Through the same arithmetic as the altered images, or rounding would count as a drop.
        self.clean = self._probabilities(partial(augment.apply, policy={}))
        self.clean_score = score(metric, self.clean, images.labels)
        self._checked: dict[object, dict[str, float]] = {}

    def measure(self, alter: Callable[..., Tensor]) -> dict[str, float]:
        """Both terms of Eq. 3 and the drop, in percent, under `alter(images, generator=...)`."""
        altered, labels = self._probabilities(alter), self.images.labels
        return {
            "clean_error": 100 - score("accuracy", self.clean, labels),  # E|g − h|
            "augmented_error": 100 - score("accuracy", altered, labels),  # E|g̃ − h|
            "drop": round(self.clean_score - score(self.metric, altered, labels), 9),
        }

    def sweep(self, operation: str, magnitudes: Iterable[float] = ()) -> pd.DataFrame:
        """One operation, applied to every image at each magnitude."""
        alter = partial(augment.at_magnitude, operation=operation)
        return pd.DataFrame(
            {"operation": operation, "magnitude": magnitude}
            | self.measure(partial(alter, magnitude=float(magnitude)))
            for magnitude in list(magnitudes) or OPERATIONS[operation].magnitudes
        )

    def check(self, policy: Policy) -> dict[str, float]:
        """A whole policy, drawn as in training."""
        key = tuple(policy.items())
        if key not in self._checked:
            self._checked[key] = self.measure(partial(augment.apply, policy=policy))
        return self._checked[key]

    @torch.no_grad()
    def _probabilities(self, alter: Any) -> np.ndarray:
        network, cache = self.reference, self.images.cache
        if cache and getattr(alter, "func", None) in (augment.apply, augment.at_magnitude):
            features = network.features(cache.altered(network, self.images, alter))
        else:
            drawn = partial(alter, generator=torch.Generator().manual_seed(0))
            features = network.embed(self.images, drawn)
        return network.probabilities(features)


def largest_magnitude(sweep: pd.DataFrame, allowed_drop: float) -> float:
    """Where one operation's curve first rises above the allowed drop; 0 if it starts there."""
    magnitude, drop = 0.0, 0.0
    for next_magnitude, next_drop in zip(sweep["magnitude"], sweep["drop"], strict=True):
        if next_drop > allowed_drop:
            if OPERATIONS[sweep["operation"].iloc[0]].unit:  # it has degrees in between
                reached = np.interp(allowed_drop, [drop, next_drop], [magnitude, next_magnitude])
                return round(float(reached), 3)
            break
        magnitude, drop = float(next_magnitude), next_drop
    return magnitude


def compose(sweeps: pd.DataFrame, allowed_drop: float) -> Policy:
    """Every operation at the largest magnitude that stays within the allowed drop by itself."""
    return {
        str(name): (magnitude, OPERATIONS[str(name)].probability)
        for name, sweep in sweeps.groupby("operation", sort=False)
        if (magnitude := largest_magnitude(sweep, allowed_drop))
    }


def admitted_share(drop: float) -> float:
    """How often a change of style may be used, given what it costs when every image gets it."""
    return round(min(STYLE_SHARE, STYLE_DROP / max(drop, 1)), 3)


def derive(judge: Judge) -> Derivation:
    """Operations that pass alone can fail together, so each composed policy is judged too."""
    operations = tqdm(CANDIDATES, desc="realism test", unit="operation", mininterval=2, leave=False)
    sweeps = pd.concat([judge.sweep(name) for name in operations], ignore_index=True)
    trials: list[Mapping[str, object]] = []
    policies = {}
    for strength, (limit, allowances) in STRENGTHS.items():
        for allowed_drop in allowances:
            policies[strength] = compose(sweeps, allowed_drop)
            result = judge.check(policies[strength])
            met = result["drop"] > limit if strength == "strong" else result["drop"] <= limit
            trials.append({"policy": strength, "allowed_drop": allowed_drop, **result, "met": met})
            if met:
                break
    # dascl++ cannot use a frozen backbone, so there its styles are not tried.
    styles = {name: judge.check({name: (1, 1)}) for name in STYLES if not judge.images.cache}
    shares = {name: (1, admitted_share(result["drop"])) for name, result in styles.items()}
    policies["styled"] = {**policies["tuned"], **shares}
    trials += [{"policy": name, **result} for name, result in styles.items()]
    trials.append({"policy": "styled", **judge.check(policies["styled"])})
    return Derivation(
        judge.metric, len(judge.images), judge.clean_score, sweeps, pd.DataFrame(trials), policies
    )
