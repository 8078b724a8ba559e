"""Choosing settings on the sources alone. Only the chosen trial is ever scored on the target."""

import os
from collections.abc import Sequence
from dataclasses import replace
from itertools import count
from statistics import fmean
from typing import Any, NamedTuple, NoReturn
from zlib import crc32

import numpy as np
import pandas as pd
from scipy.stats import loguniform

from dgutils.data import results
from dgutils.data.results import ResultRow
from dgutils.errors import Diverged, UserError
from dgutils.experiment.fitting import check_sources, fitted
from dgutils.experiment.identity import RunSpec
from dgutils.experiment.scoring import described, result_row, score_on_source, scored
from dgutils.settings.search_plan import SearchPlan

__all__: list[str] = []

SHARED_SPACE = {"lr": 5, "weight_decay": 10}  # up to this factor from the method's usual value
TRIAL_SEED = 1000


class Findings(NamedTuple):
    trials: pd.DataFrame  # a row for each, with no score on the target
    results: pd.DataFrame  # the chosen ones, as `Study.compare` gives them


def drawn(spec: RunSpec, plan: SearchPlan) -> list[dict[str, Any]]:
    """What each trial changes. The first changes nothing, and none what the user has set."""
    usual, fixed = spec.settings, {*spec.plan.settings, *spec.changes}
    if "steps" in fixed or "epochs" in fixed:
        fixed |= {"steps", "epochs"}
    factors = {name: by for name, by in SHARED_SPACE.items() if getattr(usual, name)}
    space = {
        name: loguniform(getattr(usual, name) / by, getattr(usual, name) * by)
        for name, by in factors.items()
    } | dict(spec.method.space)

    def value(name: str, trial: int) -> Any:
        # A stream for each name: methods meet the same rates, and a longer search the same trials.
        random = np.random.default_rng([plan.search_seed, trial, crc32(name.encode())])
        if hasattr(choices := space[name], "rvs"):
            found = choices.rvs(random_state=random)
            return float(f"{found:.3g}") if isinstance(found, float) else int(found)
        found = list(choices)[random.integers(len(choices))]
        return found.item() if isinstance(found, np.generic) else found

    return [
        {name: value(name, trial) for name in space if trial and name not in fixed}
        for trial in range(plan.trials)
    ]


def folds(spec: RunSpec, selection: str) -> list[tuple[RunSpec, str | None]]:
    """The runs behind a trial's score, each with the source that it leaves out, if any."""
    if selection == "validation":
        return [(spec, None)]
    names = [n for n in spec.settings.sources or spec.data.domain_names if n != spec.target]
    if len(names) < 2:
        raise UserError(f"{selection} needs two sources, and there is only {names[0]}.")
    # They name no target, so the search for the source that is left out can use them too.
    rests = {name: [other for other in names if other != name] for name in names}
    return [
        (replace(spec, target=None, changes={**spec.changes, "sources": rest}), name)
        for name, rest in rests.items()
    ]


def trials(spec: RunSpec, seeds: Sequence[int], plan: SearchPlan) -> list[RunSpec]:
    """All train with one seed, which is not among those that the chosen one is scored with."""
    seed = next(seed for seed in count(TRIAL_SEED) if seed not in seeds)
    changes = {**spec.changes, "hindsight": False}
    return [replace(spec, seed=seed, changes=changes, tried=each) for each in drawn(spec, plan)]


def _judged(trial: RunSpec, number: int, selection: str) -> ResultRow:
    row = described(trial) | {"trial": number, "selection": selection, "error": ""}
    metric, scores, is_new = trial.sources.resolve(trial.settings).metric, [], False
    try:
        for spec, left_out in folds(trial, selection):
            is_new |= not spec.folder.is_dir()
            if left_out is None:
                scores.append(fitted(spec)[0].record["scores"]["val_score"])
            else:
                scores.append(score_on_source(spec, left_out, metric))
    except Diverged as error:
        return row | {"val_score": np.nan, "trained": True, "error": str(error).partition(". ")[0]}
    if not (defined := [each for each in scores if not np.isnan(each)]):
        raise UserError(f"No held-out images have the two classes that {metric} needs.")
    return row | {"val_score": fmean(defined), "trained": is_new}


def choose(spec: RunSpec, seeds: Sequence[int], plan: SearchPlan) -> tuple[list[ResultRow], Any]:
    """A row for each trial, and what the best changes. A tie goes to the earlier."""
    tried = trials(spec, seeds, plan)
    rows = [_judged(trial, number, plan.selection) for number, trial in enumerate(tried)]
    if all(row["error"] for row in rows):
        raise UserError(f"Every trial of {spec.method.name} failed. The first: {rows[0]['error']}.")
    best = int(np.nanargmax([round(row["val_score"], 6) for row in rows]))
    return [row | {"chosen": row["trial"] == best} for row in rows], tried[best].tried


def search(wanted: Sequence[RunSpec], seeds: Sequence[int], plan: SearchPlan) -> Findings:
    for spec in wanted:  # before any trial is trained
        for fold, _ in folds(spec, plan.selection):
            check_sources(fold)
    if share := os.environ.get(results.SHARE_VARIABLE):
        _train_ahead(wanted, seeds, plan, *map(int, share.split("/")))
    tried, final = [], []
    for spec in wanted:
        rows, best = choose(spec, seeds, plan)
        for row in rows:
            tried.append(row)
            results.tell_batch(row)
        arm = "; ".join(filter(None, [spec.variant, str(plan)]))
        for seed in seeds:
            run, is_new = scored(chosen := replace(spec, seed=seed, tried=best))
            final.append(result_row(chosen, run) | {"search": arm})
            results.record(final[-1], is_new)
    return Findings(pd.DataFrame(tried, columns=results.TRIALS), pd.DataFrame(final))


def _train_ahead(
    wanted: Sequence[RunSpec], seeds: Sequence[int], plan: SearchPlan, first: int, stride: int
) -> NoReturn:
    """A batch spreads trials over kernels by running the notebook up to here in each."""
    for spec in wanted:
        for number, trial in list(enumerate(trials(spec, seeds, plan)))[first::stride]:
            results.tell_batch(_judged(trial, number, plan.selection))
    raise SystemExit
