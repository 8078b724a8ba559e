"""Leaving one domain out. Only this module holds a target's labels, and only to score a run."""

import hashlib
import time
from collections.abc import Iterable
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import torch

from dgutils import realism, results
from dgutils.augment import FIXED_POLICIES, Policy
from dgutils.data import domain_names, load_domains, resolve
from dgutils.errors import UserError, unknown
from dgutils.methods import METHODS
from dgutils.methods.method import Method, SourceFeatures, cross_entropy
from dgutils.network import Network
from dgutils.plan import Plan, chosen_targets, read_plan
from dgutils.runtime import choose_device, device_name, peak_memory_gb, seeded
from dgutils.scores import score
from dgutils.settings import CONTRASTIVE, PAIRWISE, REALISM, SEARCH, Settings, variant
from dgutils.sources import Images, Sources, domain_images, split_sources
from dgutils.store import Result, Run, stored_run
from dgutils.training import fit, planned_steps

__all__ = ["Study"]

REVISION = 1  # raise it when a change to splitting, augmenting or training alters every run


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
        self._plan, self.profile, self.methods, self.seeds = (
            plan,
            plan.profile,
            plan.methods,
            plan.seeds,
        )
        self.targets = chosen_targets(plan, domain_names(source))
        self.settings = plan.settings_for()
        self.device = choose_device(self.settings.device)
        self.data = load_domains(
            source, self.settings.size, skip_unreadable=self.settings.skip_unreadable
        )

    def sources(self, target: str | None) -> Sources:
        """Every domain but `target`, split; every domain if it is None."""
        return split_sources(self.data, self._checked(target), self.settings)

    def images(self, domain: str) -> Images:
        """A whole domain, to look at or to score on."""
        self._checked(domain)
        return domain_images(self.data, domain, self.settings)

    def untrained(self, method: str = "erm", seed: int = 0) -> Network:
        """The network as it stands before a run's first step."""
        return self._untrained(self._method(method), self._plan.settings_for(method), seed)

    def run(self, method: str, target: str | None, seed: int | None = None, **changes: Any) -> Run:
        """Train on every domain but `target`, and score it. With None, train on them all."""
        recipe, seed = self._method(method), self.seeds[0] if seed is None else seed
        settings = self._settings(recipe, changes)
        identity = self._identity(target, settings, _ignored(recipe, settings))
        identity |= {"method": method, "seed": seed, "method_revision": recipe.revision}
        if recipe.builds_on:
            identity["base_revision"] = METHODS[recipe.builds_on].revision
        if _is_derived(settings):
            identity["realism_revision"] = realism.REVISION
        run, trained = stored_run(
            identity, settings.device, lambda: self._train(recipe, target, seed, changes)
        )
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

    def judge(self, target: str | None) -> realism.Judge:
        """The realism test's reference model, with the validation images that it judges on."""
        run = self._reference(target, self.settings)
        return _judge(run.network(), self.sources(target), run.settings)

    def derivation(self, target: str | None) -> realism.Derivation:
        """What the realism test found on the sources of `target`."""
        return _derivation(self._reference(target, self.settings))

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
        if fixed := changes.keys() & {"backbone", "size", "image_limit", "skip_unreadable"}:
            raise UserError(f"Make a new Study to change {', '.join(sorted(fixed))}.")
        settings = (plan or self._plan).settings_for(method.name, **changes)
        own_policy = {"policy": method.policy} if settings.policy == "auto" else {}
        return settings.model_copy(update=own_policy)

    def _identity(
        self, target: str | None, settings: Settings, ignored: set[str]
    ) -> dict[str, Any]:
        values = settings.model_dump(mode="json", exclude_defaults=True, exclude=ignored)
        if values.get("weights", "random") != "random":
            with Path(settings.weights).open("rb") as file:
                values["weights"] = hashlib.file_digest(file, "sha256").hexdigest()
        return {
            "revision": REVISION,
            "data": self.data.fingerprint,
            "target": self._checked(target),
            "settings": values,
        }

    def _row(self, run: Run, changes: dict[str, Any]) -> dict[str, Any]:
        method = METHODS[run.record["method"]]
        settings = self._settings(method, changes)
        usual = self._settings(method, {}, replace(self._plan, settings={}))
        return {
            "data": self.data.name,
            "backbone": settings.backbone,
            "profile": self.profile,
            "method": method.name,
            "variant": variant(settings, usual, _ignored(method, settings)),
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
            network.backbone.load_pretrained(settings)
        return network.place(device)

    def _policy(self, target: str | None, settings: Settings) -> Policy:
        if isinstance(settings.policy, dict):
            return {str(name): values for name, values in settings.policy.items()}
        if _is_derived(settings):
            return _derivation(self._reference(target, settings)).policies[settings.policy]
        fixed = FIXED_POLICIES[settings.policy]
        return {name: fixed[name] for name in fixed if name not in settings.skip_operations}

    def _reference(self, target: str | None, settings: Settings) -> Run:
        """One reference model and one derivation serve every method and seed."""

        def train() -> Result:
            sources = split_sources(self.data, target, settings)
            steps = planned_steps(settings, len(sources.train))[0] * settings.reference_share
            short = {"steps": max(1, round(steps)), "evaluations": 1, "policy": "none"}
            used = sources.resolve(settings.model_copy(update=short))
            network = self._untrained(METHODS["erm"], used, 0)
            with seeded(0, network.device):
                history = fit(network, sources, cross_entropy, {}, used, 0, f"reference → {target}")
            found = realism.derive(_judge(network, sources, used))
            tables = {name: getattr(found, name).to_dict("list") for name in ("sweeps", "trials")}
            record = self._record("reference", target, 0, used)
            record |= {"history": asdict(history), "derivation": vars(found) | tables}
            return Result(record, network)

        ignored = {"device", "policy", "skip_operations", *CONTRASTIVE, *PAIRWISE, *SEARCH}
        identity = self._identity(target, settings, ignored | {"evaluations"})
        return stored_run(identity | {"realism": realism.REVISION}, settings.device, train)[0]

    def _train(self, method: Method, target: str | None, seed: int, changes: Any) -> Result:
        settings = self._settings(method, changes)
        sources = split_sources(self.data, target, settings)
        policy = self._policy(target, settings)
        base = self.run(method.builds_on, target, seed, **changes) if method.builds_on else None
        started = time.perf_counter()
        settings = Settings(**sources.resolve(settings).model_dump() | {"policy": policy})
        settings = method.adapt(settings, sources) if method.adapt else settings
        network = self._untrained(method, settings, seed)

        def features(part: str, images: Images) -> torch.Tensor:
            if base is None:
                return network.embed(images)
            return torch.as_tensor(base.arrays[f"{part}_features"], device=network.device)

        arrays, notes = {}, {}
        with seeded(seed, network.device):
            if base is None:
                label = f"{method.name} → {target}, seed {seed}"
                history = fit(network, sources, method.loss, policy, settings, seed, label)
            else:
                history = base.history
                network.load_state_dict(base.network().state_dict(), strict=False)
            validation = features("val", sources.validation)
            if method.finish:
                known = SourceFeatures(features("train", sources.train), validation)
                notes = method.finish(network, known, sources, settings)
                arrays["train_features"] = known.train.cpu().numpy()
        arrays |= _predictions("val", network, sources.validation, validation)
        val_score = score(settings.metric, arrays["val_probabilities"], arrays["val_labels"])
        scores: dict[str, Any] = {"val_score": val_score}

        # Nothing is chosen from here on.
        if target is not None:
            held_out = self.images(target)
            arrays |= _predictions("target", network, held_out, features("target", held_out))
            for metric in ("accuracy", "balanced_accuracy", "auc"):
                value = score(metric, arrays["target_probabilities"], held_out.labels)
                scores[metric] = None if np.isnan(value) else value
            scores["n_target"] = len(held_out)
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
            "device": device_name(choose_device(used.device)),
            "peak_memory_gb": peak_memory_gb(),
        }


def _is_derived(settings: Settings) -> bool:
    return isinstance(settings.policy, str) and settings.policy in realism.STRENGTHS


def _ignored(method: Method, settings: Settings) -> set[str]:
    """The settings that cannot change this run, and so stay out of its id."""
    return {"device", *method.ignores, *({"skip_operations"} if _is_derived(settings) else REALISM)}


def _judge(reference: Network, sources: Sources, used: Settings) -> realism.Judge:
    return realism.Judge(reference, sources.validation.sample(used.realism_images), used.metric)


def _derivation(reference: Run) -> realism.Derivation:
    stored = reference.record["derivation"]
    policies = {
        strength: {name: tuple(values) for name, values in policy.items()}
        for strength, policy in stored["policies"].items()
    }
    tables = {name: pd.DataFrame(stored[name]) for name in ("sweeps", "trials")}
    return realism.Derivation(**stored | tables | {"policies": policies})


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
