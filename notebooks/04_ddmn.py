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
# # DDMN: features from pairs alone
#
# **Can pairwise similarity alone give features that ignore the domain?**
#
# *Running time on two cores: about half a minute on digits, after the previous page.*
#
# [DASCL](03_dascl.ipynb) used similarity as a side dish to cross-entropy. GNNDM makes it the whole
# meal. It comes from Pandey, Raman, Varambally and Prathosh, *Discrepancy Minimization in Domain
# Generalization with Generative Nearest Neighbors* (2020). Its first stage, the *domain discrepancy
# minimisation network* or **DDMN**, is asked one question about each pair of images: are these the
# same class?
#
# If every image of a class lands on one point, nothing is left by which to tell domains apart. That
# is the paper's Proposition 2, which [holds](01_bounds.ipynb) when the domains have equal class
# shares. The paper then gives three formulas for getting there, and they are not the same. We try
# all three. **The last of them, as written on this page, is the one that trains.**
#
# *In Jupyter, after changing a parameter or any code above the exercises, choose Run ▸ Run All
# Cells. Finished runs are loaded, not trained again.*

# %% tags=["parameters"]
pairwise_temperature = "auto"  # τ in Algorithm 1: 0.3, or 0.1 on a frozen backbone
data = "digits"  # a known name, a folder or a manifest
backbone = "auto"
profile = "laptop"  # or "smoke", or "paper"
methods = ["erm", "erm+control", "ddmn"]
targets = "all"
seeds = [0]
settings = {}  # any other setting, such as {"steps": 500}

# %%
from functools import partial

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from dgutils.losses import cosine_matrix
from dgutils.results import PUBLISHED

from dgutils import Study, losses, notebook, plots
from dgutils.notebook import gain, in_words, say, table

notebook.setup()
chosen = notebook.with_constants(settings, pairwise_temperature=pairwise_temperature)
study = Study(data, backbone, profile, methods, targets, seeds, chosen)
untrained = study.untrained("ddmn")
tau = untrained.settings.pairwise_temperature
target, classes = study.targets[0], study.data.class_names
sources = study.sources(target)
generator = torch.Generator().manual_seed(0)
notebook.introduce(study)

# %% [markdown]
# ## Three losses
#
# Features $f_i$ have unit length, and $s_{ij} = f_i \cdot f_j$ is their cosine. Let $\sigma_{ij}$
# be $+1$ when images $i$ and $j$ share a class, and $-1$ otherwise. The paper's goal is to shrink
# distances within a class and stretch the others:
#
# $$\sum_{i,j} \sigma_{ij}\, \lVert f_i - f_j \rVert^2 \tag{28}$$
#
# It then rewrites this with cosines, as the loss to minimise:
#
# $$\frac{1}{N^2} \sum_{i,j} \sigma_{ij}\, s_{ij} \tag{29}$$
#
# And its Algorithm 1 trains on something else again. It reads $\operatorname{sigmoid}(s_{ij}/\tau)$
# as the chance that a pair matches, and takes the binary cross-entropy over all $N^2$ pairs:
#
# $$\frac{1}{N^2} \sum_{i,j} \log\left(1 + e^{-\sigma_{ij} s_{ij} / \tau}\right)$$


# %% tags=["show"]
def signs(labels):
    return torch.where(labels[:, None] == labels, 1.0, -1.0)


def equation_28(features, labels):
    unit = F.normalize(features, dim=1)
    return (signs(labels) * (unit[:, None] - unit).square().sum(dim=2)).mean()  # divided by N²


def equation_29(features, labels):
    return (signs(labels) * cosine_matrix(features)).mean()


def pairwise_loss(features, labels, temperature):  # Algorithm 1
    logits = cosine_matrix(features) / temperature
    same = (labels[:, None] == labels).to(logits.dtype)
    return F.binary_cross_entropy_with_logits(logits, same)


# %% [markdown]
# With no network in the way, we let each loss arrange 48 free points in six classes, from the same
# start. Each panel is a **similarity matrix**: a row and a column for each point, sorted by class.
# We hope for red blocks on the diagonal, and no red elsewhere.


# %% alt="The similarity matrix that each of the three losses arrives at"
algorithm_1 = partial(pairwise_loss, temperature=tau)
start, labels = torch.randn(48, 8, generator=generator), torch.arange(48) // 8


def arranged(loss, start=start, labels=labels):
    points = start.clone().requires_grad_()
    descent = torch.optim.Adam([points], lr=0.1)
    for _ in range(300):
        descent.zero_grad()
        loss(points, labels).backward()
        descent.step()
    return points.detach()


