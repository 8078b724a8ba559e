# ---
# jupyter:
#   jupytext:
#     cell_metadata_filter: tags,alt,-all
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
# # Which of the papers' claims hold on PACS?
#
# **What is left of DASCL and GNNDM after several seeds, when the target chooses nothing?**
#
# PACS has 9,991 images of seven classes, as art paintings, cartoons, photos and sketches. Each run
# trains on three of those styles and is scored once on the whole of the fourth. Validation images
# from the three choose its checkpoint and its augmentation.
#
# **These runs are far shorter than the papers'.** Every ResNet-18 gets the `laptop` profile: 450
# steps of 32 images, or about two epochs, at up to 176 px and with the early layers frozen. The
# papers train for 30 epochs or more at 224 px. So a claim that fails here may still hold there.
#
# *Running time: seconds. This page reads [stored rows](../reports/results/pacs.csv), and opens no
# images.*

# %% tags=["parameters"]
# There are none: to judge runs of your own, use 07_ablations.

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from dgutils import claims, notebook, plots
from dgutils.notebook import in_words, listing, say, table
from dgutils.results import PUBLISHED, read_results
from dgutils.stats import Interval

notebook.setup()
groups = claims.groups(read_results(PUBLISHED / "pacs.csv"))
resnet, frozen = (groups["pacs", name, "laptop"] for name in ("resnet18", "dinov2-small"))
plain = resnet[resnet["variant"] == ""]
targets = sorted(resnet["target"].unique())
found = claims.verdicts(resnet)

# %% [markdown]
# ## In short


# %%
def reading(group, winner, loser):
    """One method against another, in words, by the wider of the two intervals."""
    verdict = pd.Series(claims.judge(group, winner, loser))
    if verdict["Verdict"] == "not tested here":
        return "has not run."
    basis = ", on one seed" if verdict["Seeds"] == "1" else ""
    return f"{in_words(claims.widest(verdict))}{basis}."


by_target = notebook.by_target(plain).drop(columns="Average")
ahead = by_target.loc["dascl"] > by_target.loc["erm"]
say(
    "With ResNet-18, against ordinary training (ERM), DASCL",
    reading(resnet, "dascl", "erm"),
    f"It is ahead on {listing(ahead.index[ahead])}, and behind on {listing(ahead.index[~ahead])}.",
)
say(
    "Against ERM, GNNDM",
    reading(resnet, "gnndm", "erm"),
    "Against its own classifier, its search",
    reading(resnet, "gnndm", "ddmn"),
)
unseen = resnet[resnet["target"].isin(["cartoon", "photo"])]
say(
    "Against ERM, this project's own recipe, dascl++,",
    reading(resnet, "dascl++", "erm"),
    "But it was developed with sketch and art painting in view. Against DASCL on the other two",
    "targets, it",
    reading(unseen, "dascl++", "dascl"),
)


def quoted(verdicts):
    """The claims by name, without their table numbers."""
    names = verdicts["Claim"].str.replace(r" \(.*", "", regex=True)
    basis = np.where(verdicts["Seeds"] == "1", " (on one seed)", "")
    return listing("“" + names + "”" + basis) if len(verdicts) else "none"


tested = found.dropna()
held = tested[tested["Verdict"] == "supported"]
opposed = tested[[claims.widest(row).high < 0 for _, row in tested.iterrows()]]
say(
    f"These runs test {len(tested)} of the papers' claims about accuracy.",
    f"Supported: {quoted(held)}. Clearly reversed: {quoted(opposed)}.",
    f"The other {len(tested) - len(held) - len(opposed)} are too close to call.",
)

# %% [markdown]
# ## Accuracy
#
# The percentage of each domain that is classified correctly when that domain is left out. Brackets
# hold the 95% interval over seeds. [The methods page](../docs/methods.md) says what each name
# stands for; `ddmn` is GNNDM without its search, and `erm+aug` and `erm+cl` are DASCL's two halves.

# %%
table(claims.scores(plain))

# %% alt="Each method's accuracy on each of the four targets, with a dot for each seed"
methods = list(plain["method"].unique())
_, axes = plt.subplots(1, len(targets), figsize=(7.5, 1.1 + 0.28 * len(methods)), sharey=True)
for ax, target in zip(axes, targets, strict=True):
    own = plain[plain["target"] == target]
    colours = own["method"].map(plots.method_colour)
    ax.scatter(own["accuracy"], own["method"].map(methods.index), c=colours, alpha=0.75, lw=0)
    ax.axvline(own.loc[own["method"] == "erm", "accuracy"].mean(), c=plots.GREY, lw=1, zorder=0)
    middle = (own["accuracy"].min() + own["accuracy"].max()) / 2
    reach = 2 + plain.groupby("target")["accuracy"].agg(np.ptp).max() / 2
    right = min(100, middle + reach)  # every panel has the same scale
    ax.set(title=target, xlim=(right - 2 * reach, right))
