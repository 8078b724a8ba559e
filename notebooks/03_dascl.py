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
# # DASCL: augment, then pull together
#
# **What do augmentation and the contrastive loss each add?**
#
# *Running time on two cores: about a minute on digits, and seconds once its runs are stored.*
#
# Augmentation spreads the sources out, so that the target is more likely to lie among them. But a
# network is free to give each new style its own corner of feature space, and learn nothing general.
# DASCL (Le, Akmeliawati and Carneiro) adds a second force, a **contrastive loss**, which pulls
# images of one class together whatever their style.
#
# We write that loss, take one training step by hand, and then switch the two ingredients on and
# off.

# %% tags=["parameters"]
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

from dgutils import Study, augment, losses, notebook, plots
from dgutils.methods import dascl
from dgutils.notebook import gain, in_words, say, table

notebook.setup()
study = Study(data, backbone, profile, methods, targets, seeds, settings)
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

# %%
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
# $\tau = 0.07$ sharpens it, so that the nearest rivals matter most. Add it up over each anchor's
# positives, and average over anchors:
#
# $$L_{\text{con}} = \frac{1}{N} \sum_{i} \sum_{j \ne i} \mathbb{1}[y_i = y_j]\, L_{ij} \tag{5}$$


# %% tags=["show"]
def contrastive(features, labels, temperature=0.07):
    unit = F.normalize(features, dim=1)
    itself = torch.eye(len(labels), dtype=torch.bool, device=labels.device)
    logits = (unit @ unit.T / temperature).masked_fill(itself, -torch.inf)
    pair_losses = -logits.log_softmax(dim=1)  # Eq. 4
    positives = (labels[:, None] == labels) & ~itself
    return pair_losses[positives].sum() / len(labels)  # Eq. 5


features, labels = torch.randn(12, 5, generator=generator), torch.arange(12) % 3
torch.testing.assert_close(contrastive(features, labels), losses.contrastive_loss(features, labels))

# %% [markdown]
# To see what it wants, take the network away. Here are free points on a circle, in three classes
# (colours) and two domains (shapes). They start out sorted by *domain*, which is what we fear a
# backbone does. We move them downhill on Eq. 5 alone.

# %%
labels, domain = torch.arange(36) % 3, torch.arange(36) // 18
angles = (2.4 * domain + 0.5 * torch.randn(36, generator=generator)).requires_grad_()
descent = torch.optim.Adam([angles], lr=0.05)
_, axes = plt.subplots(1, 4, figsize=(7.5, 2.3))
panels = dict(zip((0, 10, 30, 200), axes, strict=True))
for step in range(201):
    points = torch.stack([angles.cos(), angles.sin()], dim=1)
    loss = contrastive(points, labels, temperature=0.5)
    if ax := panels.get(step):
        ax.add_patch(plt.Circle((0, 0), 1, fill=False, color="#dddddd"))
        for which, (marker, radius) in enumerate([("o", 1.1), ("^", 0.9)]):
            colours = np.array(plots.PALETTE)[labels[domain == which]]
            ax.scatter(*radius * points[domain == which].detach().T, c=colours, marker=marker, s=22)
        ax.set(title=f"step {step}: loss {loss.item():.1f}", aspect="equal")
        ax.axis("off")
    descent.zero_grad()
    loss.backward()
    descent.step()
plt.show()

# %% [markdown]
# The domains merge, although the loss never heard of them. (We used a gentler temperature, 0.5, and
# drew the two shapes on slightly different rings.)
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
    at_start = contrastive(torch.ones(size, 2), drawn).item()  # before features differ
    scaled = dascl.contrastive_weight(size, pool)
    rows.append([name, size, 0.02 * at_start, f"{scaled:.3f}", scaled * at_start])
table(pd.DataFrame(rows, columns=["Case", "Batch", "λL at λ = 0.02", "Our λ", "λL at our λ"]), 2)

# %% [markdown]
# ## One training step, by hand
#
# That is all of DASCL. The paper's Eq. 8 updates the backbone on the total loss and the classifier
# on the cross-entropy alone. Since $L_{\text{con}}$ does not pass through the classifier, one
# backward pass does both.

