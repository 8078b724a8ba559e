"""Leaving one domain out. Only this module holds a target's labels, and only to score a run."""

import hashlib
import math
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from dgutils import realism, results
from dgutils.augment import FIXED_POLICIES, Policy
from dgutils.data import domain_names, load_domains, resolve
from dgutils.derivations import derivation_file, stored_derivation
from dgutils.errors import UserError, unknown
from dgutils.frozen import FeatureCache
from dgutils.methods import METHODS
from dgutils.methods.method import Method, SourceFeatures
from dgutils.model import write_model
from dgutils.network import Network
from dgutils.plan import Plan, chosen_targets, read_plan, read_seed
from dgutils.runtime import choose_device, device_name, peak_memory_gb, seeded
from dgutils.scores import score
from dgutils.settings import DERIVED_POLICIES, Settings, obstacle, unread, variant
from dgutils.sources import Images, Sources, domain_images, split_sources
from dgutils.store import Result, Run, run_folder, short_hash, stored_run
from dgutils.training import Weights, fit, planned_steps
from dgutils.weights import load_pretrained

__all__ = ["Study"]

REVISION = 1  # raise it when a change to splitting, augmenting or training alters every run
FIXED_FOR_A_STUDY = {"backbone", "weights", "frozen", "size", "image_limit", "skip_unreadable"}


