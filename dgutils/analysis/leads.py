"""One arm's lead over another, and the verdict on it. An arm is a method with its settings."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import numpy as np
import pandas as pd

from dgutils.analysis.stats import Estimate, Interval, holm_levels, paired_bootstrap, pooled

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


def measured(
    group: pd.DataFrame,
    winner: str,
    loser: str,
    second_stages: Collection[str],
    metric: str = "accuracy",
    lender: pd.DataFrame | None = None,
) -> Lead | None:
    """On the targets and seeds that both have run. Only accuracy is known for each image."""
    column = "correct" if metric == "accuracy" else metric
    ours, theirs = (group[group["arm"] == arm] for arm in (winner, loser))
    pairs = ours.merge(theirs, on=["target", "seed"], suffixes=("", "_loser"))
    if pairs.empty or pairs[[column, f"{column}_loser"]].isna().any(axis=None):
        return None
    points = 100.0 if column == "correct" else 1.0
    pairs["lead"] = points * pairs[column] - points * pairs[f"{column}_loser"]
    by_target = {name: np.vstack(list(own["lead"])) for name, own in pairs.groupby("target")}
    by_seed = {name: leads.mean(axis=1) for name, leads in by_target.items()}
    over_seeds = None
    for runs in group, lender:
        if runs is not None and over_seeds is None:
            # Another's network is no second opinion.
            over_seeds = _over_seeds(by_seed, runs[~runs["method"].isin(second_stages)], metric)
    if column == "correct":
        over_images = paired_bootstrap(leads.mean(axis=0) for leads in by_target.values())
        estimate = (over_seeds or Estimate(over_images.mean, 0)).plus(over_images)
    else:
        mean = float(np.mean([leads.mean() for leads in by_seed.values()]))
        over_images, estimate = None, over_seeds or Estimate(mean, np.nan)
    counts = np.array([len(leads) for leads in by_seed.values()])
    spread = over_seeds and float(over_seeds.error * len(counts) / np.sqrt(sum(1 / counts)))
    first, second = pairs.groupby("target")[[metric, f"{metric}_loser"]].mean().mean()
    means = f"{first:.2f} vs {second:.2f}"
    targets = list(by_target)
    return Lead(estimate, over_images, over_seeds, targets, min(counts), means, spread, loser)


def _over_seeds(leads: dict[str, np.ndarray], group: pd.DataFrame, metric: str) -> Estimate | None:
    """Short of two seeds on each target, borrow the spread of the arms that have several."""
    counts = pd.Series(leads).map(len)
    if counts.min() > 1:
        return pooled(list(leads.values()))
    arms = group.dropna(subset=metric).astype({metric: float}).groupby(["target", "arm"])[metric]
    freedom = (arms.count() - 1).groupby("target").sum().reindex(counts.index, fill_value=0)
    if freedom.min() == 0:
        return None
    squares = (arms.var(ddof=0) * arms.count()).groupby("target").sum()[counts.index]
    error = np.sqrt((2 * squares / freedom / counts).sum()) / len(counts)  # both arms vary
    return Estimate(float(pd.Series(leads).map(np.mean).mean()), float(error), int(freedom.sum()))


def judged_together(leads: Mapping[str, Lead]) -> list[list[str]]:
    """A table with its head. The leads share one 5% risk of a false verdict, by Holm's rule."""
    p_values = [float(np.nan_to_num(lead.estimate.p_value(), nan=1)) for lead in leads.values()]
    rows = [["Method", "Lead over ERM", "Verdict", "Detectable", "Interval covers", "Means"]]
    for (arm, lead), level in zip(leads.items(), holm_levels(p_values), strict=True):
        interval, detectable = lead.estimate.interval(level), lead.estimate.detectable(level)
        kinds = ["seeds"] * bool(lead.over_seeds) + ["images"] * bool(lead.over_images)
        judged = [rule(interval), f"{detectable:.1f}", " and ".join(kinds)]
        judged = judged if kinds else ["needs more seeds", "–", "–"]
        rows.append([arm, str(interval), *judged, lead.means])
    if {lead.baseline for lead in leads.values()} - {"erm"}:
        baselines = ["Against", *(lead.baseline for lead in leads.values())]
        rows = [[*row, baseline] for row, baseline in zip(rows, baselines, strict=True)]
    return rows
