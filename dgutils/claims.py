"""What the papers claim and print, and the verdict that rows of results give on each claim."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure

from dgutils import plots
from dgutils.settings import METHOD_NAMES
from dgutils.stats import Interval, borrowed_interval, paired_bootstrap, t_interval

__all__ = ["draw", "groups", "judge", "printed", "scores", "title", "verdicts", "widest"]

# The claim, the arm that should win, and the arm that should lose.
CLAIMS = [
    ("DASCL beats ERM (Tables I, II)", "dascl", "erm"),
    ("DASCL beats MMLD (I, II)", "dascl", "mmld"),
    ("Augmentation alone helps (IV)", "erm+aug", "erm"),
    ("The contrastive loss alone helps (IV)", "erm+cl", "erm"),
    ("The loss adds to augmentation (IV)", "dascl", "erm+aug"),
    ("Augmentation adds to the loss (IV)", "dascl", "erm+cl"),
    ("Tuned augmentation beats weak (V)", "dascl", "dascl (policy=weak)"),
    ("Tuned augmentation beats strong (V)", "dascl", "dascl (policy=strong)"),
    ("Strong augmentation hurts ERM (V)", "erm", "erm+aug (policy=strong)"),
    ("DASCL survives strong augmentation (V)", "dascl (policy=strong)", "erm"),
    ("A projector of 128 does harm (Fig. 7)", "dascl", "dascl (projector=128)"),
    ("A projector of 512 does harm (Fig. 7)", "dascl", "dascl (projector=512)"),
    ("GNNDM beats ERM (its Tables 1, 2)", "gnndm", "erm"),
    ("GNNDM beats MMLD (its 1, 2)", "gnndm", "mmld"),
    ("GNNDM's search helps its classifier", "gnndm", "ddmn"),
]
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


def printed(data: str) -> pd.DataFrame:
    """The accuracies that the papers print for "pacs" or "vlcs"."""
    columns = ["Backbone", "Method", "Table", *DOMAINS[data], "Average"]
    return pd.DataFrame(PRINTED[data], columns=columns)


def groups(runs: pd.DataFrame) -> dict[tuple[str, str, str], pd.DataFrame]:
    """Runs that can be compared, by data, backbone and profile, with a name in `arm` for each."""
    grouped = runs.groupby(["data", "backbone", "profile"], sort=False)
    papers_first = sorted(
        grouped, key=lambda item: item[0][1] not in ("resnet18", "alexnet", "caffenet")
    )
    return {key: _with_arms(group) for key, group in papers_first}


def _with_arms(group: pd.DataFrame) -> pd.DataFrame:
    """An arm is a method and its settings, less the settings that all the rows share."""
    parts = [variant.split("; ") for variant in group["variant"]]
    common = set.intersection(*map(set, parts))
    own = ["; ".join(part for part in each if part not in common) for each in parts]
    arms = [f"{m} ({v})" if v else m for m, v in zip(group["method"], own, strict=True)]
    places = {method: place for place, method in enumerate(METHOD_NAMES)}
    named = group.assign(arm=arms, own=own, place=group["method"].map(places))
    named = named.drop_duplicates(["arm", "target", "seed"], keep="last")
    return named.sort_values(["own", "place"], kind="stable").drop(columns=["own", "place"])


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


def judge(group: pd.DataFrame, winner: str, loser: str) -> dict[str, object]:
    ours, theirs = (group[group["arm"] == arm] for arm in (winner, loser))
    pairs = ours.merge(theirs, on=["target", "seed"], suffixes=("", "_loser"))
    if pairs.empty or pairs[["correct", "correct_loser"]].isna().any(axis=None):
        return {"Verdict": "not tested here"}
    pairs["lead"] = 100.0 * pairs["correct"] - 100.0 * pairs["correct_loser"]  # for each image
    over_images = paired_bootstrap(
        np.mean(list(target["lead"]), axis=0) for _, target in pairs.groupby("target")
    )
    pairs["mean"] = pairs["lead"].map(np.mean)
    by_seed = pairs.pivot(index="seed", columns="target", values="mean").dropna()
    over_seeds = _over_seeds(by_seed, group)
    holds = over_images.low > 0 and (over_seeds is None or over_seeds.low > 0)
    return {
        "Verdict": "supported" if holds else "not supported",
        "Over images": over_images,
        "Over seeds": over_seeds or "one seed",
        "Targets": str(by_seed.shape[1]),
        "Seeds": str(len(by_seed)),
    }


def _over_seeds(leads: pd.DataFrame, group: pd.DataFrame) -> Interval | None:
    """A single seed borrows the spread of the arms that have several on the same targets."""
    if len(leads) > 1:
        return t_interval(leads.mean(axis=1))
    own = group[group["method"] != "gnndm"]  # it is ddmn's network, and so no second opinion
    arms = own.groupby(["target", "arm"])["accuracy"]
    freedom = (arms.count() - 1).groupby("target").sum().reindex(leads.columns, fill_value=0)
    if leads.empty or freedom.min() == 0:
        return None
    squares = (arms.var(ddof=0) * arms.count()).groupby("target").sum()[leads.columns]
    return borrowed_interval(leads.iloc[0].mean(), squares / freedom, freedom.min())


def verdicts(group: pd.DataFrame) -> pd.DataFrame:
    """A row for each claim. The intervals are of the lead, in points."""
    # With nothing to augment, dascl is erm+cl under another name, and tests none of its claims.
    group = group[~((group["method"] == "dascl") & group.apply(_sees_one_view, axis=1))]
    found = pd.DataFrame({"Claim": claim} | judge(group, *arms) for claim, *arms in CLAIMS)
    columns = ["Claim", "Verdict", "Over images", "Over seeds", "Targets", "Seeds"]
    return found.reindex(columns=columns)


def draw(found: pd.DataFrame) -> Figure:
    """The lead behind each verdict, with the wider of its two intervals."""
    tested = found.dropna().set_index("Claim")
    leads = {claim: widest(row) for claim, row in tested.iterrows()}
    held = dict.fromkeys(tested.index[tested["Verdict"] == "supported"], plots.PALETTE[0])
    one_seed = tested.index[tested["Seeds"] == "1"]
    return plots.leads(leads, "Lead in points (blue: supported; hollow: one seed)", held, one_seed)


def widest(verdict: pd.Series) -> Interval:
    """The span of a verdict's intervals over images and over seeds."""
    images, seeds = verdict["Over images"], verdict["Over seeds"]
    if not isinstance(seeds, Interval):
        return images
    return Interval(images.mean, min(images.low, seeds.low), max(images.high, seeds.high))


def _sees_one_view(run: pd.Series) -> bool:
    changed = dict(part.partition("=")[::2] for part in run["variant"].split("; "))
    frozen = changed.get("frozen", str(run["backbone"] == "dinov2-small")) == "True"
    return frozen and "views" not in changed