def draw_matrices(matrices, height):
    figure, axes = plt.subplots(1, len(matrices), figsize=(7.5, height))
    for ax, (title, cosines) in zip(axes, matrices.items(), strict=True):
        drawn = ax.imshow(cosines, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
        ax.set(title=title, xticks=[], yticks=[], frame_on=False)
    figure.colorbar(drawn, ax=axes, label="cosine", shrink=0.8, ticks=[-1, 0, 1])
    return axes


candidates = {"Eq. 28": equation_28, "Eq. 29, as printed": equation_29, "Algorithm 1": algorithm_1}
matrices = {name: cosine_matrix(arranged(loss)) for name, loss in candidates.items()}
draw_matrices(matrices, 2.5)
plt.show()
same = labels[:, None] == labels
table(
    pd.DataFrame(
        {
            "Loss": name,
            "Mean cosine within a class": cosines[same].mean().item(),
            "Largest cosine between classes": cosines[~same].max().item(),
        }
        for name, cosines in matrices.items()
    ),
    decimals=2,
)

# %% [markdown]
# **Eq. 29 has the wrong sign.** For unit vectors $\lVert f_i - f_j \rVert^2 = 2 - 2 s_{ij}$, so Eq.
# 28 is a constant *minus* $2N^2$ times Eq. 29. Minimising the one maximises the other.
#
# **Eq. 28 gathers each class, but need not separate them.** Once the classes are points, it only
# asks that they balance about the origin. Piling half of them on each pole does that as well as
# spacing them evenly, which would be a *regular simplex*. Algorithm 1 can tell the difference:

# %%
layouts = {
    "A regular simplex": (torch.eye(6) - 1 / 6)[labels],
    "Three classes on each pole": torch.where(labels[:, None] < 3, 1.0, -1.0),
}
table(
    pd.DataFrame(
        {"Layout": name}
        | {title: candidates[title](points, labels).item() for title in ("Eq. 28", "Algorithm 1")}
        for name, points in layouts.items()
    ),
    decimals=3,
)

# %% [markdown]
# So we train with Algorithm 1.
#
# ## The loss has a floor
#
# $K$ classes cannot all point away from each other. In the simplex, the cosine between two classes
# is $-1/(K-1)$, and with even classes the loss can go no lower than
#
# $$\frac{1}{K} \log\left(1 + e^{-1/\tau}\right) +
# \frac{K-1}{K} \log\left(1 + e^{-1/((K-1)\tau)}\right).$$
#
# Reaching even that takes *negative* cosines. A backbone ends in a ReLU, whose outputs are never
# negative, and so neither are their cosines. We add a small projection with signed outputs, as the
# authors' later code does.
#
# **Step through the temperatures.** On the left is what one pair pays, and on the right is where
# the free points end. A cold loss is content once a cosine has the right sign, and leaves the
# classes loose. A warm one never stops pushing.


# %%
def draw(temperature):
    _, (left, right) = plt.subplots(1, 2, figsize=(7.5, 3), width_ratios=(3, 2))
    cosines = torch.linspace(-1, 1, 101)
    left.plot(cosines, F.softplus(-cosines / temperature), label="same class")
    left.plot(cosines, F.softplus(cosines / temperature), label="different classes")
    left.set(xlabel="Cosine of a pair", ylabel="Its loss", ylim=(0, 4))
    left.legend(loc="lower center", bbox_to_anchor=(0.5, 1), ncols=2)
    points = arranged(partial(pairwise_loss, temperature=temperature))
    drawn = right.imshow(cosine_matrix(points), cmap="RdBu_r", vmin=-1, vmax=1)
    right.set(title="The free points", xticks=[], yticks=[], frame_on=False)
    plt.colorbar(drawn, label="cosine", shrink=0.8, ticks=[-1, 0, 1])


temperatures = sorted({0.01, 0.03, 0.1, 3.0, tau})
notebook.control("Temperature τ", temperatures, draw, temperatures.index(tau))

count = len(np.unique(sources.train.labels))
floor = losses.pairwise_floor(count, tau)
at_right_angles = losses.pairwise_loss(torch.eye(count), torch.arange(count), tau).item()
say(
    f"For {count} classes and τ = {tau:g}, the floor is {floor:.3f}. The best that features with",
    "no negative entries can do is to put the classes at right angles, for a loss of",
    f"{at_right_angles:.3f}.",
)

# %% [markdown]
# ## A slow start, and its cure
#
# Those non-negative features cause a second problem. They all point much the same way, so a random
# projection begins with every pair looking alike, and the backbone's first steps are spent on
# undoing that. A long run can afford it, but a short one ends underfitted. **Centring**,
# which removes the mean feature, parts the pairs before any training.

# %% tags=["show"]
some = sources.train.sample(200)
plain = untrained.over(some, untrained.backbone, None, "features").cpu()
cosines = [cosine_matrix(each).mean() for each in (plain, plain - plain.mean(dim=0))]

# %% [markdown]
# So with a pretrained backbone, the library stores the features of a few thousand augmented images,
# centres them, and fits the projection to them before the first real step. That takes seconds. A
# backbone with random weights has no features worth fitting to, and skips the stage. (This start
# always uses Algorithm 1 as printed, whatever you do to it above.)

# %%
steps = untrained.settings.projection_steps
say(
    f"Two of this backbone's starting features have a mean cosine of {cosines[0]:.2f}, and of",
    f"{cosines[1]:z.2f} once centred.",
    f"The projection is fitted for {steps:,} steps." if steps else "Here the stage is skipped.",
)

# %% [markdown]
# ## Pairs are noisy teachers
#
# Cross-entropy pulls an image towards its label, whatever else is in the batch. Algorithm 1 pulls
# it towards the other images of the batch, and so **its gradient depends on its company**. To see
# by how much, we generate half-trained features: each is its class's direction, plus as much noise.
# We then compare each point's gradient in a small batch with its gradient among all 1,024 points.

# %% tags=["show"]
truth = torch.randint(7, (1024,), generator=generator)
half_trained = torch.eye(64)[truth] + torch.randn(1024, 64, generator=generator) / 8
half_trained = (half_trained - half_trained.mean(dim=0)).requires_grad_()


def gradients(batch_size):
    batches = zip(half_trained.split(batch_size), truth.split(batch_size), strict=True)
    total = sum(losses.pairwise_loss(points, own, 0.3) for points, own in batches)
    return torch.autograd.grad(total, half_trained)[0]


sizes = [16, 32, 64, 128, 256]
agreements = [F.cosine_similarity(gradients(n), gradients(1024)).mean().item() for n in sizes]

# %% alt="How well a point's gradient in a batch agrees with that in the whole set, by batch size"
_, ax = plt.subplots(figsize=(7.5, 3))
ax.axhline(1, color=plots.GREY, ls="--", label="cross-entropy, which ignores the other points")
ax.semilogx(sizes, agreements, "o-", color=plots.method_colour("ddmn"), label="pairs")
ax.set(xlabel="Batch size (generated features)", ylabel="Cosine of the gradients", ylim=(0, 1.05))
ax.set_xticks(sizes, sizes)
ax.minorticks_off()
ax.legend(loc="lower right")
plt.show()

# %% [markdown]
# The smaller the batch, the more of each step is noise, which a short run has no time to cancel.
# The paper prints no training settings, so we chose three that help a short run:
#
# - **Batches of at least 64**, and fewer steps, so that a run sees as many images as ERM's.
# - **Weight averaging.** The learning rate stays level, and the network that we keep is the mean of
#   the weights over the last 60% of the steps.
# - **A warmer loss**, with τ = 0.3 where the authors' code has 0.1. As we saw above, it keeps
#   tightening the classes after a cold one would have stopped.
#
# These stored pilots show what that is worth on real images. Each trains a ResNet-18 on two domains
# of PACS, at a reduced 112 px and with one seed, and is scored on 560 images of each of the other
# two. They are the runs by which we chose, so they flatter the last row. At full size, [the PACS
# report](pacs_report.ipynb) finds that the recipe brings the pairs close to ERM, and not past it.

# %%
pilots = pd.read_csv(PUBLISHED / "pilots.csv").query("data == 'pacs'")
pilots = pilots.pivot_table("accuracy", "pilot", "held_out").rename_axis(columns=None)
pilots["Average"] = pilots.mean(axis=1)
ours = "DDMN: temperature 0.3, batch 64, level rate"
story = ["ERM", "DDMN: temperature 0.1, batch 32", ours, f"{ours}, weights averaged"]
table(pilots.loc[story].rename_axis("Pilot").reset_index())

# %% [markdown]
# ## Training
#
# There is no classifier in this loss. That also leaves nothing to validate with, so the library
# picks its checkpoint by giving each validation image the class with the nearest mean. Afterwards
# it trains a classifier with two hidden layers on the finished features. Those lie in tight heaps,
# which say nothing of where the boundary between two heaps should run. So we add noise to them,
# which puts it about halfway.


# %% tags=["show"]
def similarity_loss(network, batch, settings):
    features = network.features(batch.images)  # backbone, projection, unit length
    return pairwise_loss(features, batch.labels, settings.pairwise_temperature)


study.use_loss(similarity_loss, "ddmn")
run = study.run("ddmn", target)

# %% alt="The training loss, against the floor"
say(
    "You have changed the loss, so this is a new run, and the two levels are not your loss's."
    if study.edited()
    else "The loss above is the library's to the letter, so other pages share this run."
)
history = pd.Series(run.history.losses)
_, ax = plt.subplots()
colour = plots.method_colour("ddmn")
ax.plot(history.index + 1, history, color=colour, lw=1, label="Algorithm 1, on each batch")
ax.axhline(at_right_angles, color=plots.GREY, ls=":", label="classes at right angles")
ax.axhline(floor, color="black", ls="--", lw=1, label="the floor")
ax.set(xlabel="Step", ylabel="Training loss", ylim=(min(0, history.min()), None))
ax.legend()
plt.show()
last = history.tail(max(1, len(history) // 10)).mean()
say(
    f"The loss goes from {history[0]:.2f} to {last:.3f}, against a floor of {floor:.3f}.",
    "A batch's classes are never quite even, so its own floor differs a little.",
)

# %% [markdown]
# ## Did the domains merge?
#
# The same kind of matrix, now for real images that the network was not trained on. They are sorted
# by class, and inside a class by domain. The coloured strip gives each image's domain, and the
# unseen target is among them.

# %% alt="Cosines between images, before and after training"
domains, shown = study.data.domain_names, min(len(classes), 10)
parts = [
    sources.validation.take(sources.validation.domains == at)
    for at in np.unique(sources.validation.domains)
]
parts = [
    part.take(part.labels < shown).sample(4 * shown) for part in (*parts, study.images(target))
]
parts = [part for part in parts if len(part)]
label, domain = (
    np.concatenate([getattr(part, key) for part in parts]) for key in ("labels", "domains")
)
order = np.lexsort((domain, label))
label, domain = label[order], domain[order]


def similarities(network, centred=False):
    features = torch.cat([network.embed(part) for part in parts]).cpu()[order]
    features = F.normalize(features - centred * features.mean(dim=0), dim=1, eps=1e-20)
    return (features @ features.T).numpy()


# An untrained network gives every image nearly the same feature, so we look at what differs.
before = similarities(untrained, centred=True)
after = similarities(run.network())
axes = draw_matrices({"Before training (mean removed)": before, "After": after}, 3.9)
palette = plots.colours(domains)
for ax in axes:
    for at in np.unique(domain):
        name = plots.plain(domains[at]) + " (target)" * (domains[at] == target)
        ax.bar(
            np.flatnonzero(domain == at), 5, 1, len(label), color=palette[domains[at]], label=name
        )
    present = np.unique(label)
    ax.set_yticks(
        [np.flatnonzero(label == c).mean() for c in present],
        [plots.plain(classes[c]) for c in present],
    )
    ax.set(ylim=(len(label) + 5, -0.5))
plt.gcf().legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=4)
plt.show()

same_class, same_domain = label[:, None] == label, domain[:, None] == domain
unseen = domain == domains.index(target)
with_target = unseen[:, None] | unseen
kinds = {
    "Same class, same source": same_class
    & same_domain
    & ~with_target
    & ~np.eye(len(label), dtype=bool),
    "Same class, two sources": same_class & ~same_domain & ~with_target,
    "Same class, a source and the target": same_class & ~same_domain & with_target,
    "Different classes": ~same_class,
}
means = pd.DataFrame(
    {"Before": before[pairs].mean(), "After": after[pairs].mean(), "Mean cosine of": kind}
    for kind, pairs in kinds.items()
    if pairs.any()
).set_index("Mean cosine of")
table(means.reset_index(), decimals=2)

# %% [markdown]
# If the first two rows agree after training, the sources have merged. The third row is the one that
# matters, and nothing in the loss looks after it.
#
# ## Is it a better classifier?
#
# Our recipe for `ddmn` differs from ERM's in more than the loss. With a pretrained backbone it also
# has the augmentation of the paper's first author, which rotates images, makes half of them grey
# and turns a tenth into line drawings. Any of that could help by itself. So the fair baseline is
# **`erm+control`**, which has the whole recipe and plain cross-entropy. Only the difference from
# that row is the work of the pairs.

# %% alt="Each method's accuracy on each unseen domain"
rivals = [method for method in study.methods if method != "ddmn"]
scores = notebook.by_target(study.compare([*rivals, "ddmn"]))
plots.bars(scores, "Accuracy on the unseen domain (%)")
plt.show()
table(scores.rename_axis("Method").reset_index())

# %% [markdown]
# ## Findings

# %% tags=["answer"]
cosine = means["After"]
say(
    f"With features learnt from pairs alone, ddmn averages {scores.loc['ddmn'].iloc[-1]:.1f}% on",
    f"unseen domains, where guessing gets {100 / len(classes):.0f}%.",
    *(f"Against {rival} it {in_words(gain(study, 'ddmn', rival))}." for rival in rivals),
    notebook.changes(study),
)
say(
    "After training, the mean cosine is",
    notebook.listing(f"{value:.2f} ({kind.lower()})" for kind, value in cosine.items()) + ".",
)

# %% [markdown]
# ## Limits
#
# - The matrices show one target and a few images of each class. [The distances
#   page](06_distances.ipynb) measures what remains of the domains more carefully.
# - The paper's authors train for 200 to 350 epochs in their code. A short profile suits
#   cross-entropy better than it suits this loss.
# - With one seed, the intervals cover only the test images.
#
# ## Two things to try
#
# ### 1. When no simplex fits
#
# A simplex of $K$ classes needs $K - 1$ dimensions. Make 48 free points in 12 classes of four, with
# only 8 dimensions. Guess first: will some classes merge, or will all crowd a little closer?

# %% tags=["exercise"]
crowded_points = ...  # random, with a row for each point
crowded_labels = ...

# %% tags=["check"]
if notebook.check(
    crowded_points,
    lambda points: points.shape == (48, 8) and crowded_labels.bincount().tolist() == [4] * 12,
    "They should be tensors: 48 × 8 numbers, and each label from 0 to 11 four times.",
):
    ended = arranged(algorithm_1, crowded_points, crowded_labels)
    between = cosine_matrix(ended)[signs(crowded_labels) < 0]
    say(
        f"Cosines between classes run from {between.min():z.2f} to {between.max():z.2f}, where a",
        f"simplex has {-1 / 11:.2f}. The loss is {algorithm_1(ended, crowded_labels):.3f}, against",
        f"a floor of {losses.pairwise_floor(12, tau):.3f}.",
    )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# crowded_points = torch.randn(48, 8)
# crowded_labels = torch.arange(48) // 4
# ```
#
# With too few dimensions the floor is out of reach, however long we train. A projection should be
# at least as wide as there are classes.
#
# </details>

# %% [markdown]
# ### 2. A classifier with nothing to train
#
# If each class really is one heap, the nearest heap should do as a classifier. Write it. The check
# then tries it on the target, beside the trained one.


# %% tags=["exercise"]
def nearest_mean(known, labels, unseen):
    # Give each class the mean of its rows of `known`, scaled to unit length.
    # For each row of `unseen`, return the class whose mean has the largest cosine with it.
    return ...


# %% tags=["check"]
toy = torch.tensor([[0.96, -0.28], [0.8, 0.6], [0.8, -0.6], [0, 1]]), torch.tensor([0, 1, 1, 2])
if notebook.check(
    nearest_mean(*toy, torch.tensor([[1.0, 0], [0.6, -0.8], [0, 1]])),
    [1, 0, 2],
    "A spread-out class has a short mean, so scale the means before comparing.",
):
    known, new = (torch.as_tensor(run.arrays[f"{part}_features"]) for part in ("train", "target"))
    guesses = nearest_mean(known, torch.as_tensor(sources.train.labels), new).numpy()
    say(
        f"On {target}, the nearest mean gets {np.mean(guesses == run.arrays['target_labels']):.1%}",
        f"and the trained classifier {run.record['scores']['accuracy']:.1f}%.",
    )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def nearest_mean(known, labels, unseen):
#     means = F.normalize(F.one_hot(labels).float().T @ known, dim=1)
#     return (unseen @ means.T).argmax(dim=1)
# ```
#
# The library chooses its checkpoint in just this way, before any classifier exists.
#
# </details>

# %% [markdown]
# Next: the target need not land where the sources do. [Can we move it there?](05_vae_nns.ipynb)