# %% tags=["show"]
network = study.untrained("dascl").eval()  # no dropout, so that the check below is exact
optimizer = torch.optim.SGD(network.parameters(), lr=1e-3)
weight = dascl.contrastive_weight(batch_size, sources.train.labels)

some = sources.train.take(
    torch.randperm(len(sources.train), generator=generator)[:batch_size].numpy()
)
images = augment.apply(some.batch(device=study.device), policy, generator)
labels = torch.as_tensor(some.labels, device=study.device)

features = network.features(images)
classification = F.cross_entropy(network.classify(features), labels)  # Eq. 6
loss = classification + weight * contrastive(features, labels)  # Eq. 7

same = {"contrastive_weight": weight, "temperature": 0.07}
batch = Batch(images, labels, torch.as_tensor(some.domains), torch.arange(batch_size), progress=0)
expected = dascl.total_loss(network, batch, study.settings.model_copy(update=same))

loss.backward()  # Eq. 8
optimizer.step()

# %%
say(
    f"The loss of this first batch is {loss.item():.3f}, of which {classification.item():.3f} is",
    f"cross-entropy. The library computes {expected.item():.3f},",
    "which agrees."
    if torch.isclose(loss, expected, rtol=1e-4)
    else "so your version differs from it.",
)

# %% [markdown]
# ## The experiment
#
# Two ingredients give four methods. Each gets the same backbone, steps and validation split.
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
results = study.compare()

# %%
plots.training_curves(
    {m: study.run(m, target).history for m in study.methods}, sources.resolve(study.settings).metric
)
say(
    f"These curves are for the target {target}. Over all runs, source validation lies between",
    f"{results['val_score'].min():.1f} and {results['val_score'].max():.1f}.",
    "The contrastive methods' losses stay high because of the floor described above.",
)

# %% [markdown]
# Now the only scores that test the claim: accuracy on the domain that each model never saw.

# %%
scores = notebook.by_target(results)
plots.bars(scores, "Accuracy on the unseen domain (%)")
plt.show()
table(scores)

# %% [markdown]
# ## Findings
#
# Each effect below compares two methods on the very same target images. Its interval comes from
# resampling those images.

# %%
effects = {
    "Tuned augmentation alone": ("erm+aug", "erm"),
    "The contrastive loss alone": ("erm+cl", "erm"),
    "The contrastive loss, added to tuned augmentation,": ("dascl", "erm+aug"),
    "DASCL as a whole, against ERM,": ("dascl", "erm"),
}
for name, pair in effects.items():
    if set(pair) <= set(study.methods):
        lead = (scores.loc[pair[0]] - scores.loc[pair[1]]).iloc[:-1]
        say(
            f"{name} {in_words(gain(study, *pair))}.",
            f"It is ahead on {(lead > 0).sum()} of {len(lead)} targets.",
        )
best = scores.iloc[:, -1]
say(f"The best average here is that of {best.idxmax()}, at {best.max():.1f}%.")

# %% [markdown]
# ## Limits
#
# - These intervals cover the luck of the test images, and not the luck of training. Another seed
#   can move a score by more than their width. [The ablations page](07_ablations.ipynb) counts both,
#   on PACS, the paper's own benchmark.
# - A policy helps when it imitates the way the target differs. That is a fact about the data, so a
#   result on one data set, for or against, does not carry to another.
# - Harder augmentation needs longer training to pay off, and a short profile gives it no extra
#   steps.
#
# ## Two things to try
#
# 1. Change the last line of `contrastive` to average over positives, as most libraries do. The
#    check under it will fail. By what factor would $\lambda$ have to grow to make up for it?
# 2. Add `"dascl++"` to `methods`. It is this project's own recipe, which adds changes of style that
#    DASCL's list lacks. Then try `study.compare(["dascl"], policy="strong")`: does unrealistic
#    augmentation hurt?
#
# Next: [a method with no classifier in its loss at all](04_ddmn.ipynb).
