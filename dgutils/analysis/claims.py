"""What the papers claim and print, and the verdict that rows of results give on each claim."""

from typing import NamedTuple

import pandas as pd

from dgutils.analysis.arms import COMPARABLE, arm_name, arm_variant, lender_of, split_variants
from dgutils.analysis.leads import measured, p_text, rule, with_seed_variance
from dgutils.analysis.stats import LEVEL, Interval, holm_adjusted, holm_levels
from dgutils.methods import BUILT_IN, SECOND_STAGES
from dgutils.settings.schema import TRANSFORMERS

__all__: list[str] = []


class Claim(NamedTuple):
    text: str
    winner: str
    loser: str
    only_for: str = ""  # the one backbone, or kind of image, that the paper makes it about
    primary: bool = False


CLAIMS = [
    Claim("DASCL beats ERM (Tables I, II)", "dascl", "erm", primary=True),
    Claim("DASCL beats MMLD (I, II)", "dascl", "mmld"),
    Claim("Augmentation alone helps (IV)", "erm+aug", "erm", "AlexNet"),
    Claim("The contrastive loss alone helps (IV)", "erm+cl", "erm", "AlexNet"),
    Claim("The loss adds to augmentation (IV)", "dascl", "erm+aug", "AlexNet"),
    Claim("Augmentation adds to the loss (IV)", "dascl", "erm+cl", "AlexNet"),
    Claim("Tuned augmentation beats weak (V)", "dascl", "dascl (policy=weak)", "radiographs"),
    Claim("Tuned augmentation beats strong (V)", "dascl", "dascl (policy=strong)", "radiographs"),
    Claim("Strong augmentation hurts ERM (V)", "erm", "erm+aug (policy=strong)", "radiographs"),
    Claim("DASCL survives strong augmentation (V)", "dascl (policy=strong)", "erm", "radiographs"),
    Claim("A projector of 128 does harm (Fig. 7)", "dascl", "dascl (projector=128)", "AlexNet"),
    Claim("A projector of 512 does harm (Fig. 7)", "dascl", "dascl (projector=512)", "AlexNet"),
    Claim("GNNDM beats ERM (its Tables 1, 2)", "gnndm", "erm", primary=True),
    Claim("GNNDM beats MMLD (its 1, 2)", "gnndm", "mmld"),
    Claim("GNNDM's search helps its classifier", "gnndm", "ddmn", primary=True),
    Claim("GNNDM beats ERM with its recipe (our control)", "gnndm", "erm+control"),
]
UNTESTED, UNJUDGED = "not tested here", "not judged"
DOMAINS = {
    "pacs": ["art_painting", "cartoon", "photo", "sketch"],
    "vlcs": ["caltech", "labelme", "pascal", "sun"],
}
# The papers' own numbers, and not ours.
PRINTED = {
    "pacs": [
        ("resnet18", "erm", "DASCL II", 77.95, 74.88, 96.32, 66.81, 78.99),
        ("resnet18", "mmld", "DASCL II", 81.28, 77.16, 96.09, 72.29, 81.83),
        ("resnet18", "dascl", "DASCL II", 82.26, 78.16, 96.25, 76.60, 83.32),
        ("resnet18", "gnndm", "GNNDM 1", 84.32, 79.68, 96.69, 80.21, 85.22),
        ("alexnet", "erm", "DASCL I", 68.14, 70.19, 88.89, 61.07, 72.06),
        ("alexnet", "erm+aug", "DASCL IV", 70.21, 70.49, 89.40, 71.11, 75.41),
        ("alexnet", "erm+cl", "DASCL IV", 70.16, 70.86, 89.22, 64.25, 73.63),
        ("alexnet", "mmld", "DASCL I", 69.27, 72.83, 88.98, 66.44, 74.38),
        ("alexnet", "dascl", "DASCL I", 71.71, 71.55, 89.80, 72.77, 76.41),
        ("alexnet", "gnndm", "GNNDM 1", 71.23, 74.16, 90.90, 70.81, 76.77),
    ],
    "vlcs": [
        ("alexnet", "erm", "GNNDM 2", 96.45, 60.03, 70.41, 62.63, 72.38),
        ("alexnet", "mmld", "GNNDM 2", 96.66, 58.77, 71.96, 68.13, 73.88),
        ("alexnet", "gnndm", "GNNDM 2", 97.09, 65.01, 73.17, 68.22, 75.87),
    ],
}
# Each paper's lead is over its own ERM, which GNNDM's Table 1 calls Deep All.
GNNDMS_ERM = {
    ("pacs", "resnet18"): (77.65, 75.36, 95.12, 69.08),
    ("pacs", "alexnet"): (65.96, 69.50, 89.45, 59.89),
}


def printed(data: str) -> pd.DataFrame:
    """The accuracies that the papers print for "pacs" or "vlcs"."""
    columns = ["Backbone", "Method", "Table", *DOMAINS[data], "Average"]
    return pd.DataFrame(PRINTED[data], columns=columns)