axes[0].set_yticks(range(len(methods)), methods)
axes[0].set_ylim(len(methods) - 0.5, -0.5)
axes[0].figure.supxlabel("Accuracy (%). A dot is one seed, and the line is ERM's mean.", size=10)
plt.show()

variances = plain.groupby(["method", "target"])["accuracy"].var().dropna()
if len(variances):
    spread = np.sqrt(variances.mean())
    say(
        f"From seed to seed, one target's score has a standard deviation of {spread:.1f} points.",
        f"So with one seed each, two equally good methods can differ by {2 * spread * 2**0.5:.0f}",
        f"points on a target, or by {spread * 2**0.5:.0f} in the average of four.",
    )

# %% [markdown]
# For comparison, these are **the papers' own numbers** for ResNet-18. They are not ours.

# %%
theirs = claims.printed("pacs").query("Backbone == 'resnet18'").drop(columns="Backbone")
table(theirs.rename(columns={"Method": "As published"}), 2)

# %% [markdown]
# ### Strength of augmentation, and the projector
#
# DASCL's realism test gives three policies: weak, strong and the tuned one that it recommends. The
# paper also finds that a projection before the contrastive loss does harm. We vary both on one
# target, with seed 0.

# %%
varied = resnet[resnet["variant"] != ""]
beside = resnet["method"].isin(["erm", *varied["method"]]) & resnet["target"].isin(varied["target"])
ablations = resnet[beside & (resnet["seed"] == 0)]
columns = {
    "arm": "Method",
    "target": "Target",
    "val_score": "Source validation",
    "accuracy": "Target accuracy",
}
if len(varied):
    table(ablations.sort_values("method", kind="stable")[list(columns)].rename(columns=columns))
else:
    say("These runs have not been made.")

# %% [markdown]
# ## The verdict on each claim
#
# Each claim says that one method beats another, and we give its lead in points. A claim is
# **supported** if the lead's 95% interval over test images lies above zero, and so does its
# interval over seeds. A claim with one seed borrows that interval's width from the methods with
# three. [The page on error bars](../notebooks/07_ablations.ipynb) explains how. Table and figure
# numbers are DASCL's, unless the claim is GNNDM's. The paper makes its Table V claims about
# radiographs.

# %% alt="The lead behind each claim, with its 95% interval"
table(found.astype(object).fillna("–").map(str))
claims.draw(found)
plt.show()

# %% [markdown]
# ## Did the domains move closer?
#
# Both papers explain their gains by features in which the domains look alike. The **A-distance**
# measures that: it is 0 when a linear classifier cannot tell two domains apart, and 2 when it never
# errs. We draw equally many images of each class, so that class shares give nothing away. These
# are seed 0's features, of images that no network trained on.

# %% alt="The A-distance between each pair of domains, for ERM, DASCL and DDMN"
distances = pd.read_csv(PUBLISHED / "pacs-a-distances.csv")
distances["pair"] = distances["pair"].str.removesuffix(" *").str.replace("_painting", "")
pairs, compared = sorted(distances["pair"].unique()), list(distances["method"].unique())
figure, axes = plt.subplots(1, len(targets), figsize=(7.5, 3.3), sharex=True, sharey=True)
for ax, (target, own) in zip(axes, distances.groupby("target"), strict=False):
    for pair in own.loc[own["kind"] == "to the target", "pair"].unique():
        ax.axhspan(pairs.index(pair) - 0.45, pairs.index(pair) + 0.45, color="#eceef1", lw=0)
    for place, (method, marker) in enumerate(zip(compared, "sod", strict=True)):
        rows = own[own["method"] == method]
        heights = rows["pair"].map(pairs.index) + 0.24 * (place - 1)
        colour = plots.method_colour(method)
        ax.scatter(rows["Class-balanced"], heights, 22, colour, marker=marker, label=method)
    ax.set(title=f"without {target}", xlim=(0, 2.1), xlabel="A-distance")
axes[0].set_yticks(range(len(pairs)), pairs)
axes[0].set_ylim(len(pairs) - 0.5, -0.5)
keys, names = axes[0].get_legend_handles_labels()
keys, names = [*keys, axes[0].patches[0]], [*names, "pairs with the unseen target"]
figure.legend(keys, names, loc="outside lower center", ncols=4)
plt.show()

means = distances.pivot_table("Class-balanced", "method", "kind", sort=False)
table(
    means.rename(columns=str.capitalize).rename_axis(index="Method", columns=None).reset_index(), 2
)
by_pair = distances.pivot(index=["target", "pair"], columns="method", values="Class-balanced")
change = by_pair["dascl"] - by_pair["erm"]
falls = change.groupby("target").mean() < 0
say(
    "DASCL's Fig. 6 claims lower distances than ERM's. We count that as supported if the mean over",
    f"pairs falls whichever domain is left out. It falls for {falls.sum()} of the {len(falls)}, so",
    f"the claim is {'supported' if falls.all() else 'not supported'}. The distance is lower for",
    f"{(change < 0).sum()} of {len(change)} pairs, and the mean change is {change.mean():+.2f}.",
)
closest, average = by_pair.mean().idxmin(), by_target.mean(axis=1)
say(
    "But the domains do not merge: with DASCL's features, a linear classifier still names the",
    f"domain of {50 + 25 * by_pair['dascl'].mean():.0f}% of images, where guessing gets 50%.",
    f"The smallest distances are {closest}'s, whose accuracy is {average[closest]:.1f} against",
    f"ERM's {average['erm']:.1f}.",
    "Its features are narrower, which by itself leaves a domain less room to show."
    * (closest == "ddmn"),
)

