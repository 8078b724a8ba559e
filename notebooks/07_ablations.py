# ---
# jupyter:
#   jupytext:
#     cell_metadata_filter: tags,-all
#     formats: ipynb,py:percent
#     text_representation:
#       extension: .py
#       format_name: percent
#       format_version: '1.3'
#       jupytext_version: 1.19.8
#   kernelspec:
#     display_name: Python 3 (ipykernel)
#     language: python
#     name: python3
# ---

# %% [markdown]
# # The papers' claims, with error bars
#
# **Which of the papers' claims survive error bars?**
#
# *Running time: seconds. This page trains nothing and opens no images. It reads rows of results.*
#
# A table of results invites us to read every difference as a finding. But two kinds of luck sit in
# each number: which images happened to be in the test set, and which seed happened to train the
# model. Here we put an interval on both, and then go through what the two papers claim.
#
# A verdict is about *these* runs. Where they use a shorter training than the papers did, “not
# supported” does not mean “false”.

# %% tags=["parameters"]
results = "published"  # the project's own rows; or "batch", or the path of a results.csv

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from dgutils import exports, notebook, plots, stats
from dgutils.notebook import listing, say, table
from dgutils.results import PUBLISHED, read_results
from dgutils.settings import METHOD_NAMES

notebook.setup()
named = {"published": PUBLISHED / "pacs.csv", "batch": notebook.output_folder() / "results.csv"}
runs = read_results(named.get(results) or Path(str(results)).expanduser())
KEYS = ["data", "backbone", "profile"]


def arms(group):
    """Name each row by its method and settings, less the settings that all the rows share."""
    parts = [variant.split("; ") for variant in group["variant"]]
    common = set.intersection(*map(set, parts))
    own = ["; ".join(part for part in each if part not in common) for each in parts]
    names = [f"{m} ({v})" if v else m for m, v in zip(group["method"], own, strict=True)]
    return group.assign(arm=names).drop_duplicates(["arm", "target", "seed"], keep="last")


groups = {key: arms(group) for key, group in runs.groupby(KEYS, sort=False)}


def title(data, backbone, profile):
    return (
        f"{data.upper() if data in ('pacs', 'vlcs') else data} with {backbone}, {profile} profile"
    )


say(f"There are {len(runs)} runs, on:", "; ".join(title(*key) for key in groups) + ".")

# %% [markdown]
# ## Two kinds of interval
#
# **Over seeds.** With $n$ seeds whose scores have mean $\bar x$ and standard deviation $s$, the 95%
# interval is $\bar x \pm t_{n-1}\, s / \sqrt{n}$. For three seeds $t$ is 4.3, so the “± one
# standard deviation” that papers print is well under half of it. One seed gives no interval at all.
#
# **Over test images.** Two methods are scored on the same images, and mostly succeed and fail on
# the same ones. A **paired bootstrap** keeps that link: it redraws the target's images with
# replacement, and recomputes the *difference*.

# %%
notebook.show_source(stats.t_interval, stats.paired_bootstrap)

# %% [markdown]
# ## Our results
#
# Accuracy on each held-out domain, with the interval over seeds where there is one. The average and
# the worst domain are given only for a method that has run on every target.


# %%
def summary(group):
    targets, rows = sorted(group["target"].unique()), []
    for arm, own in group.groupby("arm", sort=False):
        scores = own.pivot(index="seed", columns="target", values="accuracy").reindex(
            columns=targets
        )
        cells = [
            str(stats.t_interval(scores[t].dropna())) if scores[t].count() else "–" for t in targets
        ]
        whole = scores.notna().all(axis=None)
        overall = [str(stats.t_interval(scores.mean(axis=1))), f"{scores.mean().min():.1f}"]
        rows.append([arm, *cells, *(overall if whole else ["–", "–"]), len(scores)])
        for seed, row in scores.iterrows():
            if len(scores) > 1 and row.isna().any():
                say(f"Missing for {arm}, seed {seed}: {listing(row.index[row.isna()])}.")
    return pd.DataFrame(rows, columns=["Method", *targets, "Average", "Worst", "Seeds"])


for key, group in groups.items():
    say(
        title(*key) + ".",
        "The smoke profile only proves that the code runs." * (key[2] == "smoke"),
        "Its web-scale pretraining has probably seen the target's styles, so these rows do not "
        "compare with an ImageNet backbone's." * ("dino" in key[1] or "clip" in key[1]),
    )
    table(frame := summary(group))
    exports.save_table(frame, "-".join(key))

# %% [markdown]
# ## Beside the published figures
#
# These are **the papers' own numbers**, as printed, from DASCL's Tables I, II and IV and GNNDM's
# Tables 1 and 2. They come from at least 30 epochs at full resolution. A few printed averages are
# not the mean of their row, so we show both.