class Study:
    """One data set, backbone and profile. Ask it for a run: it loads it, or trains and stores it.

    The arguments are the notebooks' parameters. Keyword `changes` to a call are further settings.
    """

    def __init__(
        self,
        data: str | Path = "digits",
        backbone: str = "auto",
        profile: str = "laptop",
        methods: Any = ("erm", "dascl"),
        targets: Any = "all",
        seeds: Any = (0,),
        settings: Any = None,
    ) -> None:
        source = resolve(data)
        plan = read_plan(
            source, backbone, profile, methods, targets, seeds, settings, known_methods=METHODS
        )
        self._plan, self.profile = plan, plan.profile
        self.methods, self.seeds = plan.methods, plan.seeds
        self.targets = chosen_targets(plan, domain_names(source))
        self.settings, self.changes = plan.settings_for(), dict(plan.settings)
        self.device = choose_device(self.settings.device)
        self.data = load_domains(
            source, self.settings.size, skip_unreadable=self.settings.skip_unreadable
        )
        self._cache = None
        if self.settings.frozen:
            body, names = _body_name(self.settings), self.data.domain_names
            self._cache = FeatureCache(body, self.data.digests, lambda at: self.images(names[at]))

    def sources(self, target: str | None) -> Sources:
        """Every domain but `target`, split; every domain if it is None."""
        return self._sources(self._checked(target), self.settings)

    def images(self, domain: str) -> Images:
        """A whole domain, to look at or to score on."""
        self._checked(domain)
        return domain_images(self.data, domain, self.settings, self._cache)

    def untrained(self, method: str = "erm", seed: int = 0) -> Network:
        """The network as it stands before a run's first step."""
        return self._untrained(self._method(method), self._plan.settings_for(method), seed)

    def run(self, method: str, target: str | None, seed: int | None = None, **changes: Any) -> Run:
        """Train on every domain but `target`, and score it. With None, train on them all."""
        recipe, seed = self._method(method), self.seeds[0] if seed is None else read_seed(seed)
        run, trained = self._stored(recipe, target, seed, changes)
        if target is not None:
            results.record(self._row(run, changes), trained)
        return run

    def compare(self, methods: Iterable[str] = (), **changes: Any) -> pd.DataFrame:
        """A row of results for each method, target and seed."""
        methods = list(methods) or self.methods
        return pd.DataFrame(
            self._row(self.run(method, target, seed, **changes), changes)
            for seed in self.seeds
            for target in self.targets
            for method in methods
        )

    def export(self, method: str, folder: str | Path, target: str | None = None) -> Path:
        """Write a model for `load_model`, trained on every domain unless `target` is left out."""
        return write_model(Path(folder), self.run(method, target), self.sources(target))

    def is_stored(self, method: str, target: str | None, seed: int) -> bool:
        return run_folder(self._run_identity(self._method(method), target, seed, {})).is_dir()

    def is_derived(self, target: str | None) -> bool:
        return derivation_file(self._derivation_identity(target, {})).is_file()

    def obstacle(self, method: str) -> str:
        """Why a method cannot apply to this backbone; empty if it can."""
        return obstacle(method, self._plan.settings_for(method))

    def judge(self, target: str | None) -> realism.Judge:
        """The realism test's reference model, with the validation images that it judges on."""
        return self._judge(self._reference(target, {}), target, self.settings)

    def derivation(self, target: str | None) -> realism.Derivation:
        """What the realism test found on the sources of `target`."""
        return self._derivation(target, {})

    def _sources(self, target: str | None, settings: Settings) -> Sources:
        return split_sources(self.data, target, settings, self._cache)

    def _checked(self, target: str | None) -> str | None:
        if target is not None and target not in self.data.domain_names:
            raise unknown("target", target, self.data.domain_names)
        return target

    def _method(self, name: str) -> Method:
        if name not in METHODS:
            raise unknown("method", name, METHODS)
        return METHODS[name]

    def _settings(
        self, method: Method, changes: dict[str, Any], plan: Plan | None = None
    ) -> Settings:
        if fixed := changes.keys() & FIXED_FOR_A_STUDY:
            raise UserError(f"Make a new Study to change {', '.join(sorted(fixed))}.")
        settings = (plan or self._plan).settings_for(method.name, **changes)
        if plan is None and (reason := obstacle(method.name, settings)):
            raise UserError(reason)
        if settings.policy != "auto":
            return settings
        one_view = settings.frozen and not settings.views
        return settings.model_copy(update={"policy": "none" if one_view else method.policy})

    def _stored(
        self, method: Method, target: str | None, seed: int, changes: dict[str, Any]
    ) -> tuple[Run, bool]:
        return stored_run(
            self._run_identity(method, target, seed, changes),
            self._settings(method, changes).device,
            partial(self._train, method, target, seed, changes),
        )

    def _run_identity(
        self, method: Method, target: str | None, seed: int, changes: dict[str, Any]
    ) -> dict[str, Any]:
        settings = self._settings(method, changes)
        ignored = unread(method.name, settings)
        values = settings.model_dump(mode="json", exclude_defaults=True, exclude=ignored)
        if "weights" in values:
            values["weights"] = _weights_id(settings.weights)
        identity = {
            "revision": REVISION,
            "data": self.data.fingerprint,
            "target": self._checked(target),
            "settings": values,
            "method": method.name,
            "seed": seed,
            "method_revision": method.revision,
        }
        if method.builds_on:
            identity["base_revision"] = METHODS[method.builds_on].revision
        if settings.policy in DERIVED_POLICIES:
            identity["derivation"] = self._derivation_identity(target, changes)
        return identity

    def _row(self, run: Run, changes: dict[str, Any]) -> dict[str, Any]:
        method = METHODS[run.record["method"]]
        settings = self._settings(method, changes)
        usual = self._settings(method, {}, replace(self._plan, settings={}))
        ignored = unread(method.name, settings)
        if settings.frozen != usual.frozen:  # the profile's other values follow from it
            frozen = replace(self._plan, settings={"frozen": settings.frozen})
            usual = self._settings(method, {}, frozen).model_copy(update={"frozen": usual.frozen})
        if (changes.get("policy") or self._plan.settings.get("policy", "auto")) == "auto":
            ignored.add("policy")
        return {
            "data": self.data.name,
            "backbone": settings.backbone,
            "profile": self.profile,
            "method": method.name,
            "variant": variant(settings, usual, ignored),
            "target": run.record["target"],
            "seed": run.record["seed"],
            **run.record["scores"],
            "seconds": run.record["seconds"],
            "device": run.record["device"],
            "run_id": run.id,
        }

    def _untrained(self, method: Method, settings: Settings, seed: int) -> Network:
        device = choose_device(settings.device)
        with seeded(seed, device):
            network = method.network(settings, len(self.data.class_names))
        if not method.builds_on:
            load_pretrained(network.backbone.body, settings)
        return network.place(device)

    def _policy(self, target: str | None, settings: Settings, changes: dict[str, Any]) -> Policy:
        if isinstance(settings.policy, dict):
            return {str(name): values for name, values in settings.policy.items()}
        if settings.policy in DERIVED_POLICIES:
            return self._derivation(target, changes).policies[settings.policy]
        fixed = FIXED_POLICIES[settings.policy]
        return {name: fixed[name] for name in fixed if name not in settings.skip_operations}

    def _reference(self, target: str | None, changes: dict[str, Any]) -> Run:
        """ERM's run with seed 0 judges for every method and seed."""
        return self._stored(METHODS["erm"], target, 0, self._as_reference(target, changes))[0]

    def _as_reference(self, target: str | None, changes: dict[str, Any]) -> dict[str, Any]:
        changes = changes | {"policy": "auto", "hindsight": False}
        settings = self._settings(METHODS["erm"], changes)
        if settings.reference_share < 1:
            steps = planned_steps(settings, len(self._sources(target, settings).train))[0]
            changes["steps"] = max(1, round(steps * settings.reference_share))
        return changes

    def _derivation(self, target: str | None, changes: dict[str, Any]) -> realism.Derivation:
        def derive(checkpoint: Path) -> realism.Derivation:
            run, settings = self._reference(target, changes), self._plan.settings_for(**changes)
            judge = self._judge(run, target, settings, checkpoint)
            return replace(realism.derive(judge, settings.skip_operations), reference=run.id)

        return stored_derivation(self._derivation_identity(target, changes), derive)

    def _derivation_identity(self, target: str | None, changes: dict[str, Any]) -> dict[str, Any]:
        reference = self._run_identity(
            METHODS["erm"], target, 0, self._as_reference(target, changes)
        )
        settings = self._plan.settings_for(**changes)
        return {
            "revision": realism.REVISION,
            "reference": run_folder(reference).name,
            "images": settings.realism_images,
            "skipped": sorted(settings.skip_operations),
        }

    def _judge(
        self, reference: Run, target: str | None, used: Settings, checkpoint: Path | None = None
    ) -> realism.Judge:
        images = self._sources(target, used).validation
        if used.frozen:  # the same images of a domain in every fold, so that the cache serves all
            each = math.ceil(used.realism_images / len(self.data.domain_names))
            parts = [images.take(images.domains == at) for at in np.unique(images.domains)]
            rows = np.concatenate([part.sample(each).rows for part in parts])
            images = images.take(np.isin(images.rows, rows))
        images = images.sample(used.realism_images)
        return realism.Judge(reference.network(), images, reference.settings.metric, checkpoint)

    def _train(
        self, method: Method, target: str | None, seed: int, changes: Any, checkpoint: Path
    ) -> Result:
        settings = self._settings(method, changes)
        sources = self._sources(target, settings)
        policy = self._policy(target, settings, changes)
        base = self.run(method.builds_on, target, seed, **changes) if method.builds_on else None
        started = time.perf_counter()
        settings = Settings.model_validate(dict(sources.resolve(settings), policy=policy))
        settings = method.adapt(settings, sources) if method.adapt else settings
        network = self._untrained(method, settings, seed)

        def features(part: str, images: Images) -> torch.Tensor:
            if base is None:
                return network.embed(images)
            return torch.as_tensor(base.arrays[f"{part}_features"], device=network.device)

        snapshots: list[Weights] | None = [] if settings.hindsight else None
        if base is None:
            label = f"{method.name} → {target or 'all'}, seed {seed}"
            options: Any = {"label": label, "checkpoint": checkpoint, "snapshots": snapshots}
            history = fit(network, sources, method.loss, policy, settings, seed, **options)
        else:
            history = base.history
            network.load_state_dict(base.network().state_dict(), strict=False)
        arrays, notes, validation = {}, {}, features("val", sources.validation)
        if method.finish:
            known = SourceFeatures(features("train", sources.train), validation)
            with seeded(seed, network.device):
                notes = method.finish(network, known, sources, settings)
            arrays["train_features"] = known.train.cpu().numpy()
        arrays |= _predictions("val", network, sources.validation, validation)
        val_score = score(settings.metric, arrays["val_probabilities"], arrays["val_labels"])
        scores: dict[str, Any] = {"val_score": val_score}

        # Nothing is chosen from here on.
        if target is not None:
            held_out = self.images(target)
            arrays |= _predictions("target", network, held_out, features("target", held_out))
            scores |= _target_scores(arrays["target_probabilities"], held_out.labels)
            if snapshots:
                probe = replace(sources, validation=held_out)
                notes["target_by_step"] = by_step = _in_hindsight(network, snapshots, probe)
                chosen = by_step[history.checked_steps.index(history.selected_step)]
                scores["hindsight"] = max(by_step) - chosen
        seconds = time.perf_counter() - started + (base.record["seconds"] if base else 0)
        record = self._record(method.name, target, seed, settings)
        record |= {"scores": scores, "seconds": round(seconds, 1), "notes": notes}
        return Result(record | {"history": asdict(history)}, network, arrays)

    def _record(self, method: str, target: str | None, seed: int, used: Settings) -> dict[str, Any]:
        return {
            "method": method,
            "target": target,
            "seed": seed,
            "class_names": list(self.data.class_names),
            "domain_names": list(self.data.domain_names),
            "settings": used.model_dump(mode="json"),
            "body": _body_name(used) if used.frozen else None,
            "device": device_name(choose_device(used.device), used.precision),
            "peak_memory_gb": peak_memory_gb(),
        }


