"""DASCL's realism test (Eq. 2 and 3), and the policies that it derives from source validation."""

import json
import math
import warnings
from collections.abc import Callable, Collection, Iterable
from copy import deepcopy
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import Any, Self

import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from torch import Tensor

from dgutils import augment
from dgutils.augment import FIXED_POLICIES, OPERATIONS, Policy
from dgutils.data.home import write_atomically
from dgutils.data.progress import bar
from dgutils.network import Network
from dgutils.sources import Images, Sources, frozen
from dgutils.sources.scores import score
from dgutils.training.feeding import Batch
from dgutils.training.loop import fit, planned_steps

__all__ = ["Derivation", "Judge", "largest_magnitude"]

REVISION = 2  # raise it when a change here alters the derived policies
CANDIDATES = ("crop", "flip", "jitter", "hue", "greyscale", "blur", "erase")  # the paper's list

# The drops, in points, that a whole policy stays within, or for the strong one exceeds.
LIMITS = {"weak": 1, "tuned": 5, "strong": 10}
# The drops allowed to each operation by itself, from which ever harder policies are composed.
ALLOWANCES = (0, 0.25, 0.5, 0.75, 1, 1.5, 2, 3, 5, 10, 20, 100)
# dascl++ adds these to the tuned policy. Each may cost this many points over all images.
STYLES = ("fourier", "convolve", "edges")
STYLE_DROP, STYLE_SHARE = 10, 0.3
# Our second test refits the reference for this share of its steps, on this share of altered images.
REFIT_STEPS, REFIT_PROBABILITY = 0.5, 0.5
_TABLES = ("sweeps", "trials")
_MEASURES = ("clean_error", "augmented_error", "drop", "standard_error")


@dataclass(frozen=True)
class Derivation:
    metric: str
    n_images: int
    clean_score: float
    sweeps: pd.DataFrame  # a row for each operation and magnitude
    trials: pd.DataFrame  # a row for each composed policy that was tried
    policies: dict[str, Policy]
    reference: str = ""  # the id of the run that judged

    def as_json(self) -> dict[str, Any]:
        tables = {name: getattr(self, name).replace(np.nan, None) for name in _TABLES}
        return vars(self) | {name: table.to_dict("list") for name, table in tables.items()}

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
    """A model trained on the sources, and validation images to try augmentations on.

    With a `checkpoint` file, it keeps each policy's result there, and finds it again.
    """

    def __init__(
        self, reference: Network, images: Images, metric: str, checkpoint: Path | None = None
    ) -> None:
        self.reference, self.images, self.metric = reference, images, metric
        # Through the same arithmetic as the altered images, or rounding would count as a drop.
        self.clean = self._probabilities(partial(augment.apply, policy={}))
        self.clean_score = score(metric, self.clean, images.labels)
        self._checkpoint = checkpoint
        self._checked = _checked_before(checkpoint) if checkpoint and checkpoint.exists() else {}

    def measure(self, alter: Callable[..., Tensor]) -> dict[str, float]:
        """Both terms of Eq. 3 and the drop, in percent, under `alter(images, generator=...)`."""
        altered, labels = self._probabilities(alter), self.images.labels
        lost = 100.0 * (self.clean.argmax(1) == labels) - 100.0 * (altered.argmax(1) == labels)
        return {
            "clean_error": 100 - score("accuracy", self.clean, labels),  # E|g − h|
            "augmented_error": 100 - score("accuracy", altered, labels),  # E|g̃ − h|
            "drop": round(self.clean_score - score(self.metric, altered, labels), 9),
            "standard_error": float(lost.std() / len(lost) ** 0.5),  # of the rise in error
        }

    def sweep(self, operation: str, magnitudes: Iterable[float] = ()) -> pd.DataFrame:
        """One operation, applied to every image at each magnitude."""
        alter = partial(augment.at_magnitude, operation=operation)
        return pd.DataFrame(
            {"operation": operation, "magnitude": magnitude}
            | self.measure(partial(alter, magnitude=float(magnitude)))
            for magnitude in list(magnitudes) or OPERATIONS[operation].magnitudes
        )

    def sweep_as_drawn(self, operation: str) -> pd.DataFrame:
        """One operation as training uses it: on some images, and at any strength up to the largest.

        Tossing its coin would only add noise, so every image gets it and the drop is weighted.
        """
        magnitudes, share = OPERATIONS[operation].magnitudes, OPERATIONS[operation].probability
        rows = pd.DataFrame(self.check({operation: (magnitude, 1)}) for magnitude in magnitudes)
        rows[["drop", "standard_error"]] *= share
        rows["augmented_error"] += (1 - share) * (rows["clean_error"] - rows["augmented_error"])
        return pd.DataFrame({"operation": operation, "magnitude": magnitudes}).join(rows)

    def check(self, policy: Policy) -> dict[str, float]:
        """A whole policy, drawn as in training."""
        key = json.dumps(dict(policy))
        if key not in self._checked:
            self._checked[key] = self.measure(partial(augment.apply, policy=policy))
            if self._checkpoint:
                write_atomically(self._checkpoint, json.dumps(self._checked).encode())
        return self._checked[key]

    def after_refit(self, policy: Policy, sources: Sources) -> dict[str, float]:
        """Our second test: what a policy still costs once the reference has trained with it."""

        def loss(network: Network, batch: Batch, _: Any) -> Tensor:
            return F.cross_entropy(network(batch.images), batch.labels)

        network, used = deepcopy(self.reference), self.reference.settings
        steps = math.ceil(REFIT_STEPS * planned_steps(used, len(sources.train))[0])
        brief = used.model_copy(update={"steps": steps, "evaluations": 1})
        fit(network, sources, loss, policy, brief, label="second realism test")
        refitted = Judge(network, self.images, self.metric)
        found = refitted.check(policy)
        # Against the first score: a refit that got worse at clean images has gained nothing.
        return found | {"drop": found["drop"] + self.clean_score - refitted.clean_score}

    @torch.no_grad()
    def _probabilities(self, alter: Any) -> np.ndarray:
        network, ours = self.reference, (augment.apply, augment.at_magnitude)
        if self.images.cache and getattr(alter, "func", None) in ours:
            features = network.features(frozen.altered(network, self.images, alter))
        else:
            drawn = partial(alter, generator=torch.Generator().manual_seed(0))
            features = network.embed(self.images, drawn)
        return network.probabilities(features)


