"""The verdicts on the papers' claims, as a page shows them."""

import pandas as pd
from matplotlib.figure import Figure

from dgutils.analysis.claims import CLAIMS as CLAIMS
from dgutils.analysis.claims import DOMAINS, groups, judge, printed, rule, verdicts, widest
from dgutils.analysis.stats import t_interval
from dgutils.notebook import plots

__all__ = ["draw", "groups", "judge", "printed", "rule", "scores", "title", "verdicts", "widest"]

COLOURS = {
    "supported": plots.PALETTE[0],
    "reversed": plots.PALETTE[5],
    "smaller than published": plots.PALETTE[1],
    "inconclusive": plots.GREY,
}


def title(data: str, backbone: str, profile: str) -> str:
    return f"{data.upper() if data in DOMAINS else data} with {backbone}, {profile} profile"


def scores(group: pd.DataFrame) -> pd.DataFrame:
    """Each arm's accuracy on each target, as text, with the interval over seeds.

    The average and the worst target use only the seeds that have run on every target.
    """
    targets, rows = sorted(group["target"].unique()), []
    for arm, own in group.groupby("arm", sort=False):
        by_seed = own.pivot(index="seed", columns="target", values="accuracy")
        cells = [str(t_interval(by_seed[t].dropna())) if t in by_seed else "–" for t in targets]
        whole, overall = by_seed.reindex(columns=targets).dropna(), ["–", "–"]
        if len(whole):
            overall = [str(t_interval(whole.mean(axis=1))), f"{whole.mean().min():.1f}"]
        seeds = "–".join(map(str, sorted({by_seed.count().min(), by_seed.count().max()})))
        rows.append([arm, *cells, *overall, seeds])
    return pd.DataFrame(rows, columns=["Method", *targets, "Average", "Worst", "Seeds"])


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
