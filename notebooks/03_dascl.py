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
# # DASCL: augment, then pull together
#
# **What do augmentation and the contrastive loss each add?**
#
# *Running time on two cores: about a minute on digits, and seconds once its runs are stored.*
#
# Augmentation spreads the sources out, so that the target is more likely to lie among them. But a
# network is free to give each new style its own corner of feature space, and learn nothing general.
# DASCL adds a second force, a **contrastive loss**, which pulls images of one class together
# whatever their style. It comes from Le, Akmeliawati and Carneiro, *Combining Data Augmentation and
# Domain Distance Minimisation to Reduce Domain Generalisation Error* (2021).
#
# We write that loss, train with it, and switch the two ingredients on and off. **The loss on this
# page is the one that trains.** Edit it, and the results at the end are yours.
#
# *In Jupyter, after changing a parameter or any code above the exercises, choose Run ▸ Run All
# Cells. Finished runs are loaded, not trained again.*

# %% tags=["parameters"]
temperature = 0.07  # τ in Eq. 4
contrastive_weight = "auto"  # λ in Eq. 7: a number, or the paper's, scaled to this batch
data = "digits"  # a known name, a folder or a manifest
backbone = "auto"
profile = "laptop"  # or "smoke", or "paper"
methods = ["erm", "erm+aug", "erm+cl", "dascl"]
targets = "all"
seeds = [0]
settings = {}  # any other setting, such as {"steps": 500}

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from dgutils.feeding import Batch
from dgutils.losses import cosine_matrix

from dgutils import Study, augment, notebook, plots
from dgutils.methods import dascl
from dgutils.notebook import gain, in_words, say, table

notebook.setup()
chosen = notebook.with_constants(
    settings, temperature=temperature, contrastive_weight=contrastive_weight
)
study = Study(data, backbone, profile, methods, targets, seeds, chosen)
target = study.targets[0]
sources = study.sources(target)
generator = torch.Generator().manual_seed(0)
notebook.introduce(study)

# %% [markdown]
# ## The method in one picture
#
# Each source image is augmented once, under the policy that passed the [realism
# test](02_realism.ipynb). A backbone $f$ turns it into a feature vector, and two losses read that
# vector. No part of the method needs to know which domain an image came from. This is our version
# of the paper's Fig. 1.

# %% alt="Source images are augmented, pass through a backbone, and feed two losses"
policy = study.derivation(target).policies["tuned"]
clean = sources.train.sample(4).batch()

