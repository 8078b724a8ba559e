"""Arranges runs as tables: a row for each method, a column for each target."""

from collections import defaultdict
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import product
from pathlib import Path
from statistics import fmean, stdev

from dgutils.analysis.arms import COMPARABLE, arm_variant, metric_of, split_variants
from dgutils.data.results import ResultRow
from dgutils.settings.run_plan import RunPlan

__all__: list[str] = []

METRICS = {"accuracy": "Accuracy", "balanced_accuracy": "Balanced accuracy", "auc": "AUC"}
OTHER_STORY = 5.0  # points between accuracy and balanced accuracy that earn the latter a table


@dataclass(frozen=True)
class Line:
    method: str
    variant: str
    seeds: list[int]
    cells: list[list[float]]  # for each target, the score of each seed
    averages: list[float]  # for each seed, over the targets; empty if a run is missing
    missing: list[str]
    control: str  # the name of the ERM that is trained as it is


@dataclass(frozen=True)
class Comparison:
    data: str
    backbone: str
    profile: str
    targets: list[str]
    tables: dict[str, list[Line]]  # by the metric's name, the one that chose checkpoints first
    shared: str  # the changed settings that several lines all have
    metric: str  # of the first table
    validation: list[Line]
    runs: list[ResultRow]  # each with only its line's own settings as its variant

    @property
    def lines(self) -> list[Line]:
        return self.tables[METRICS[self.metric]]

    @property
    def has_variants(self) -> bool:
        return len({line.method for line in self.lines}) < len(self.lines)


def comparisons(rows: Sequence[ResultRow], owed: Sequence[RunPlan]) -> list[Comparison]:
    """Runs that can be compared, grouped. `owed` is what the unfinished pages should have run."""
    groups = defaultdict(list)
    for row in rows:
        groups[tuple(row[key] for key in COMPARABLE)].append(row | {"variant": arm_variant(row)})
    found = []
    for (data, backbone, profile), runs in groups.items():
        # Beside real runs, one that was made for the hindsight diagnostic is no result.
        runs = [run for run in runs if "hindsight=True" not in run["variant"]] or runs
        plans = [
            plan
            for plan in owed
            if (plan.backbone, plan.profile) == (backbone, profile)
            and data.casefold()
            in (Path(plan.data.casefold()).name, Path(plan.data.casefold()).stem)
        ]
        targets = [run["target"] for run in runs] + [t for plan in plans for t in plan.targets]
        targets = list(dict.fromkeys(targets))
        metrics = _metrics(runs)
        runs, shared = _without_shared(runs)
        tables = {METRICS[name]: _lines(runs, plans, targets, name) for name in metrics}
        rest = metrics[0], _lines(runs, plans, targets, "val_score"), runs
        found.append(Comparison(data, backbone, profile, targets, tables, shared, *rest))
    return found


def summary(scores: Sequence[float]) -> tuple[str, str]:
    """The mean, and the standard deviation if there is one."""
    mean = f"{fmean(scores):.1f}" if scores else "–"
    return mean, f"{stdev(scores):.1f}" if len(scores) > 1 else ""


def _metrics(runs: list[ResultRow]) -> list[str]:
    gaps = [abs(run["accuracy"] - (run["balanced_accuracy"] or 0)) for run in runs]
    first = metric_of(runs)
    if max(gaps) < OTHER_STORY and first == "accuracy":
        return [first]
    names = dict.fromkeys([first, *METRICS])
    return [name for name in names if any(run[name] is not None for run in runs)]


def _without_shared(runs: list[ResultRow]) -> tuple[list[ResultRow], str]:
    """Take the settings that every line has out of the lines' names, unless there is one line."""
    if len({(run["method"], run["variant"]) for run in runs}) == 1 and not runs[0].get("search"):
        return runs, ""
    own, shared = split_variants([run["variant"] for run in runs])
    return [run | {"variant": text} for run, text in zip(runs, own, strict=True)], shared


def _lines(
    runs: list[ResultRow], owed: list[RunPlan], targets: list[str], metric: str
) -> list[Line]:
    scores: dict[tuple[str, str], dict[tuple[str, int], float]] = defaultdict(dict)
    controls = {}
    for run in runs:
        line, place = (run["method"], run["variant"]), (run["target"], run["seed"])
        if place in scores[line]:  # two data sets or two methods go by one name
            line = run["method"], f"{run['variant']} (run {run['run_id']})".strip()
        controls[line] = run.get("control")
        if run[metric] is not None:
            scores[line][place] = run[metric]
    for method in (method for plan in owed for method in plan.methods):
        if all(method != known for known, _ in scores):
            scores[method, ""] = {}
    methods = [method for method, _ in scores]
    lines = []
    for method, variant in sorted(scores, key=lambda key: (methods.index(key[0]), key[1])):
        have = scores[method, variant]
        due = {seed for plan in owed if method in plan.methods for seed in plan.seeds}
        seeds = sorted(due | {seed for _, seed in have})
        cells = [[have[t, seed] for seed in seeds if (t, seed) in have] for t in targets]
        missing = [
            f"{t} (seed {seed})" for t, seed in product(targets, seeds) if (t, seed) not in have
        ]
        averages = (
            [] if missing or not have else [fmean(by_seed) for by_seed in zip(*cells, strict=True)]
        )
        control = controls.get((method, variant)) or "erm"
        lines.append(Line(method, variant, seeds, cells, averages, missing, control))
    return lines
