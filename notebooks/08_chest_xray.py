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
# DASCL's second experiment is the one that motivates the field. The task is to spot
# **cardiomegaly**, an enlarged heart, in frontal chest radiographs. The domains are three public
# collections: NIH ChestX-ray14, CheXpert and PadChest, with 4,000 images from each.
#
# Those collections must be downloaded from their owners. With them, `dgutils chest-manifest` writes
# the file to pass as `data`. Without them, this page rehearses the same protocol on digits.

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
#   that erased every heart would pass.
# - The **contrastive weight** shrinks. Nine images in ten share a class, so [Eq. 5](03_dascl.ipynb)
#   sums over far more positives.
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
say(f"The rule that chose the checkpoints: {listing(sorted(rules))}.")

# %% [markdown]
# ## Table III: the methods
#
# > **The claim (DASCL, Table III).** Between hospitals, the contrastive loss helps more than
# > augmentation does, and DASCL beats both ERM and MMLD.
#
# MMLD (Matsuura and Harada) is the paper's rival here. It clusters images by style to guess at
# domains, and trains the features to hide those clusters from a critic.
#
# Each cell is the AUC on the held-out domain, with a 95% interval from resampling its images. The
# width depends mostly on the number of *positives*.


# %%
def scored(method, name, **changes):
    """Which of a target's images are positive, and each seed's score for them."""
    runs = [study.run(method, name, seed, **changes) for seed in study.seeds]
    scores = np.array([run.arrays["target_probabilities"][:, positive] for run in runs])
    return runs[0].arrays["target_labels"] == positive, scores


def line(title, method, **changes):
    truths, scores = zip(*(scored(method, name, **changes) for name in study.targets), strict=True)
    cells = [
        stats.auc_interval([truth], [score]) for truth, score in zip(truths, scores, strict=True)
    ]
    return [title, *cells, stats.auc_interval(truths, scores)]


def show(lines, name):
    frame = pd.DataFrame(lines, columns=["Method", *study.targets, "Average"]).map(str)
    table(frame)
    notebook.save_table(frame, name)


show([line(method, method) for method in study.methods], "table-III")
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
# The three strengths come from the [realism test](02_realism.ipynb).

# %%
strengths = {"weak": {"policy": "weak"}, "tuned": {}, "strong": {"policy": "strong"}}
pair = [
    method
    for method in ("erm+aug", "dascl")
    if method in study.methods and not study.obstacle("erm+aug")
]
lines = {(m, s): line(f"{m}, {s}", m, **changes) for s, changes in strengths.items() for m in pair}
if lines:
    show(list(lines.values()), "table-V")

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

# %%
say(
    "From the rehearsal on digits:" if rehearsing else f"On {study.data.name}:",
    f"the AUC runs from {results['auc'].min():.1f} to {results['auc'].max():.1f} over all methods",
    "and targets.",
)
for winner, loser in [("erm+aug", "erm"), ("erm+cl", "erm"), ("dascl", "erm"), ("dascl", "mmld")]:
    if {winner, loser} <= set(study.methods):
        say(f"Against {loser}, {winner} {in_words(gain(study, winner, loser, 'auc'))}.")
if len(pair) == 2:
    ahead = [s for s in strengths if lines["dascl", s][-1].mean > lines["erm+aug", s][-1].mean]
    say(
        "The strengths at which dascl's average is above erm+aug's, by any margin:",
        f"{listing(ahead)}.",
    )

# %% [markdown]
# ## Limits
#
# - The intervals treat images as independent. Where one patient has several, they are somewhat too
#   narrow.
# - AUC measures ranking. A threshold that suits one hospital can be wrong for the next even when
#   the AUC holds.
# - The hospitals differ in their labelling as well as their images, which breaks the assumption
#   behind both methods.
# - A bedside (AP) film magnifies the heart. A model can learn the view in place of the disease.
#
# ## Two things to try
#
# 1. In `protocol`, change the metric to `"accuracy"`. What does the realism test admit now?
# 2. Add `"contrastive_weight": 0.02` to it, the paper's own value. How large is the contrastive
#    term beside the cross-entropy?
#
# Next: [your own images](09_your_data.ipynb).
