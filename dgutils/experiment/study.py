"""`Study`: what notebooks call. It turns a request into a `RunSpec`, and hands that on."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

from dgutils import realism
from dgutils.data import domain_names, load_domains, resolve, results
from dgutils.data.progress import counted
from dgutils.errors import UserError, unknown
from dgutils.experiment import fitting, own_losses, reference, rehearsal, search
from dgutils.experiment.identity import RunSpec
from dgutils.experiment.rehearsal import Rehearsal
from dgutils.experiment.scoring import result_row, scored
from dgutils.experiment.search import Findings
from dgutils.experiment.store import Run
from dgutils.experiment.verdict import verdict_on
from dgutils.methods import METHODS, named
from dgutils.methods.method import Method
from dgutils.model.building import build
from dgutils.model.files import check_replaceable, save
from dgutils.model.memory import Known
from dgutils.network import Network
from dgutils.network.runtime import choose_device
from dgutils.settings.run_plan import (
    FIXED_FOR_A_STUDY,
    check_settings,
    chosen_targets,
    read_plan,
    read_seed,
    with_controls,
)
from dgutils.settings.search_plan import read_search
from dgutils.sources import Images, Sources

__all__: list[str] = []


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
        self._losses: dict[str, Callable[..., Any]] = {}
        self.device = choose_device(self.settings.device)
        self.data = load_domains(
            source, self.settings.size, skip_unreadable=self.settings.skip_unreadable
        )

    def sources(self, target: str | None) -> Sources:
        """Every domain but `target`, split; every domain if it is None."""
        return self._baseline(target).sources

    def images(self, domain: str) -> Images:
        """A domain's images as a run is scored on them: all, unless most groups span domains."""
        if self._domain(domain) in self._baseline(None).settings.sources:
            return self._baseline(None).images(domain)
        spec = self._baseline(domain)
        return spec.held_out(domain) if self.data.unit_name else spec.images(domain)

    def groups(self, domain: str) -> np.ndarray:
        """A number for each of its `images`, which a group's images and near-copies share."""
        return self.data.units[self.images(domain).rows]

    def untrained(self, method: str = "erm", seed: int = 0) -> Network:
        """The network as it stands before a run's first step."""
        settings = self._plan.settings_for(chosen := named(method))
        return fitting.untrained(chosen, settings, len(self.data.class_names), seed)

    def use_loss(self, loss: Callable[..., Any], *methods: str) -> None:
        """Train these methods with your version of their loss. For gnndm, that is its VAE's.

        Code that differs from the library's makes runs of its own, whose variant says so. A loss
        for ddmn also reaches gnndm, which builds on it.
        """
        for name in methods:
            own_losses.with_loss(named(name), loss)
            self._losses[name] = loss

    def edited(self) -> list[str]:
        """The methods whose loss, from `use_loss`, is not the library's."""
        return [name for name in self._losses if self._method(name).edited]

    def run(self, method: str, target: str | None, seed: int | None = None, **changes: Any) -> Run:
        """Train on every domain but `target`, and score it. With None, train on them all."""
        spec = self._spec(method, target, seed, **changes)
        run, is_new = scored(spec)
        if target is not None:
            results.record(result_row(spec, run), is_new)
        return run

    def compare(self, methods: Iterable[str] = (), **changes: Any) -> pd.DataFrame:
        """A row of results for each method, target and seed.

        With `erm` among the methods, a baseline that trains otherwise brings its matching ERM.
        """
        names = [named(name).name for name in methods] or self.methods
        methods = with_controls(names, METHODS, self.changes | changes)
        wanted = [(m, t, seed) for seed in self.seeds for t in self.targets for m in methods]
        rows = []
        for each in counted(wanted):
            rows.append(result_row(self._spec(*each, **changes), self.run(*each, **changes)))
        return pd.DataFrame(rows)

    def search(
        self, trials: int = 8, selection: str = "validation", search_seed: int = 0
    ) -> Findings:
        """Try settings for each method and target, and score only the best, over the seeds.

        `selection` is "validation", on the sources, or "leave-one-source-out".
        """
        methods = with_controls(self.methods, METHODS, self.changes)
        wanted = [self._spec(m, target, None) for target in self.targets for m in methods]
        return search.search(wanted, self.seeds, read_search(trials, selection, search_seed))

    def trial_settings(
        self, method: str, trials: int = 8, search_seed: int = 0
    ) -> list[dict[str, Any]]:
        """Each trial's values of the settings that a search varies. The first has the defaults."""
        spec, plan = self._spec(method, None, None), read_search(trials, search_seed=search_seed)
        changes = search.drawn(spec, plan)
        return [{name: getattr(spec.settings, name) for name in changes[-1]}, *changes[1:]]

    def rehearse(self, most_folds: int = 6, target: str | None = None) -> Rehearsal:
        """Each method's predictions for each of the targets, from runs that did not see it.

        With a `target`, it is rehearsed among that domain's sources, and plays no part itself.
        """
        wholes = [self._spec(m, target, seed) for seed in self.seeds for m in self.methods]
        names = self.targets
        if target is not None:
            indices = sorted(set(wholes[0].sources.train.domains))
            names = tuple(self.data.domain_names[index] for index in indices)
        return rehearsal.rehearse(wholes, names, most_folds)

    def export(
        self,
        method: str,
        folder: str | Path,
        target: str | None = None,
        rehearsal: Rehearsal | None = None,
    ) -> Path:
        """Write a model for `load_model`, trained on every domain unless `target` is left out.

        A `rehearsal` gives it a verdict, and calibrates it for new sites. A different model that
        is already in `folder` is first copied to FOLDER-earlier-N.
        """
        if rehearsal and (method not in rehearsal.probabilities or target in rehearsal.members()):
            raise UserError(f"Export needs a rehearsal of {method} that leaves out its target.")
        check_replaceable(Path(folder).expanduser())
        run, spec, data = self.run(method, target), self._spec(method, target, None), self.data
        record, held_out = run.record | {"run_id": run.id, "group_column": data.group_column}, []
        if rehearsal:
            record |= verdict_on(spec, run, rehearsal)._asdict()
            record["held_out"] = rehearsal.described(method)
            held_out = rehearsal.held_out(run, spec.method)
        rows = np.r_[spec.sources.train.rows, spec.sources.validation.rows]
        groups = rows[:0] if data.groups is None else np.unique(data.groups[rows])
        known = Known().plus(data.signatures[rows], (data.group_names[g] for g in groups), run.id)
        return save(build(run.network(), record, spec.sources, known, held_out), Path(folder))

    def is_stored(self, method: str, target: str | None, seed: int) -> bool:
        return self._spec(method, target, seed).folder.is_dir()

    def is_derived(self, target: str | None) -> bool:
        return reference.derivation_file(self._baseline(target).derivation_identity).is_file()

    def obstacle(self, method: str) -> str:
        """Why a method cannot apply to this backbone; empty if it can."""
        chosen = METHODS.get(method) or Method(name=method)
        return chosen.obstacle(self._plan.settings_for(chosen))

    def is_plain(self, method: str) -> bool:
        """Whether it predicts by one pass through its layers, and so can be written as ONNX."""
        return not named(method).network.not_plain

    def judge(self, target: str | None) -> realism.Judge:
        """The realism test's reference model, with the validation images that it judges on."""
        spec = self._baseline(target)
        return reference.judge(spec, fitting.fitted(spec.reference)[0])

    def derivation(self, target: str | None, second_test: bool = False) -> realism.Derivation:
        """What the realism test found on the sources of `target`, and our second test after it."""
        changes = {"policy": "retested"} if second_test else {}
        return fitting.derivation(self._spec("erm", target, 0, **changes))

    def _spec(
        self, method: str, target: str | None, seed: int | None, /, **changes: Any
    ) -> RunSpec:
        target = None if target is None else self._domain(target)
        if fixed := changes.keys() & FIXED_FOR_A_STUDY:
            raise UserError(f"Make a new Study to change {', '.join(sorted(fixed))}.")
        check_settings(changes, METHODS.values())
        seed = self.seeds[0] if seed is None else read_seed(seed)
        return RunSpec(self.data, self._plan, self._method(method), target, seed, changes)

    def _method(self, name: str) -> Method:
        # Asked anew each time, since a cell that the loss calls may have been edited meanwhile.
        method = named(name)
        if method.builds_on in self._losses and (base := self._method(method.builds_on)).edited:
            method = replace(method, edited_base=base)
        loss = self._losses.get(name)
        return own_losses.with_loss(method, loss) if loss else method

    def _domain(self, name: str) -> str:
        if name not in self.data.domain_names:
            raise unknown("target", name, self.data.domain_names)
        return name

    def _baseline(self, target: str | None) -> RunSpec:
        """For what every method shares."""
        return self._spec("erm", target, 0)
