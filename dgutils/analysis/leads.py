"""One arm's lead over another, and the verdict on it. An arm is a method with its settings."""

from collections.abc import Collection, Iterable, Mapping
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from dgutils.analysis import stats
from dgutils.analysis.arms import metric_of
from dgutils.analysis.stats import Estimate, Interval
from dgutils.data.contributions import from_answers
from dgutils.data.results import by_image

__all__: list[str] = []


class Lead(NamedTuple):
    estimate: Estimate
    over_images: Interval | None
    over_seeds: Estimate | None
    targets: list[str]
    seeds: int  # on the target that has fewest
    means: str  # of both arms, on the runs that they share: the lead is their difference
    spread: float | None  # the standard deviation of one seed's lead on one target
    baseline: str  # the arm that it is measured against


def rule(lead: Interval, published: float | None = None) -> str:
    """The verdict on any claim of a lead, given the lead that its paper prints."""
    if lead.low > 0:
        return "supported"
    if lead.high < 0:
        return "reversed"
    if published is not None and published > lead.high:
        return "smaller than published"
    return "inconclusive"


def with_seed_variance(
    group: pd.DataFrame, second_stages: Collection[str], lender: pd.DataFrame | None = None
) -> pd.DataFrame:
    """Add how a score varies over seeds on each row's target, for the arms with one seed.

    It is that of the group's arms that have several, or else of the `lender`'s. Since the rows
    carry it, any selection of them gives the same intervals.
    """
    if "seed_freedom" in group and group["seed_freedom"].notna().all():
        return group
    metric = metric_of(group.to_dict("records"))
    for runs in (group, *([] if lender is None else [lender])):
        # A second stage reuses another method's network, so their seeds are not independent.
        runs = runs[~runs["method"].isin(second_stages)].dropna(subset=metric)
        arms = runs.astype({metric: float}).groupby(["target", "arm"])[metric]
        freedom = (arms.count() - 1).groupby("target").sum().reindex(group["target"])
        if (freedom > 0).all():
            squares = (arms.var(ddof=0) * arms.count()).groupby("target").sum()[group["target"]]
            variance = squares.to_numpy() / freedom.to_numpy()
            return group.assign(seed_variance=variance, seed_freedom=freedom.to_numpy())
    return group.assign(seed_variance=np.nan, seed_freedom=np.nan)


def measured(group: pd.DataFrame, winner: str, loser: str) -> Lead | None:
    """On the targets and seeds that both have run. Every page and file takes its leads from here.

    `group` is from `with_seed_variance`.
    """
    metric = metric_of(records := group.to_dict("records"))
    theirs = {(run["target"], run["seed"]): run for run in records if run["arm"] == loser}
    pairs: dict[str, list[tuple[Any, Any]]] = {}
    for run in sorted(records, key=lambda run: run["target"]):
        if run["arm"] == winner and (other := theirs.get((run["target"], run["seed"]))):
            pairs.setdefault(run["target"], []).append((run, other))
    if not pairs:
        return None
    scores = [np.array([[a[metric], b[metric]] for a, b in own], float) for own in pairs.values()]
    by_seed, firsts = [own[:, 0] - own[:, 1] for own in scores], [p[0][0] for p in pairs.values()]
    counts, (ours, baseline) = (
        np.array([*map(len, scores)]),
        np.mean([s.mean(0) for s in scores], 0),
    )
    over_seeds = stats.pooled(by_seed) if counts.min() > 1 else None
    variances, freedoms = (
        [run[key] for run in firsts] for key in ("seed_variance", "seed_freedom")
    )
    if over_seeds is None and np.isfinite(freedoms).all():
        both_arms = 2 * np.array(variances) / counts / len(counts) ** 2
        over_seeds = stats.from_variances(ours - baseline, both_arms, freedoms)
    over_images, estimate = None, over_seeds or Estimate(ours - baseline, np.nan)
    if values := _differences(pairs.values(), metric):
        groups: Any = [by_image(run, "groups") for run in firsts]
        groups = None if any(each is None for each in groups) else groups
        over_images = stats.paired_bootstrap([own.mean(axis=0) for own in values], groups)
        estimate = stats.difference(values, groups, over_seeds)
    spread = over_seeds and float(over_seeds.error * len(counts) / np.sqrt(sum(1 / counts)))
    means = f"{ours:.2f} vs {baseline:.2f}"
    return Lead(estimate, over_images, over_seeds, list(pairs), min(counts), means, spread, loser)


def _differences(targets: Iterable[list[tuple[Any, Any]]], metric: str) -> list[np.ndarray]:
    """For each target, seeds × images. Empty unless every run says how it did on each image."""

    def of(run: Mapping[str, Any]) -> Any:
        if metric == "auc":
            return by_image(run, "auc_by_image")
        correct, labels = by_image(run, "correct"), by_image(run, "labels")
        is_known = correct is not None and (metric == "accuracy" or labels is not None)
        return from_answers(metric, correct, labels) if is_known else None  # type: ignore[arg-type]

    found = []
    for pairs in targets:
        values = [of(run) for pair in pairs for run in pair]
        if any(each is None or len(each) != len(values[0]) for each in values):
            return []
        found.append(np.array(values[::2], float) - values[1::2])
    return found


def p_text(value: float) -> str:
    return "<0.001" if value < 0.001 else f"{value:.3f}"


def judged_together(leads: Mapping[str, Lead]) -> list[list[str]]:
    """A table with its head. The intervals are of 95%, and the verdicts obey Holm's correction."""
    p_values = [float(np.nan_to_num(lead.estimate.p_value(), nan=1)) for lead in leads.values()]
    head = ["Method", "Lead over ERM", "Verdict", "Holm's p", "Detectable", "Interval covers"]
    rows, tests = [[*head, "Means"]], (stats.holm_levels(p_values), stats.holm_adjusted(p_values))
    for (arm, lead), level, p_value in zip(leads.items(), *tests, strict=True):
        estimate = lead.estimate
        kinds = ["seeds"] * bool(lead.over_seeds) + ["images"] * bool(lead.over_images)
        judged = [rule(estimate.interval(level)), p_text(p_value)]
        judged += [f"{estimate.detectable(level):.1f}", " and ".join(kinds)]
        judged = judged if kinds else ["needs more seeds", "–", "–", "–"]
        rows.append([arm, str(estimate.interval()), *judged, lead.means])
    if {lead.baseline for lead in leads.values()} - {"erm"}:
        baselines = ["Against", *(lead.baseline for lead in leads.values())]
        rows = [[*row, baseline] for row, baseline in zip(rows, baselines, strict=True)]
    return rows