def groups(runs: pd.DataFrame) -> dict[tuple[str, str, str], pd.DataFrame]:
    """Runs that can be compared, by data, backbone and profile, with a name in `arm` for each."""
    grouped = runs.groupby(list(COMPARABLE), sort=False)
    papers_first = sorted(
        grouped, key=lambda item: item[0][1] not in ("resnet18", "alexnet", "caffenet")
    )
    found = {key: _with_arms(group) for key, group in papers_first}
    return {
        key: with_seed_variance(group, SECOND_STAGES, found.get(lender_of(key)))
        for key, group in found.items()
    }


def _with_arms(group: pd.DataFrame) -> pd.DataFrame:
    """An arm is a method and its settings, less the settings that all the rows share."""
    own = split_variants(list(map(arm_variant, group.to_dict("records"))))[0]
    arms = list(map(arm_name, group["method"], own))
    places = {method: place for place, method in enumerate(BUILT_IN)}
    named = group.assign(arm=arms, own=own, place=group["method"].map(places))
    named = named.drop_duplicates(["arm", "target", "seed"], keep="last")
    return named.sort_values(["own", "place"], kind="stable").drop(columns=["own", "place"])


def judge(
    group: pd.DataFrame,
    winner: str,
    loser: str,
    level: float = LEVEL,
    lender: pd.DataFrame | None = None,
) -> dict[str, object]:
    """One arm's lead over another, on the targets and seeds that both have run.

    The interval is always of 95%. The verdict is that of a test at `level`.
    """
    if not (lead := measured(with_seed_variance(group, SECOND_STAGES, lender), winner, loser)):
        return {"Verdict": UNTESTED}
    estimate, published = lead.estimate, _published_lead(group, winner, loser, lead.targets)
    return {
        "Verdict": rule(estimate.interval(level), published),
        "Lead": estimate.interval(),
        "Paper's": "–" if published is None else round(published, 1),
        "Detectable": round(estimate.detectable(level), 1),
        "Over images": lead.over_images,
        "Over seeds": lead.over_seeds.interval() if lead.over_seeds else "one seed",
        "Targets": str(len(lead.targets)),
        "Seeds": str(lead.seeds),
        "p": estimate.p_value(),
        "Means": lead.means,
        "Spread": "–" if lead.spread is None else lead.spread,
        "Risk": level,
    }


def _setting(group: pd.DataFrame) -> tuple[str, str]:
    data, backbone = group[["data", "backbone"]].iloc[0]
    return data, backbone.replace("caffenet", "alexnet")


def _published_lead(
    group: pd.DataFrame, winner: str, loser: str, targets: list[str]
) -> float | None:
    """From the papers' figures for these targets, since some printed averages are wrong."""
    data, backbone = _setting(group)
    if not set(targets) <= set(DOMAINS.get(data, ())):
        return None
    table = printed(data).set_index(["Backbone", "Method"])
    if winner == "gnndm" and (data, backbone) in GNNDMS_ERM:
        table.loc[(backbone, "erm"), DOMAINS[data]] = GNNDMS_ERM[data, backbone]
    theirs = table[targets].mean(axis=1)
    if (backbone, winner) in theirs.index and (backbone, loser) in theirs.index:
        return float(theirs[backbone, winner] - theirs[backbone, loser])
    return None


def verdicts(group: pd.DataFrame, lender: pd.DataFrame | None = None) -> pd.DataFrame:
    """A row for each claim, in points. The verdicts on the primary ones obey Holm's correction.

    On the papers' benchmarks, a claim that they make of something else is measured, but not judged.
    Spread is the standard deviation of one seed's lead on one target. Risk is the test's level.
    Where no method in the group has a second seed, the spread is that of the same backbone's
    `laptop` runs, if `groups` was given them, or else of the group `lender`.
    """
    data, backbone = _setting(group)
    # With nothing to augment, dascl is erm+cl under another name, and tests none of its claims.
    group = group[~((group["method"] == "dascl") & group.apply(_sees_one_view, axis=1))]
    primary = [claim for claim in CLAIMS if claim.primary]
    alone = (judge(group, claim.winner, claim.loser, lender=lender) for claim in primary)
    p_values = list(pd.DataFrame({"p": 1} | row for row in alone)["p"].fillna(1))
    levels = dict(zip(primary, holm_levels(p_values), strict=True))
    adjusted = dict(zip(primary, map(p_text, holm_adjusted(p_values)), strict=True))
    rows = []
    for claim in CLAIMS:
        row = judge(group, claim.winner, claim.loser, levels.get(claim, LEVEL), lender)
        if "Lead" in row and data in DOMAINS and claim.only_for.lower() not in ("", backbone):
            row["Verdict"] = f"{UNJUDGED}: about {claim.only_for}"
        rows.append({"Claim": claim.text, "Holm's p": adjusted.get(claim, "–")} | row)
    columns = ["Claim", "Verdict", "Lead", "Paper's", "Detectable", "Over images", "Over seeds"]
    columns += ["Targets", "Seeds", "Means", "Spread", "Risk", "Holm's p"]
    return pd.DataFrame(rows).reindex(columns=columns)


def widest(verdict: pd.Series) -> Interval:
    """A verdict's 95% interval, which covers both images and seeds."""
    return verdict["Lead"]


def _sees_one_view(run: pd.Series) -> bool:
    changed = dict(part.partition("=")[::2] for part in run["variant"].split("; "))
    frozen = changed.get("frozen", str(run["backbone"] in TRANSFORMERS)) == "True"
    return frozen and "views" not in changed
