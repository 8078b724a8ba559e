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
# # Between hospitals, with rare positives
#
# **Do the methods hold up between hospitals, when only one image in ten is positive?**
#
# *Running time on two cores: about a minute for the rehearsal. On the three hospitals it is many
# hours for each seed, so use the `chest-xray` batch and a GPU.*
#
# **Nothing on this page is for clinical use.** It is a benchmark of learning methods. Most of its
# labels were extracted from reports by software, and no model here has been validated on patients.
#
# DASCL is a method that joins realistic augmentation to a contrastive loss (Le, Akmeliawati and
# Carneiro, *Combining Data Augmentation and Domain Distance Minimisation to Reduce Domain
# Generalisation Error*, 2021). Its paper's second task is to spot **cardiomegaly**, an enlarged
# heart, in frontal chest radiographs. The domains are three public collections: NIH ChestX-ray14,
# CheXpert and PadChest, with 4,000 images from each.
#
# Those collections must be downloaded from their owners. With them, `dgutils chest-manifest` writes
# the file to pass as `data`. Without them, this page rehearses the same protocol on digits, with a
# backbone, targets and settings of its own.
#
# We compare `dascl` with ordinary training (`erm`), with its own two halves (`erm+aug` for the
# augmentation, `erm+cl` for the loss), and with the paper's rival, `mmld`. That clusters images by
# style to guess at domains, and hides the clusters from a critic (Matsuura and Harada, *Domain
# Generalization Using a Mixture of Multiple Latent Domains*, 2020).
#
# *In Jupyter, after changing a parameter or any code above the exercises, choose Run ▸ Run All
# Cells. Finished runs are loaded, not trained again.*

# %% tags=["parameters"]
data = "digits"  # a manifest with two classes; anything else gives the rehearsal
backbone = "auto"
profile = "laptop"  # or "smoke", or "paper"
methods = ["erm", "mmld", "erm+aug", "erm+cl", "dascl"]
targets = "all"
seeds = [0]
settings = {}  # any other setting, such as {"steps": 500}

# %%
import io
import tempfile
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from PIL import Image
from sklearn.metrics import roc_curve

from dgutils import Study, load_domains, notebook, plots, stats
from dgutils.notebook import gain, in_words, listing, say, table

notebook.setup()
given = Study(data, backbone, profile, "erm", settings=settings)
rehearsing = len(given.data.class_names) != 2
# A mirrored chest has its heart on the wrong side, and a grey image has no hue.
protocol = {"metric": "auc", "skip_operations": ["flip", "hue"]}
scratch = tempfile.TemporaryDirectory()


