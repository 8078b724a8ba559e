"""The verdicts on the papers' claims, as a page shows them."""

from collections.abc import Iterable

import pandas as pd
from matplotlib.figure import Figure

from dgutils.analysis.arms import metric_of
from dgutils.analysis.claims import CLAIMS, DOMAINS, groups, judge, printed, rule, verdicts, widest
from dgutils.analysis.leads import judged_together, measured, with_seed_variance
from dgutils.analysis.stats import t_interval
from dgutils.methods import BUILT_IN, SECOND_STAGES
from dgutils.notebook import plots

__all__ = [
    "CLAIMS",
    "COLOURS",
    "against_erm",
    "brief",
    "draw",
    "glossary",
    "groups",
    "judge",
    "metric",
    "printed",
    "rule",
    "scores",
    "title",
    "verdicts",
    "widest",
]

COLOURS = {
    "supported": plots.PALETTE[0],
    "reversed": plots.PALETTE[5],
    "smaller than published": plots.PALETTE[1],
    "inconclusive": plots.GREY,
}


def title(data: str, backbone: str, profile: str) -> str:
    return f"{data.upper() if data in DOMAINS else data} with {backbone}, {profile} profile"


def metric(group: pd.DataFrame) -> str:
    """The column by which a group's runs are compared: accuracy, unless a class is rare."""
    return metric_of(group.to_dict("records"))


def scores(group: pd.DataFrame) -> pd.DataFrame:
    """Each arm's `metric` on each target, as text, with the interval over seeds.

    Average and Worst are of the row's cells. The former has an interval if they share their seeds.
    """
    targets, rows = sorted(group["target"].unique()), []
    for arm, own in group.groupby("arm", sort=False):
        by_seed = own.pivot(index="seed", columns="target", values=metric(group))
        cells = [str(t_interval(by_seed[t].dropna())) if t in by_seed else "–" for t in targets]
        whole, overall = by_seed.reindex(columns=targets), ["–", "–"]
        if (means := whole.mean()).notna().all():
            by_run = whole.mean(axis=1) if whole.notna().all(axis=None) else [means.mean()]
            overall = [str(t_interval(by_run)), f"{means.min():.1f}"]
        seeds = "–".join(map(str, sorted({by_seed.count().min(), by_seed.count().max()})))
        rows.append([arm, *cells, *overall, seeds])
    return pd.DataFrame(rows, columns=["Method", *targets, "Average", "Worst", "Seeds"])


def brief(found: pd.DataFrame) -> pd.DataFrame:
    """The `verdicts` on the claims that were tested, as text, each lead beside its two means."""
    columns = ["Claim", "Verdict", "Lead", "Means", "Paper's", "Holm's p", "Detectable"]
    columns += ["Targets", "Seeds"]
    shown = found.dropna()[columns].map(str)
    for place, verdict in shown["Verdict"].items():
        if ": " in verdict:  # the reason moves to the claim, which can wrap on a phone
            shown.loc[place, "Verdict"], reason = verdict.split(": ")
            shown.loc[place, "Claim"] += f", {reason}"
    return shown


def against_erm(group: pd.DataFrame, arms: Iterable[str]) -> pd.DataFrame:
    """Each arm's lead over its matching ERM, and its verdict after Holm's correction."""
    controls = group.set_index("arm").get("control", pd.Series()).dropna().to_dict()
    group = with_seed_variance(group, SECOND_STAGES)
    leads = {arm: measured(group, arm, controls.get(arm) or "erm") for arm in arms}
    head, *rows = judged_together({arm: lead for arm, lead in leads.items() if lead})
    return pd.DataFrame(rows, columns=head)


def glossary(methods: Iterable[str]) -> pd.DataFrame:
    """A few words on each of these methods that is built in."""
    wanted = set(methods)
    lines = [f"{name}: {method.summary}" for name, method in BUILT_IN.items() if name in wanted]
    return pd.DataFrame({"What each name stands for": lines})


def draw(found: pd.DataFrame) -> Figure:
    """The lead behind each verdict, beside the paper's."""
    tested = found.dropna().set_index("Claim")
    colours = tested["Verdict"].map(COLOURS).fillna("#bbbbbb").to_dict()
    one_seed = tested.index[tested["Seeds"] == "1"]
    figure = plots.leads(tested["Lead"].to_dict(), "Lead in points", colours, one_seed)
    ax, theirs = figure.axes[0], pd.to_numeric(tested["Paper's"], errors="coerce")
    for verdict, colour in dict(zip(tested["Verdict"], colours.values(), strict=True)).items():
        ax.plot([], [], "o-", color=colour, label=verdict)
    if len(one_seed):
        ax.plot([], [], "o", color="black", mfc="white", label="one seed")
    if theirs.notna().any():
        ax.plot(theirs, range(len(theirs)), "D", color="black", markersize=5, label="as published")
    figure.set_figheight(figure.get_figheight() + 0.5)
    figure.legend(loc="outside lower center", ncols=3)
    return figure
