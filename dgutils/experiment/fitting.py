"""Training a run on its sources, and storing it. The target is neither opened nor scored here."""

import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from dataclasses import asdict
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch import Tensor

from dgutils.augment import FIXED_POLICIES, Policy
from dgutils.experiment import loss_rules, reference, store
from dgutils.experiment.identity import RunSpec, body_name
from dgutils.experiment.store import Fitted, Run, stored_run
from dgutils.methods import BUILT_IN, Registered
from dgutils.methods.method import Method, SourceFeatures
from dgutils.network import Network
from dgutils.network.runtime import choose_device, device_name, peak_memory_gb, seeded
from dgutils.network.weights import load_pretrained
from dgutils.realism import Derivation
from dgutils.settings import Settings
from dgutils.sources import Images
from dgutils.training import History, fit
from dgutils.training.averaging import Weights

__all__: list[str] = []


def fitted(spec: RunSpec) -> tuple[Run, Network | None]:
    """The run, from the store if it is there. If not, its network comes with it."""
    check_sources(spec)  # also of a stored run, which an earlier release may have let through
    run, network = stored_run(spec.identity, spec.settings.device, lambda file: _fit(spec, file))
    if store.lacks_body(run):
        store.write_body(run.record["body"], untrained(BUILT_IN["erm"], spec.settings, 2, 0))
    if len(spec.sources.unvalidated):  # the first release stored a score that overlooked them
        score = spec.sources.score(run.settings.metric, run.arrays["val_probabilities"])
        run.record["scores"]["val_score"] = score
    return run, network


def check_sources(spec: RunSpec) -> None:
    """Let the method refuse sources on which it could have no effect."""
    if spec.method.adapt:
        spec.method.adapt(spec.sources.resolve(spec.settings), spec.sources)


def derivation(spec: RunSpec) -> Derivation:
    """What the realism test finds on the run's sources."""
    find = reference.retested if spec.settings.policy == "retested" else reference.derivation
    return find(spec, lambda: fitted(spec.reference)[0])


def untrained(
    method: Method, settings: Settings, n_classes: int, seed: int, base: Run | None = None
) -> Network:
    device = choose_device(settings.device)
    with seeded(seed, device):
        network = method.network(settings, n_classes)
        if base:
            network.load_state_dict(base.network().state_dict(), strict=False)
        elif not method.builds_on:
            load_pretrained(network.backbone.body, settings)
        network.place(device).after_loading()
    return network


def predictions(
    part: str, network: Network, images: Images, features: Tensor
) -> dict[str, np.ndarray]:
    return {
        f"{part}_rows": images.rows,
        f"{part}_labels": images.labels,
        f"{part}_domains": images.domains,
        f"{part}_features": features.cpu().numpy(),
        f"{part}_probabilities": network.probabilities(features),
    }


def embedded(part: str, network: Network, images: Images, base: Run | None) -> Tensor:
    """A run that builds on another has the same features, and takes them from it."""
    if base and f"{part}_features" in base.arrays:
        return torch.as_tensor(base.arrays[f"{part}_features"], device=network.device)
    return network.embed(images)


def _fit(spec: RunSpec, checkpoint: Path) -> Fitted:
    method, sources, policy = spec.method, spec.sources, _policy(spec)
    base = fitted(spec.base)[0] if spec.base else None
    started = time.perf_counter()
    settings = method.options.model_validate(dict(sources.resolve(spec.settings), policy=policy))
    settings = method.adapt(settings, sources) if method.adapt else settings
    network = untrained(method, settings, sources.n_classes, spec.seed, base)

    snapshots: list[Weights] = []
    if base:
        history, seconds = base.history, base.record["seconds"]
    else:
        before = time.perf_counter()
        history = _train(spec, network, policy, checkpoint, snapshots)
        seconds = history.seconds - (time.perf_counter() - before)  # spent before an interruption

    arrays, notes, validation = {}, {}, embedded("val", network, sources.validation, base)
    if method.finish:
        known = SourceFeatures(embedded("train", network, sources.train, base), validation)
        with seeded(spec.seed, network.device), _checked(method, method.finish_loss) as loss:
            own = {"loss": loss} if loss else {}
            notes = method.finish(network, known, sources, settings, **own)
        arrays["train_features"] = known.train.cpu().numpy()
    arrays |= predictions("val", network, sources.validation, validation)
    val_score = sources.score(settings.metric, arrays["val_probabilities"])
    record = _described(spec, settings) | {
        "scores": {"val_score": val_score},
        "seconds": round(seconds + time.perf_counter() - started, 1),
        "notes": notes,
        "history": asdict(history),
    }
    return Fitted(record, network, arrays, snapshots)


def _policy(spec: RunSpec) -> Policy:
    policy, skipped = spec.settings.policy, spec.settings.skip_operations
    if isinstance(policy, dict):
        return {str(name): values for name, values in policy.items()}
    if spec.derives_policy:
        return derivation(spec).policies[policy]
    return {name: values for name, values in FIXED_POLICIES[policy].items() if name not in skipped}


def _train(
    spec: RunSpec, network: Network, policy: Policy, checkpoint: Path, snapshots: list[Weights]
) -> History:
    method, settings = spec.method, network.settings
    with _checked(method, method.loss) as loss:
        return fit(
            network,
            spec.sources,
            loss,
            policy,
            settings,
            spec.seed,
            label=f"{method.name} → {spec.target or 'all'}, seed {spec.seed}",
            checkpoint=checkpoint,
            snapshots=snapshots if settings.hindsight and spec.target is not None else None,
        )


def _checked(method: Method, loss: Callable[..., Tensor] | None) -> AbstractContextManager[Any]:
    is_users = loss is not None and (isinstance(method, Registered) or loss is method.edited)
    return loss_rules.checked(loss) if loss and is_users else nullcontext(loss)


def _described(spec: RunSpec, used: Settings) -> dict[str, Any]:
    return {
        "method": spec.method.name,
        "registered": isinstance(spec.method, Registered),
        "target": spec.target,
        "seed": spec.seed,
        "class_names": list(spec.data.class_names),
        "domain_names": list(spec.data.domain_names),
        "settings": used.model_dump(mode="json"),
        "body": body_name(used),
        "device": device_name(choose_device(used.device), used.precision),
        "peak_memory_gb": peak_memory_gb(),
    }