# %%
DOMAINS = {
    "pacs": ["art_painting", "cartoon", "photo", "sketch"],
    "vlcs": ["caltech", "labelme", "pascal", "sun"],
}
PRINTED = [
    ("pacs", "resnet18", "erm", "DASCL II", 77.95, 74.88, 96.32, 66.81, 78.99),
    ("pacs", "resnet18", "mmld", "DASCL II", 81.28, 77.16, 96.09, 72.29, 81.83),
    ("pacs", "resnet18", "dascl", "DASCL II", 82.26, 78.16, 96.25, 76.60, 83.32),
    ("pacs", "resnet18", "gnndm", "GNNDM 1", 84.32, 79.68, 96.69, 80.21, 85.22),
    ("pacs", "alexnet", "erm", "DASCL I", 68.14, 70.19, 88.89, 61.07, 72.06),
    ("pacs", "alexnet", "erm+aug", "DASCL IV", 70.21, 70.49, 89.40, 71.11, 75.41),
    ("pacs", "alexnet", "erm+cl", "DASCL IV", 70.16, 70.86, 89.22, 64.25, 73.63),
    ("pacs", "alexnet", "mmld", "DASCL I", 69.27, 72.83, 88.98, 66.44, 74.38),
    ("pacs", "alexnet", "dascl", "DASCL I", 71.71, 71.55, 89.80, 72.77, 76.41),
    ("pacs", "alexnet", "gnndm", "GNNDM 1", 71.23, 74.16, 90.90, 70.81, 76.77),
    ("vlcs", "alexnet", "erm", "GNNDM 2", 96.45, 60.03, 70.41, 62.63, 72.38),
    ("vlcs", "alexnet", "mmld", "GNNDM 2", 96.66, 58.77, 71.96, 68.13, 73.88),
    ("vlcs", "alexnet", "gnndm", "GNNDM 2", 97.09, 65.01, 73.17, 68.22, 75.87),
]
printed = {}
for data, domains in DOMAINS.items():
    columns = ["Backbone", "Method", "Table", *domains, "Average"]
    printed[data] = pd.DataFrame([row[1:] for row in PRINTED if row[0] == data], columns=columns)
    shown = printed[data].assign(**{"Row's mean": printed[data][domains].mean(axis=1)})
    for backbone, rows in shown.groupby("Backbone", sort=False):
        say(f"Published, not ours: {data.upper()} with {backbone}.")
        table(rows.drop(columns="Backbone"), 2)

# %%
comparable = {
    key: group
    for key, group in groups.items()
    if key[0] == "pacs" and key[1] in ("resnet18", "alexnet", "caffenet")
}
for key, group in comparable.items():
    theirs = (
        printed["pacs"].set_index(["Backbone", "Method"]).loc[key[1].replace("caffenet", "alexnet")]
    )
    ours = group[group["arm"] == group["method"]].pivot_table("accuracy", "method", "target")
    names = [name for name in METHOD_NAMES if name in ours.index or name in theirs.index]
    figure, axes = plt.subplots(1, 4, figsize=(7.5, 1.3 + 0.3 * len(names)), sharey=True)
    for ax, domain in zip(axes, DOMAINS["pacs"], strict=True):
        colours, places = [plots.method_colour(name) for name in names], range(len(names))
        mine, paper = (
            frame.reindex(index=names, columns=[domain])[domain] for frame in (ours, theirs)
        )
        ax.hlines(places, mine, paper, color=colours, alpha=0.3)
        ax.scatter(paper, places, facecolors="white", edgecolors=colours, marker="D", zorder=3)
        ax.scatter(mine.fillna(-99), places, c=colours, zorder=3)
        both = pd.concat([mine, paper])
        ax.set(title=domain, xlabel="Accuracy (%)", xlim=(both.min() - 3, both.max() + 3))
    axes[0].set_yticks(places, names)
    axes[0].set_ylim(len(names) - 0.5, -0.5)
    ax.scatter([], [], color=plots.GREY, label=f"ours ({key[1]}, {key[2]} profile)")
    ax.scatter([], [], facecolors="white", edgecolors=plots.GREY, marker="D", label="as published")
    figure.legend(loc="outside lower center", ncols=2)
    exports.save_figure(figure, "-".join(["beside-published", *key]))
    plt.show()
if not comparable:
    say("None of these runs is on PACS with one of the papers' backbones, so nothing is overlaid.")

# %% [markdown]
# ## The claims
#
# Each claim says that one method beats another. We take the targets and seeds on which both have
# run. The claim is **supported** if the lead's interval over images lies above zero, and so does
# its interval over seeds where there are several. It is **not supported** otherwise, and **not
# tested here** if a side is missing.