_, ax = plt.subplots(figsize=(7.5, 2.7))
ax.set(xlim=(0, 15), ylim=(0, 5.4), aspect="equal")
ax.axis("off")
piles = {
    0.1: ("source images", clean),
    4.3: ("one view each", augment.apply(clean, policy, generator)),
}
for left, (title, images) in piles.items():
    for index, image in enumerate(images):
        x, y = left + 1.15 * (index % 2), 1.6 + 1.15 * (index // 2)
        ax.imshow(image.permute(1, 2, 0), extent=(x, x + 1.1, y, y + 1.1))
    ax.text(left + 1.12, 1.35, title, ha="center", va="top")
for x, y, text, colour in [
    (8.7, 2.7, "backbone $f$", "#eeeeee"),
    (12.8, 4.3, "classifier $h$, then\ncross-entropy (Eq. 6)", "#dcebf5"),
    (12.8, 1.1, "cosines of all pairs, then\ncontrastive loss (Eq. 5)", "#f9e2d2"),
]:
    box = {"boxstyle": "round,pad=0.6", "facecolor": colour, "edgecolor": "none"}
    ax.text(x, y, text, ha="center", va="center", bbox=box)
arrows = [(2.5, 2.7, 4.2, 2.7), (6.7, 2.7, 7.6, 2.7), (9.8, 3, 10.9, 3.9), (9.8, 2.4, 10.7, 1.6)]
for x, y, to_x, to_y in arrows:
    ax.annotate("", (to_x, to_y), (x, y), arrowprops={"arrowstyle": "->"})
ax.text(3.33, 2.9, "augment", ha="center", fontsize=9)
ax.text(10.2, 2.7, "features", va="center", fontsize=9)
plt.show()

# %% [markdown]
# ## The contrastive loss
#
# Take a batch of $N$ features, and let $s_{ij}$ be the cosine between features $i$ and $j$. Pick
# one image $i$ as the **anchor**. The other images of its class are its **positives**. For a
# positive $j$, the loss asks: among everything else in the batch, how clearly does the anchor pick
# out $j$?
#
# $$L_{ij} = -\log \frac{\exp(s_{ij}/\tau)}{\sum_{k \ne i} \exp(s_{ik}/\tau)} \tag{4}$$
#
# This is a cross-entropy in which the “classes” are the other images. The **temperature**
# $\tau$ sharpens it, so that the nearest rivals matter most. Add it up over each anchor's
# positives, and average over anchors:
#
# $$L_{\text{con}} = \frac{1}{N} \sum_{i} \sum_{j \ne i} \mathbb{1}[y_i = y_j]\, L_{ij} \tag{5}$$


# %% tags=["show"]
def contrastive_loss(features, labels, temperature):
    logits = cosine_matrix(features) / temperature
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    pair_losses = -logits.masked_fill(itself, torch.finfo(logits.dtype).min).log_softmax(1)  # Eq. 4
    positives = (labels[:, None] == labels) & ~itself
    return torch.where(positives, pair_losses, 0).sum() / len(labels)  # Eq. 5


# %% [markdown]
# To see what it wants, take the network away. Here are free points on a circle, in three classes
# (colours) and two domains (shapes, on slightly different rings). They start out sorted by
# *domain*, which is what we fear a backbone does. We move them downhill on Eq. 5 alone.
#
# The bars show how one anchor, the ringed point, shares its attention at the start. **Step through
# the temperatures.** A cold anchor sees only its nearest neighbours, and a warm one sees everyone.

# %%
tau = study.settings.temperature
labels, domain = torch.arange(36) % 3, torch.arange(36) // 18
start = 2.4 * domain + 0.5 * torch.randn(36, generator=generator)
colours = np.array(plots.PALETTE)[labels]


def on_circle(angles):
    return torch.stack([angles.cos(), angles.sin()], dim=1)


def settled(temperature):
    angles = start.clone().requires_grad_()
    descent = torch.optim.Adam([angles], lr=0.05)
    for _ in range(200):
        descent.zero_grad()
        contrastive_loss(on_circle(angles), labels, temperature).backward()
        descent.step()
    return on_circle(angles.detach())


def draw(temperature):
    _, (left, *rings) = plt.subplots(1, 3, figsize=(7.5, 2.7), width_ratios=(4, 3, 3))
    cosines, order = cosine_matrix(on_circle(start))[0, 1:].sort(descending=True)
    left.bar(range(1, 36), 100 * (cosines / temperature).softmax(0), color=colours[1:][order])
    left.set(xlabel="The others, nearest first", ylabel="Share of attention (%)", ylim=(0, 35))
    stages = {"At the start": on_circle(start), "After 200 steps": settled(temperature)}
    for ax, (title, points) in zip(rings, stages.items(), strict=True):
        ax.add_patch(plt.Circle((0, 0), 1, fill=False, color="#dddddd"))
        for which, (marker, radius) in enumerate([("o", 1.1), ("^", 0.9)]):
            own = (domain == which).numpy()
            ax.scatter(*radius * points[own].T, c=colours[own], marker=marker, s=22)
        ax.scatter(*1.1 * points[0], s=130, facecolors="none", edgecolors="black")
        ax.set(title=title, aspect="equal", xlim=(-1.3, 1.3), ylim=(-1.3, 1.3))
        ax.axis("off")


temperatures = sorted({0.02, 0.2, 0.5, 2.0, tau})
notebook.control("Temperature τ", temperatures, draw, temperatures.index(tau))

# %% [markdown]
# Wherever a colour ends in one heap, the two domains have merged, although the loss never heard of
# them. Notice also how far apart the heaps end. A cold loss has little to say once the rivals are
# out of sight, while a warm one goes on pushing them round the circle.
#
# The loss does not fall to zero. An anchor with $P$ positives can give each at most $1/P$ of its
# attention, so it pays at least $P \ln P$.
#
# ## How much weight should it get?
#
# The total loss adds the usual cross-entropy $L_{\text{class}}$ of the classifier (the paper's Eq.
# 6):
#
# $$L = L_{\text{class}} + \lambda\, L_{\text{con}} \tag{7}$$
#
# The paper sets $\lambda = 0.02$, to keep the two terms comparable. There is a trap here. Eq. 5
# *sums* over positives, where most libraries average, so it grows with the batch and with the share
# of the commonest class. The paper's value suits batches of 128 from seven even classes. We keep
# its intent, and scale $\lambda$ by the expected number of positives.

# %%
batch_size = min(study.settings.batch_size, len(sources.train))
cases = {
    "The paper: 7 even classes": (128, np.arange(700) % 7),
    "A smaller batch": (32, np.arange(700) % 7),
    "One positive case in ten": (128, (np.arange(700) % 10 == 0).astype(int)),
    "This page": (batch_size, sources.train.labels),
}
rows = []
for name, (size, pool) in cases.items():
    drawn = torch.as_tensor(np.random.default_rng(0).choice(pool, size, replace=False))
    at_start = contrastive_loss(torch.ones(size, 2), drawn, tau).item()  # before features differ
    scaled = dascl.contrastive_weight(size, pool)
    rows.append([name, size, 0.02 * at_start, f"{scaled:.3f}", scaled * at_start])
table(pd.DataFrame(rows, columns=["Case", "Batch", "λL at λ = 0.02", "Our λ", "λL at our λ"]), 2)

# %% [markdown]
# ## The whole loss, and one step by hand
#
# That is all of DASCL. The paper's Eq. 8 updates the backbone on the total loss and the classifier
# on the cross-entropy alone. Since $L_{\text{con}}$ does not pass through the classifier, one
# backward pass does both.


# %% tags=["show"]
def total_loss(network, batch, settings):
    features = network.features(batch.images)
    classification = F.cross_entropy(network.classify(features), batch.labels)  # Eq. 6
    compared = network.projector(features)  # the same features, unless you set `projector`
    contrastive = contrastive_loss(compared, batch.labels, settings.temperature)  # Eq. 5
    return classification + float(settings.contrastive_weight) * contrastive  # Eq. 7


# %% tags=["show"]
some = sources.train.sample(batch_size)
images = augment.apply(some.batch(device=study.device), policy, generator)
about = (torch.as_tensor(each, device=study.device) for each in (some.labels, some.domains))
batch = Batch(images, *about, torch.arange(batch_size), progress=0.5)

weight = study.settings.contrastive_weight
weight = dascl.contrastive_weight(batch_size, sources.train.labels) if weight == "auto" else weight
used = study.settings.model_copy(update={"contrastive_weight": weight})

network = study.untrained("dascl").eval()  # no dropout, so that the batch's loss repeats
optimizer = torch.optim.SGD(network.parameters(), lr=1e-3)
before = total_loss(network, batch, used)
before.backward()  # Eq. 8
optimizer.step()
after = total_loss(network, batch, used)

# %%
say(
    f"With τ = {tau:g} and λ = {weight:.3g}, one small step takes this batch's loss from",
    f"{before.item():.4f} to {after.item():.4f}. Training repeats that on fresh batches.",
)

# %% [markdown]
# ## The experiment
#
# Two ingredients give four methods. The plainest is ordinary training, known as empirical risk
# minimisation or ERM. Each gets the same backbone, steps and validation split.
# “Conservative” is the fixed, mild policy that the paper gives its baseline: small crops and colour
# jitter, with flips and hue shifts only where they are harmless.
#
# | | Cross-entropy alone | With the contrastive loss |
# |---|---|---|
# | **Conservative augmentation** | `erm` | `erm+cl` |
# | **The tuned policy** | `erm+aug` | `dascl` |
#
# > **The claim (DASCL, Table IV).** On PACS each ingredient improves on ERM, augmentation by more,
# > and the two together do best.

# %% tags=["show"]
study.use_loss(total_loss, "erm+cl", "dascl", "dascl++")
results = study.compare()

# %% alt="Each method's training loss and source validation score, step by step"
say(
    "You have changed the loss, so these are new runs. The library's own stay in the store."
    if study.edited()
    else "The loss above is the library's to the letter, so other pages share these runs."
)
plots.training_curves(
    {m: study.run(m, target).history for m in study.methods}, sources.resolve(study.settings).metric
)
say(
    f"These curves are for the target {target}. Over all runs, source validation lies between",
    f"{results['val_score'].min():.1f} and {results['val_score'].max():.1f}.",
    "Losses with a contrastive term do not compare with the others, because of its floor.",
)

# %% [markdown]
# Now the only scores that test the claim: accuracy on the domain that each model never saw.

# %% alt="Each method's accuracy on each unseen domain"
scores = notebook.by_target(results)
plots.bars(scores, "Accuracy on the unseen domain (%)")
plt.show()
table(scores.rename_axis("Method").reset_index())

# %% [markdown]
# ## Findings
#
# Each effect below compares two methods on the very same target images. Its interval covers the
# choice of those images, and the seeds if there are several.

# %% tags=["answer"]
effects = {
    "DASCL as a whole, against ordinary training (ERM),": ("dascl", "erm"),
    "Tuned augmentation alone": ("erm+aug", "erm"),
    "The contrastive loss alone": ("erm+cl", "erm"),
    "The contrastive loss, added to tuned augmentation,": ("dascl", "erm+aug"),
}
for name, pair in effects.items():
    if set(pair) <= set(study.methods):
        lead = (scores.loc[pair[0]] - scores.loc[pair[1]]).iloc[:-1]
        say(
            f"{name} {in_words(gain(study, *pair))}.",
            f"It is ahead on {(lead > 0).sum()} of {len(lead)} targets.",
            notebook.changes(study) * (pair == ("dascl", "erm")),
        )
best = scores.iloc[:, -1]
say(f"The best average here is that of {best.idxmax()}, at {best.max():.1f}%.")
if not {"dascl", "erm"} <= set(study.methods) and notebook.changes(study):
    say(notebook.changes(study))

# %% [markdown]
# ## Limits
#
# - With one seed, these intervals cover the luck of the test images, and not the luck of training.
#   Another seed can move a score by more than their width. [The ablations page](07_ablations.ipynb)
#   counts both, on PACS, the paper's own benchmark.
# - A policy helps when it imitates the way the target differs. That is a fact about the data, so a
#   result on one data set, for or against, does not carry to another. [The shortcut
#   page](13_shortcut.ipynb) has a shift on which the choice of policy decides everything.
# - Harder augmentation needs longer training to pay off, and a short profile gives it no extra
#   steps.
#
# ## Two things to try
#
# ### 1. Average, as the libraries do
#
# Most libraries average over an anchor's positives, where Eq. 5 sums. Write that version. Guess
# first: by what factor would $\lambda$ have to grow to make up for it?


# %% tags=["exercise"]
def averaged(pair_losses, positives):
    # Both are N × N, with a row for each anchor. Average within a row, and then over the rows.
    return ...


# %% tags=["check"]
pairs = torch.tensor([[0.0, 2, 4, 9], [1, 0, 3, 9], [6, 8, 0, 9], [9, 9, 9, 0]])
same = torch.tensor([[0, 1, 1, 0], [1, 0, 1, 0], [1, 1, 0, 0], [0, 0, 0, 0]]).bool()
if notebook.check(averaged(pairs, same), 3.0, "An anchor with no positive adds 0, and counts."):
    shares = np.bincount(sources.train.labels) / len(sources.train)
    factor = (batch_size - 1) * np.square(shares).sum()
    say(f"On this page an anchor has {factor:.1f} positives on average, so that is the factor.")

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def averaged(pair_losses, positives):
#     sums = torch.where(positives, pair_losses, 0).sum(dim=1)
#     return (sums / positives.sum(dim=1).clamp(min=1)).mean()
# ```
#
# The average does not grow with the number of positives. So a weight that is copied from the paper
# into a library's loss does far less than the paper meant it to.
#
# </details>

# %% [markdown]
# ### 2. Train with an idea of your own
#
# Early features are noise, so perhaps they should not be pulled together yet. Let $\lambda$ grow
# from nothing with `batch.progress`, which runs from 0 to 1. If it is right, the check trains it.


# %% tags=["exercise"]
def warmed_up(network, batch, settings):
    # Call total_loss with other settings: settings.model_copy(update={...}).
    return ...


# %% tags=["check"]
halved = used.model_copy(update={"contrastive_weight": weight / 2})
if notebook.check(
    warmed_up(network, batch, used),
    lambda loss: torch.isclose(loss, total_loss(network, batch, halved), rtol=1e-3),
    "This batch is halfway through training, so it should get half of λ.",
):
    mine = Study(data, backbone, profile, "dascl", target, seeds, chosen)
    mine.use_loss(warmed_up, "dascl")
    ours, theirs = (each.run("dascl", target).record["scores"] for each in (mine, study))
    say(
        f"Source validation is {ours['val_score']:.1f} with the warm-up, and",
        f"{theirs['val_score']:.1f} without. Decide by that. The target is for reporting only.",
    )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def warmed_up(network, batch, settings):
#     weight = batch.progress * settings.contrastive_weight
#     return total_loss(network, batch, settings.model_copy(update={"contrastive_weight": weight}))
# ```
#
# That is all it takes to try a new loss. To learn whether it is better takes several seeds, and
# [the page on error bars](07_ablations.ipynb) says how many.
#
# </details>

# %% [markdown]
# Next: [a method with no classifier in its loss at all](04_ddmn.ipynb).