def rehearsal():
    """Three digits domains stand in for the hospitals, and the digit 8 for the disease."""
    digits, rows = load_domains("digits"), []
    for domain in ("blended", "optical", "printed"):
        members = np.flatnonzero(digits.domains == digits.domain_names.index(domain))
        for row in members[:: len(members) // 700]:
            Image.fromarray(np.asarray(digits.images[row])).save(file := io.BytesIO(), "BMP")
            rows.append((file.getvalue(), "eight" if digits.labels[row] == 8 else "other", domain))
    path = Path(scratch.name, "digits-rehearsal.parquet")
    pd.DataFrame(rows, columns=["image", "label", "domain"]).to_parquet(path)
    return path


if rehearsing:
    short = {"steps": 150, "batch_size": 32, "evaluations": 1} if profile == "laptop" else {}
    study = Study(rehearsal(), "small-cnn", profile, methods, "all", seeds, protocol | short)
    say(
        "This is a rehearsal. No radiograph was used: the task is to find the digit 8 among the",
        "others, and the blended and printed images are generated. Its numbers say nothing about",
        "medicine.",
    )
else:
    study = Study(data, backbone, profile, methods, targets, seeds, protocol | given.changes)
notebook.introduce(study)
classes, domains = study.data.class_names, study.data.domain_names
positive = int(np.bincount(study.data.labels).argmin())

# %% [markdown]
# ## The data


# %%
def examples(domain):
    images = study.images(domain)
    rows = [images.rows[(images.labels == positive) == wanted][:4] for wanted in (True, False)]
    return [
        np.asarray(study.data.images[side[n]]) if n < len(side) else None
        for side in rows
        for n in range(4)
    ]


plots.image_rows([examples(name) for name in domains], domains, ["positive"] * 4 + ["negative"] * 4)
is_positive = pd.Series(study.data.labels == positive).groupby(
    np.array(domains)[study.data.domains]
)
counts = is_positive.agg(["count", "sum", "mean"]).set_axis(
    ["Images", "Positive", "Share (%)"], axis=1
)
counts["Share (%)"] *= 100
table(counts.rename_axis("Domain").reset_index())
say(
    f"Positive means “{classes[positive]}”. A model that always says no is",
    f"{np.mean(study.data.labels != positive):.0%} accurate.",
)

# %% [markdown]
# ## Accuracy is the wrong score
#
# That lazy model shows why. We use the **AUC**: the chance that a random positive gets a higher
# score than a random negative. It is 50 for guessing and 100 for a perfect ranking, however rare
# the positives are.
#
# $$\text{AUC} = P\big(s(x^{+}) > s(x^{-})\big)$$
#
# Rarity changes three other things.
#
# - The **checkpoint** and the **realism test** go by AUC too. Judged by accuracy, an augmentation
#   that erased every heart could pass.
# - The **contrastive weight**, λ, follows the class shares. When most images share a class,
#   [Eq. 5](03_dascl.ipynb) sums over more pairs, so each gets less weight.
# - Training and validation are split **by patient**, where the data names patients. Two films of
#   one chest are nearly the same image.

# %% tags=["show"]
results = study.compare()

# %%
target = study.targets[0]
used = {method: study.run(method, target).settings for method in study.methods}
if "dascl" in used:
    say(
        f"With {target} left out, the tuned policy has {listing(used['dascl'].policy)}, and λ is",
        f"{used['dascl'].contrastive_weight:.4f}.",
        "It has flips, although a mirrored chest does not exist: name them in skip_operations."
        * ("flip" in used["dascl"].policy),
    )
rules = {study.run(study.methods[0], name).history.selection for name in study.targets}
if study.settings.evaluations > 1:
    say(f"The rule that chose the checkpoints: {listing(sorted(rules))}.")
else:
    say("These short runs are validated only at the end, so each keeps its last checkpoint.")

# %% [markdown]
# ## Table III: the methods
#
# > **The claim (DASCL, Table III).** Between hospitals, the contrastive loss helps more than
# > augmentation does, and DASCL beats both ERM and MMLD.
#
# Each cell is the AUC on the held-out domain, with a 95% interval for the choice of patients.
# The rarer class matters most to its width, however many images the other has.


# %%
def scored(method, name, **changes):
    """Which of a target's images are positive, and each seed's score for them."""
    runs = [study.run(method, name, seed, **changes) for seed in study.seeds]
    scores = np.array([run.arrays["target_probabilities"][:, positive] for run in runs])
    return runs[0].arrays["target_labels"] == positive, scores


def line(method, **changes):
    """The AUC on each target, and then their average."""
    truths, scores = zip(*(scored(method, name, **changes) for name in study.targets), strict=True)
    patients = [study.groups(name) for name in study.targets]
    each = zip(truths, scores, patients, strict=True)
    cells = [stats.auc_interval([truth], [score], groups=[own]) for truth, score, own in each]
    return [*cells, stats.auc_interval(truths, scores, groups=patients)]


def show(lines, name):
    rows = [[title, *cells] for title, cells in lines.items()]
    frame = pd.DataFrame(rows, columns=["Method", *study.targets, "Average"]).map(str)
    table(frame)
    notebook.save_table(frame, name)


by_method = {method: line(method) for method in study.methods}
show(by_method, "table-III")
if len(study.seeds) > 1:
    by_seed = (
        results.groupby(["method", "seed"], sort=False)["auc"].mean().groupby("method", sort=False)
    )
    say(
        "The averages, with intervals over seeds:",
        listing(f"{m} {stats.t_interval(s)}" for m, s in by_seed) + ".",
    )

figure, axes = plt.subplots(1, len(study.targets), figsize=(7.5, 3.3), sharey=True, squeeze=False)
for ax, name in zip(axes[0], study.targets, strict=True):
    for method in study.methods:
        truth, scores = scored(method, name)
        if 0 < truth.sum() < len(truth):
            ax.plot(
                *roc_curve(truth, scores[0])[:2],
                color=plots.method_colour(method),
                label=plots.plain(method),
            )
    ax.plot([0, 1], [0, 1], color="black", lw=1, ls=":")
    ax.set(title=plots.plain(name), xlabel="False alarms, of negatives", aspect="equal")
    ax.set(xticks=[0, 0.5, 1], yticks=[0, 0.5, 1])
axes[0, 0].set_ylabel("Positives found")
figure.legend(*axes[0, 0].get_legend_handles_labels(), loc="outside lower center", ncols=5)
notebook.save_figure(figure, "roc-curves")
plt.show()

# %% [markdown]
# The AUC is the area under these curves, which are the first seed's.
#
# ## Table V: too little and too much augmentation
#
# > **The claim (DASCL, Table V).** Unrealistic augmentation hurts ERM, while the contrastive loss
# > keeps DASCL ahead at every strength.
#
# The three strengths come from the [realism test](02_realism.ipynb). The tuned rows repeat Table
# III's.

# %%
strengths = {"weak": {"policy": "weak"}, "tuned": {}, "strong": {"policy": "strong"}}
pair = [
    method
    for method in ("erm+aug", "dascl")
    if method in study.methods and not study.obstacle("erm+aug")
]
to_train = product(("weak", "strong"), pair, study.targets, study.seeds)
for strength, method, name, seed in notebook.counted(to_train, "run"):
    study.run(method, name, seed, **strengths[strength])
by_strength = {
    f"{method}, {strength}": line(method, **changes) if changes else by_method[method]
    for strength, changes in strengths.items()
    for method in pair
}
if by_strength:
    show(by_strength, "table-V")
if by_strength and "erm" in study.methods:
    alike = [
        name
        for name in study.targets
        if study.run(pair[0], name, policy="weak").settings.policy
        == study.run("erm", name).settings.policy
    ]
    if alike:
        say(f"For {listing(alike)}, the weak policy is ERM's own, so it changes nothing.")

# %% [markdown]
# For comparison, these are **the paper's own** average AUCs, with AlexNet on the three hospitals.
# Where a printed average is not the mean of its row, the mean follows. The first correction
# matters: it puts augmentation alone *below* ERM, where the paper speaks of a small gain.
#
# | Augmentation | Cross-entropy alone | With the contrastive loss | MMLD |
# |---|---|---|---|
# | Conservative | 81.85 | 83.57 | 82.70 |
# | Weak | 82.7 | 83.90 | |
# | Tuned | 81.92 (81.53) | 84.55 | |
# | Strong | 81.39 (81.13) | 82.81 | |
#
# ## Findings

# %% tags=["answer"]
average = {title: cells[-1].mean for title, cells in (by_method | by_strength).items()}
contrasts = [("dascl", "erm"), ("dascl", "mmld"), ("erm+aug", "erm"), ("erm+cl", "erm")]
leads = [
    f"{winner} {in_words(gain(study, winner, loser, 'auc'))} against {loser}: their average AUCs "
    f"are {average[winner]:.2f} and {average[loser]:.2f}."
    for winner, loser in contrasts
    if {winner, loser} <= set(study.methods) and not np.isnan(average[winner])
]
shown = [cell.mean for cells in (by_method | by_strength).values() for cell in cells[:-1]]
known = [auc for auc in shown if not np.isnan(auc)]
reach = (
    f"the AUC runs from {min(known):.1f} to {max(known):.1f} in our tables."
    if known
    else "no target has both classes, so there is no AUC."
)
first, *others = [*leads, reach]
say(
    "In a rehearsal on digits," if rehearsing else f"On {study.data.name},",
    first,
    "That interval covers the test images, and not the luck of the seed."
    * bool(leads and len(study.seeds) == 1),
)
for sentence in others:
    say("Altogether," * (sentence == reach), sentence)
if len(pair) == 2 and not np.isnan(average["dascl"]):
    ahead = [s for s in strengths if average[f"dascl, {s}"] > average[f"erm+aug, {s}"]]
    say(
        f"From weak augmentation to strong, erm+aug goes from {average['erm+aug, weak']:.1f} to",
        f"{average['erm+aug, strong']:.1f}, and dascl from {average['dascl, weak']:.1f} to",
        f"{average['dascl, strong']:.1f}. The strengths at which dascl is ahead, by any margin:",
        f"{listing(ahead)}.",
    )

# %% [markdown]
# ## Limits
#
# - With one seed, the intervals leave out [the luck of the seed](07_ablations.ipynb), which can be
#   the larger.
# - AUC measures ranking. A threshold that suits one hospital can be wrong for the next even when
#   the AUC holds.
# - The hospitals differ in their labelling as well as their images, which breaks an assumption
#   behind all of these methods.
# - A bedside (AP) film magnifies the heart. A model can learn the view in place of the disease.
#
# ## Two things to try

# %% [markdown]
# ### 1. The AUC, by counting
#
# Write the AUC from its definition, in percent. Set every positive's score against every
# negative's, and count a tie as half a win. What will a model that gives every image the same score
# get?


# %% tags=["exercise"]
def auc_by_counting(positives, negatives):
    # positives[:, None] > negatives compares every pair at once.
    return ...


# %% tags=["check"]
toy = np.array([0.9, 0.5]), np.array([0.5, 0.2, 0.7, 0.1])
if notebook.check(auc_by_counting(*toy), 81.25, "Of these 8 pairs, 6 are wins and 1 is a tie."):
    lazy = auc_by_counting(np.zeros(10), np.zeros(90))
    say(f"With 10 positives in 100, always saying no is 90% accurate, and its AUC is {lazy:.0f}.")

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def auc_by_counting(positives, negatives):
#     wins = positives[:, None] > negatives
#     ties = positives[:, None] == negatives
#     return 100 * (wins.mean() + ties.mean() / 2)
# ```
#
# Every pair holds one image of each class. So copying each negative ten times would change the
# accuracy, and leave the AUC as it is.
#
# </details>

# %% [markdown]
# ### 2. Does a threshold travel?
#
# A hospital needs a yes or a no, so it raises an alarm at any score that reaches a threshold.
# Choose the highest one that finds a given share of the sources' positives. If that is 90%, guess
# how many it will find in a new domain.


# %% tags=["exercise"]
def threshold(positives, share):
    # `positives` holds their scores. Which quantile leaves `share` of them at or above it?
    return ...


# %% tags=["check"]
ramp = np.linspace(0, 1, 1001) ** 2
if notebook.check(
    threshold(ramp, 0.9),
    lambda cut: abs(np.mean(ramp >= cut) - 0.9) < 0.005,
    "Nine scores in ten should reach it, so it is a low one.",
):
    for left_out in study.targets:
        stored = study.run(study.methods[0], left_out).arrays
        at_home, away = (
            stored[f"{part}_probabilities"][stored[f"{part}_labels"] == positive, positive]
            for part in ("val", "target")
        )
        if len(at_home) and len(away):
            cut = threshold(at_home, 0.9)
            say(
                f"Without {left_out}, {study.methods[0]} finds {np.mean(at_home >= cut):.0%} of",
                f"the sources' {len(at_home)} validation positives, and",
                f"{np.mean(away >= cut):.0%} of the target's {len(away)}.",
            )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def threshold(positives, share):
#     return np.quantile(positives, 1 - share, method="lower")
# ```
#
# A new domain can move every score up or down. The ranking survives that, and so does the AUC, but
# a threshold need not. It has to be checked on labelled images from the new site.
#
# </details>

# %% [markdown]
# Next: [your own images](09_your_data.ipynb).