# %% tags=["show"]
def judge(group, winner, loser):
    ours, theirs = (group[group["arm"] == arm] for arm in (winner, loser))
    pairs = ours.merge(theirs, on=["target", "seed"], suffixes=("", "_loser"))
    if pairs.empty or pairs[["correct", "correct_loser"]].isna().any(axis=None):
        return {"Verdict": "not tested here"}
    pairs["lead"] = 100.0 * pairs["correct"] - 100.0 * pairs["correct_loser"]  # for each image
    over_images = stats.paired_bootstrap(
        np.mean(list(target["lead"]), axis=0) for _, target in pairs.groupby("target")
    )
    by_seed = pairs.assign(lead=pairs["lead"].map(np.mean)).pivot(
        index="seed", columns="target", values="lead"
    )
    seeds = by_seed.dropna().mean(axis=1)
    over_seeds = stats.t_interval(seeds) if len(seeds) > 1 else None
    holds = over_images.low > 0 and (over_seeds is None or over_seeds.low > 0)
    return {
        "Verdict": "supported" if holds else "not supported",
        "Over images": over_images,
        "Over seeds": over_seeds or "one seed",
        "Targets": by_seed.shape[1],
    }


# %%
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
    ("No projector beats one of 128 (Fig. 7)", "dascl", "dascl (projector=128)"),
    ("No projector beats one of 512 (Fig. 7)", "dascl", "dascl (projector=512)"),
    ("GNNDM beats ERM (its Tables 1, 2)", "gnndm", "erm"),
    ("GNNDM beats MMLD (its 1, 2)", "gnndm", "mmld"),
    ("GNNDM's search helps its classifier", "gnndm", "ddmn"),
]
verdicts = {}
for key, group in groups.items():
    found = pd.DataFrame({"Claim": claim} | judge(group, *pair) for claim, *pair in CLAIMS)
    verdicts[key] = found = found.reindex(
        columns=["Claim", "Verdict", "Over images", "Over seeds", "Targets"]
    )
    tested = found.dropna()
    text = found.map(lambda cell: f"{cell:.0f}" if isinstance(cell, float) else str(cell)).replace(
        "nan", ""
    )
    say(title(*key) + ".")
    if len(tested):
        table(text.loc[tested.index])
    if len(tested) < len(found):
        say("Not tested here:", "; ".join(found["Claim"].drop(tested.index)) + ".")
    exports.save_table(text, "-".join(["claims", *key]))
    if len(tested):
        figure, ax = plt.subplots(figsize=(7.5, 1.1 + 0.28 * len(tested)))
        for _, row in tested.iterrows():
            lead, held = row["Over images"], row["Verdict"] == "supported"
            colour = plots.PALETTE[0] if held else plots.GREY
            ax.plot([lead.low, lead.high], [row["Claim"]] * 2, color=colour)
            ax.plot(
                lead.mean,
                row["Claim"],
                "o",
                color=colour,
                markerfacecolor=colour if held else "white",
            )
        ax.axvline(0, color="black", lw=1)
        ax.set(xlabel="Lead in points (filled: supported)", ylim=(len(tested) - 0.5, -0.5))
        exports.save_figure(figure, "-".join(["claims", *key]))
        plt.show()

# %% [markdown]
# Three claims cannot be read from rows of accuracy. That DASCL lowers the A-distance is measured on
# [the distances page](06_distances.ipynb), that it helps between hospitals on [the chest X-ray
# page](08_chest_xray.ipynb), and GNNDM's bound is examined on [the bounds page](01_bounds.ipynb).
# The paper makes its Table V claims about radiographs, and above we put them to whatever data the
# rows hold.
#
# ## What peeking would have added
#
# Every result above uses the checkpoint that source validation chose. A run with `hindsight=true`
# also records how much higher its best checkpoint scored on the target. That is **a diagnostic, and
# never a result**: it shows how much of a lead could be manufactured by choosing with the answers
# in view.

# %%
peeked = runs.dropna(subset="hindsight")
if len(peeked):
    added = peeked.groupby([*KEYS, "method"], sort=False)["hindsight"].agg(["count", "mean", "max"])
    table(added.set_axis(["Runs", "Mean gain", "Largest gain"], axis=1).reset_index())
else:
    say("None of these runs recorded it. The first page of the tour shows an example on digits.")

# %% [markdown]
# ## Findings

# %%
for key, found in verdicts.items():
    counts = found["Verdict"].value_counts()
    one_seed = (found["Over seeds"] == "one seed").sum()
    say(
        f"{title(*key)}: of {len(found)} claims,",
        listing(
            f"{count} {'is' if count == 1 else 'are'} {verdict}"
            for verdict, count in counts.items()
        )
        + ".",
        f"Provisional, for resting on one seed: {one_seed}." if one_seed else "",
    )

# %% [markdown]
# ## Limits
#
# - With one seed, the interval covers only the test images. The paper reports that seeds move DASCL
#   by up to a point on one target, and a shorter training is likely to vary more.
# - We test many claims at 95% each, with no correction for their number.
# - The intervals treat images as independent, and the targets as given. They say nothing of a fifth
#   domain.
#
# ## Two things to try
#
# 1. Run `dgutils run compare --set 'seeds=[0, 1, 2]'`, and point `results` at its `results.csv`.
#    How does the interval over seeds compare with the one over images?
# 2. In `judge`, draw the two methods' images independently, by shuffling one side. How much wider
#    does the interval get without the pairing?
#
# Next: [hospitals, where positives are rare](08_chest_xray.ipynb).