def _checked_before(file: Path) -> dict[str, dict[str, float]]:
    try:
        saved = json.loads(file.read_bytes())
        return {key: {name: float(row[name]) for name in _MEASURES} for key, row in saved.items()}
    except (OSError, ValueError, TypeError, KeyError, AttributeError):
        warnings.warn(f"{file} is damaged, so the realism test starts afresh.", stacklevel=2)
        return {}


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


def compose(sweeps: pd.DataFrame, allowed_drop: float, baseline: Policy) -> Policy:
    """Each operation as strong as its allowance permits, and never gentler than the baseline's."""
    policy: dict[str, tuple[float, float]] = {}
    for name, sweep in sweeps.groupby("operation", sort=False):
        magnitude = largest_magnitude(sweep, allowed_drop)
        probability = OPERATIONS[name].probability
        if not (magnitude or OPERATIONS[name].unit):  # on or off: it can only be made rarer
            magnitude, probability = 1, round(probability * allowed_drop / sweep["drop"].item(), 3)
        least, as_often = baseline.get(name, (0, 0))
        magnitude, probability = max(least, magnitude), max(as_often, probability)
        if magnitude and probability:
            policy[name] = magnitude, probability
    return policy


def climb(judge: Judge, sweeps: pd.DataFrame, baseline: Policy) -> list[dict[str, Any]]:
    """Ever harder policies, from the baseline's up to the first that is strong.

    Operations that pass alone can fail together, so each is judged whole.
    """
    rungs: list[Any] = [{"allowed_drop": None, "operations": baseline, **judge.check(baseline)}]
    for allowed_drop in ALLOWANCES:
        policy = compose(sweeps, allowed_drop, baseline)
        if policy != rungs[-1]["operations"]:
            rungs.append(
                {"allowed_drop": allowed_drop, "operations": policy, **judge.check(policy)}
            )
            if rungs[-1]["drop"] > LIMITS["strong"]:
                break
    return rungs


def admitted_share(drop: float) -> float:
    """How often a change of style may be used, given what it costs when every image gets it."""
    return round(min(STYLE_SHARE, STYLE_DROP / max(drop, 1)), 3)


def derive(judge: Judge, skipped: Collection[str] = ()) -> Derivation:
    """The weak, tuned and strong policies. `skipped` operations are swept, and never admitted."""
    operations = bar(CANDIDATES, desc="realism test", unit="operation", mininterval=2, leave=False)
    sweeps = pd.concat([judge.sweep_as_drawn(name) for name in operations], ignore_index=True)
    baseline = {k: v for k, v in FIXED_POLICIES["conservative"].items() if k not in skipped}
    rungs = climb(judge, sweeps[~sweeps["operation"].isin(skipped)], baseline)
    trials = [{"policy": "rung", **rung} for rung in rungs]
    policies: dict[str, Policy] = {"conservative": baseline}
    for strength, limit in LIMITS.items():
        within = [rung for rung in rungs if rung["drop"] <= limit]
        kept = rungs[-1] if strength == "strong" else (within or rungs[:1])[-1]
        met = kept["drop"] > limit if strength == "strong" else bool(within)
        policies[strength] = kept["operations"]
        trials.append({"policy": strength, **kept, "met": met})
    # On a frozen backbone each style would cost a pass of its own, so none is tried.
    tried = () if judge.images.cache else [name for name in STYLES if name not in skipped]
    styles = {name: judge.check({name: (1, 1)}) for name in tried}
    shares = {name: (1, admitted_share(result["drop"])) for name, result in styles.items()}
    policies["styled"] = {**policies["tuned"], **shares}
    trials += [{"policy": name, **result} for name, result in styles.items()]
    trials.append({"policy": "styled", **judge.check(policies["styled"])})
    table = pd.DataFrame(trials).drop(columns="operations")
    return Derivation(judge.metric, len(judge.images), judge.clean_score, sweeps, table, policies)


def rejected(found: Derivation, skipped: Collection[str] = ()) -> Policy:
    """The operations that, even at their gentlest, are strong when every image gets them."""
    gentlest = found.sweeps.drop_duplicates("operation")[["operation", "magnitude", "drop"]]
    return {
        name: (magnitude, REFIT_PROBABILITY)
        for name, magnitude, drop in gentlest.itertuples(index=False)
        if drop / OPERATIONS[name].probability > LIMITS["strong"]
        and name not in (*skipped, *found.policies["conservative"])
    }


def retest(found: Derivation, doubted: Policy, judge: Judge, sources: Sources) -> Derivation:
    """Add the policy `retested`: `styled`, and each doubted operation that a refit can learn."""
    trials, policy = [], dict(found.policies["styled"])
    for name, drawn in doubted.items():
        result = judge.after_refit({name: drawn}, sources)
        if met := result["drop"] <= LIMITS["tuned"]:
            policy[name] = drawn
        trials.append({"policy": f"{name}, refitted", **result, "met": met})
    table = pd.DataFrame([*found.trials.to_dict("records"), *trials])
    return replace(found, trials=table, policies=found.policies | {"retested": policy})