# %% [markdown]
# **t-SNE** flattens the same features to a plane. If the papers' story held, the classes would form
# clean clusters in the upper row, and each cluster would be a thorough mix of domains in the lower
# one. First we leave out photo, as DASCL's own figures do.

# %% alt="t-SNE with photo left out, coloured by class and by domain"
points = pd.read_csv(PUBLISHED / "pacs-t-sne.csv")
classes = sorted(points["class"].unique())
plots.t_sne(points[points["target"] == "photo"], classes, targets, "photo")
plt.show()

# %% [markdown]
# Sketch is the domain that is least like the others. Here it is the one left out.

# %% alt="t-SNE with sketch left out, coloured by class and by domain"
plots.t_sne(points[points["target"] == "sketch"], classes, targets, "sketch")
plt.show()

# %% [markdown]
# ## Does GNNDM's search help?
#
# GNNDM replaces each target feature by the nearest one that a generator of source features can
# make. Its paper reports only the whole pipeline. Here seed 0's features stay fixed, and only their
# use varies; the last row is a different network. A prediction is **fixed** if the classifier alone
# had it wrong and the variant has it right, and **broken** the other way round.

# %% alt="What each use of the same features gains over the classifier alone"
search = pd.read_csv(PUBLISHED / "pacs-search-ablation.csv").set_index("Variant")
table(search.drop(columns=["Gain", "Low", "High"]).reset_index())
gains = {name: Interval(*row) for name, row in search[["Gain", "Low", "High"]][1:].iterrows()}
del gains["Search, 10 steps"]  # so far behind that it would squash the scale
colours = {name: plots.method_colour("gnndm") for name in gains if name.startswith("Search")}
plots.leads(gains, "Points gained over the classifier alone, with 95% interval", colours)
plt.show()
[full] = search.index[search.index.str.endswith("(gnndm)")]
say(
    f"The search {in_words(gains[full])}. It fixes {search.loc[full, 'Fixed']:,} predictions and",
    f"breaks {search.loc[full, 'Broken']:,}. The nearest class mean, which needs no generator,",
    f"{in_words(gains['Nearest class mean'])}.",
)

# %% [markdown]
# ## On a frozen DINOv2
#
# Here each method trains only a small adapter, on DINOv2-small's features of one clean view. With
# nothing to augment, `dascl` is `erm+cl` under another name. `erm+aug`, `mmld` and `dascl++` do not
# apply.
#
# **These rows do not compare with ResNet-18's.** DINOv2's web-scale pretraining has probably seen
# all four styles, and all four targets' scores were in view while the adapter was designed.

# %%
table(claims.scores(frozen))
table(claims.verdicts(frozen).dropna().map(str))

# %% [markdown]
# ## Limits
#
# - No run consults its target. But **we saw scores on sketch and art painting while settling the
#   ResNet-18 recipes**, which flatters `dascl++` most. [The results
#   page](../docs/results.md#how-the-recipes-were-chosen) has the details.
# - A verdict on one seed is provisional: it assumes that its methods vary as much as the others do.
#   The verdicts are not corrected for their number.
# - The runs come from three processors, in float32 and in bfloat16. That moves a score about as
#   much as another seed does, and is part of the spread.
# - Equal steps suit some methods better than others. GNNDM's features learn from pairs alone, and
#   its authors' later code trains them for 200 epochs.
# - Nothing ran on a GPU or at the papers' protocol. Nor did AlexNet, VLCS or the three-hospital
#   chest X-ray benchmark, so the papers' claims about those are untested.

# %%
rows = pd.concat([resnet, frozen])
say(
    f"This page rests on {len(rows)} runs:",
    listing(f"{count} on {device}" for device, count in rows["device"].value_counts().items())
    + ".",
)

# %% [markdown]
# ## Two things to try
#
# 1. Rerun a row. Fill in its columns, and add a `--set` for its `variant` if it has one. `--data`
#    may also be your own copy of PACS. [The results page](../docs/results.md#rerunning-a-row) says
#    how closely it should agree.
#
#    ```sh
#    dgutils run compare --data pacs --set backbone=resnet18 --set profile=laptop \
#        --set methods=dascl --set targets=sketch --set seeds=0
#    ```
#
# 2. If you have a GPU, `dgutils run pacs --set profile=paper` puts the same claims to the papers'
#    own protocol.
