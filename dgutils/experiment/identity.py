"""Which run is meant: its settings, the runs that it builds on, and its id."""

import hashlib
from collections.abc import Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np

from dgutils import realism
from dgutils.data import Domains
from dgutils.errors import UserError
from dgutils.experiment import loss_inputs, loss_rules
from dgutils.experiment.store import run_folder, short_hash
from dgutils.methods import BUILT_IN, Registered
from dgutils.methods.method import Method
from dgutils.settings import Settings
from dgutils.settings.run_plan import RunPlan, chosen_sources
from dgutils.settings.schema import DERIVED_POLICIES, option_names, variant
from dgutils.sources import Images, Sources
from dgutils.sources.split import domain_images, split_sources
from dgutils.training.loop import planned_steps

__all__: list[str] = []

REVISION = 1  # raise it when a change to splitting, augmenting or training alters every run


@dataclass(frozen=True, eq=False)
class RunSpec:
    """One run, described. Nothing here trains, or reads the store."""

    data: Domains
    plan: RunPlan
    method: Method
    target: str | None  # None trains on every domain
    seed: int = 0
    changes: Mapping[str, Any] = field(default_factory=dict)  # on top of the plan's settings
    tried: Mapping[str, Any] = field(default_factory=dict)  # a search's, on top of those

    @cached_property
    def settings(self) -> Settings:
        settings = self.plan.settings_for(self.method, **{**self.changes, **self.tried})
        if reason := self.method.obstacle(settings):
            raise UserError(reason)
        names = chosen_sources(settings.sources, self.data.domain_names, [self.target])
        is_usual = {*names, self.target} >= set(self.data.domain_names)
        return self._filled_in(settings).model_copy(update={"sources": () if is_usual else names})

    @cached_property
    def sources(self) -> Sources:
        return split_sources(self.data, self.target, self.settings, body_name(self.settings))

    def images(self, domain: str) -> Images:
        return domain_images(self.data, domain, self.settings, body_name(self.settings))

    def held_out(self, domain: str) -> Images:
        """The images of a domain on which this run may be scored."""
        images = self.images(domain)
        if not len(images := images.take(~np.isin(images.rows, self.sources.unscored))):
            raise UserError(
                f"Every image of {domain} shares its {self.data.unit_name} with the training "
                "images, so it cannot be scored. Add images of other subjects."
            )
        return images

    @cached_property
    def base(self) -> "RunSpec | None":
        """The run whose trained network this one takes over."""
        name = self.method.builds_on
        return replace(self, method=self.method.edited_base or BUILT_IN[name]) if name else None

    @cached_property
    def reference(self) -> "RunSpec":
        """ERM's run with seed 0 judges the realism test for every method, seed and trial."""
        changes = {**self.changes, "policy": "auto", "hindsight": False}
        whole = replace(self, method=BUILT_IN["erm"], seed=0, changes=changes, tried={})
        if (share := whole.settings.reference_share) == 1:
            return whole
        steps = planned_steps(whole.settings, len(whole.sources.train))[0]
        return replace(whole, changes=changes | {"steps": max(1, round(steps * share))})

    @cached_property
    def control(self) -> str:
        """The ERM to compare it with. The user's settings may have made that plain `erm`."""
        plain, matching = (
            replace(self, method=BUILT_IN[name], tried={}).settings
            for name in ("erm", self.method.control)
        )
        return "erm" if plain == matching else self.method.control

    @property
    def derives_policy(self) -> bool:
        return self.settings.policy in DERIVED_POLICIES

    @cached_property
    def derivation_identity(self) -> dict[str, Any]:
        return {
            "revision": realism.REVISION,
            "reference": self.reference.folder.name,
            "images": self.settings.realism_images,
            "skipped": sorted(self.settings.skip_operations),
        }

    @cached_property
    def identity(self) -> dict[str, Any]:
        """All that can change the run. Its hash is the run's id."""
        settings, method = self.settings, self.method
        ignored = method.unread(settings)
        if settings.sampler == "shuffled":  # as every run was before there was a choice
            ignored.add("sampler")
        values = settings.model_dump(mode="json", exclude_defaults=True, exclude=ignored)
        # Options count even at their defaults, which their author may edit.
        values |= settings.model_dump(mode="json", include=set(option_names(method.options)))
        if "weights" in values:
            values["weights"] = _weights_id(settings.weights)
        identity = {
            "revision": REVISION,
            "data": self.data.fingerprint,
            "target": self.target,
            "settings": values,
            "method": method.same_runs_as or method.name,
            "seed": self.seed,
            "method_revision": method.revision,
        }
        if isinstance(method, Registered) and (inputs := loss_inputs.digests(method.loss)):
            identity["loss_inputs"] = inputs
        if method.edited:
            identity["loss"] = loss_inputs.whole_digest(method.edited)
        if method.edited_base and self.base:
            identity["base_loss"] = self.base.identity["loss"]
        if isinstance(method, Registered) or method.edited or method.edited_base:
            identity["loss_rules"] = loss_rules.REVISION
        if split := self._split_digest():
            identity["split"] = split
        if self.base:
            identity["base_revision"] = self.base.method.revision
        if self.derives_policy:
            identity["derivation"] = self.derivation_identity
        return identity

    def _split_digest(self) -> str:
        """Empty unless a limit, near-copies or shared groups change which images are used."""
        data, limit = self.data, self.settings.image_limit
        is_limited = limit and np.bincount(data.domains).max() > limit
        hides_groups = data.groups is not None and self.sources.hidden.size
        if not (is_limited or data.near_copies.size or hides_groups):
            return ""
        parts = self.sources.train.rows, self.sources.validation.rows, self.sources.unscored
        return short_hash([rows.tolist() for rows in parts])

    @property
    def folder(self) -> Path:
        return run_folder(self.identity)

    @cached_property
    def variant(self) -> str:
        """How it differs from the method's usual run at this profile, as text for a table."""
        settings, ignored = self.settings, self.method.unread(self.settings)
        plain = replace(self.plan, settings={})
        # The profile's other values follow from `frozen`, and are no changes of their own.
        usual = self._filled_in(plain.settings_for(self.method, frozen=settings.frozen))
        usual = usual.model_copy(update={"frozen": plain.settings_for().frozen})
        if {**self.plan.settings, **self.changes, **self.tried}.get("policy", "auto") == "auto":
            ignored.add("policy")
        parts = [variant(settings, usual, ignored)]
        if isinstance(self.method, Registered):
            read = loss_inputs.plain_values(self.method.loss)
            parts += [f"{name}={value}" for name, value in read.items()]
        for key in ("base_loss", "loss") if self.method.edited or self.method.edited_base else ():
            if key in self.identity:
                parts.append(f"{key}=edited-{self.identity[key][:4]}")
        return "; ".join(filter(None, parts))

    def _filled_in(self, settings: Settings) -> Settings:
        one_view = settings.frozen and not settings.views
        own = {"policy": "none" if one_view else self.method.policy, "sampler": self.method.sampler}
        wanted = {key: value for key, value in own.items() if getattr(settings, key) == "auto"}
        return settings.model_copy(update=wanted)


def body_name(settings: Settings) -> str | None:
    """What a frozen backbone's weights and features are stored under."""
    if not settings.frozen:
        return None
    return "body-" + short_hash([settings.backbone, settings.size, _weights_id(settings.weights)])


def _weights_id(weights: str) -> str:
    """A file counts by its content, wherever it lies."""
    if weights in ("auto", "random"):
        return weights
    with Path(weights).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()