def _weights_id(weights: str) -> str:
    """A file counts by its content, wherever it lies."""
    if weights in ("auto", "random"):
        return weights
    with Path(weights).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()


def _body_name(settings: Settings) -> str:
    return "body-" + short_hash([settings.backbone, settings.size, _weights_id(settings.weights)])


def _target_scores(probabilities: np.ndarray, labels: np.ndarray) -> dict[str, Any]:
    values = {m: score(m, probabilities, labels) for m in ("accuracy", "balanced_accuracy", "auc")}
    correct = results.pack(probabilities.argmax(axis=1) == labels)
    defined = {metric: None if np.isnan(value) else value for metric, value in values.items()}
    return defined | {"n_target": len(labels), "correct": correct}


def _in_hindsight(network: Network, snapshots: list[Weights], probe: Sources) -> list[float]:
    """The target accuracy of every checkpoint. It is reported, and never feeds a result."""
    kept, scores = {key: value.clone() for key, value in network.learned().items()}, []
    for weights in snapshots:
        network.load_state_dict(weights, strict=False)
        scores.append(score("accuracy", network.validate(probe), probe.validation.labels))
    network.load_state_dict(kept, strict=False)
    return scores


def _predictions(
    part: str, network: Network, images: Images, features: torch.Tensor
) -> dict[str, np.ndarray]:
    return {
        f"{part}_rows": images.rows,
        f"{part}_labels": images.labels,
        f"{part}_domains": images.domains,
        f"{part}_features": features.cpu().numpy(),
        f"{part}_probabilities": network.probabilities(features),
    }
