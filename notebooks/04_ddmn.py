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
# # DDMN: features from pairs alone
#
# **Can pairwise similarity alone give features that ignore the domain?**
#
# *Running time on two cores: about half a minute on digits, after the previous page.*
#
# [DASCL](03_dascl.ipynb) used similarity as a side dish to cross-entropy. Our second paper, GNNDM
# (Pandey, Raman, Varambally and Prathosh), makes it the whole meal. Its first stage, the *domain
# discrepancy minimisation network* or **DDMN**, is asked one question about each pair of images:
# are these the same class?
#
# If every image of a class lands on one point, nothing is left by which to tell domains apart. That
# is the paper's Proposition 2, which [holds](01_bounds.ipynb) when the domains have equal class
# shares. The paper then gives three formulas for getting there, and they are not the same. We try
# all three.

# %% tags=["parameters"]
data = "digits"  # a known name, a folder or a manifest
backbone = "auto"
profile = "laptop"  # or "smoke", or "paper"
methods = ["erm", "erm+aug", "ddmn"]
targets = "all"
seeds = [0]
settings = {}  # any other setting, such as {"steps": 500}

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F

from dgutils import Study, losses, notebook, plots
from dgutils.notebook import gain, in_words, say, table

notebook.setup()
study = Study(data, backbone, profile, methods, targets, seeds, settings)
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
def cosines_and_signs(features, labels):
    unit = F.normalize(features, dim=1)
    return unit @ unit.T, torch.where(labels[:, None] == labels, 1.0, -1.0)


def equation_28(features, labels):
    unit, (_, signs) = F.normalize(features, dim=1), cosines_and_signs(features, labels)
    return (signs * (unit[:, None] - unit).square().sum(dim=2)).mean()  # divided by N²


def equation_29(features, labels):
    cosines, signs = cosines_and_signs(features, labels)
    return (signs * cosines).mean()


def algorithm_1(features, labels, temperature=0.1):
    cosines, signs = cosines_and_signs(features, labels)
    return F.softplus(-signs * cosines / temperature).mean()


start, labels = torch.randn(48, 8, generator=generator), torch.arange(48) // 8
torch.testing.assert_close(algorithm_1(start, labels), losses.pairwise_loss(start, labels))

# %% [markdown]
# With no network in the way, we let each loss arrange 48 free points in six classes, from the same
# start. Each panel is a **similarity matrix**: a row and a column for each point, sorted by class.
# We hope for red blocks on the diagonal, and no red elsewhere.


# %%
def arranged(loss):
    points = start.clone().requires_grad_()
    descent = torch.optim.Adam([points], lr=0.1)
    for _ in range(300):
        descent.zero_grad()
        loss(points, labels).backward()
        descent.step()
    return cosines_and_signs(points.detach(), labels)[0]


def draw_matrices(matrices, height):
    figure, axes = plt.subplots(1, len(matrices), figsize=(7.5, height))
    for ax, (title, cosines) in zip(axes, matrices.items(), strict=True):
        drawn = ax.imshow(cosines, cmap="RdBu_r", vmin=-1, vmax=1, interpolation="nearest")
        ax.set(title=title, xticks=[], yticks=[], frame_on=False)
    figure.colorbar(drawn, ax=axes, label="cosine", shrink=0.8, ticks=[-1, 0, 1])
    return axes


candidates = {"Eq. 28": equation_28, "Eq. 29, as printed": equation_29, "Algorithm 1": algorithm_1}
matrices = {name: arranged(loss) for name, loss in candidates.items()}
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

# %%
count, temperature = len(np.unique(sources.train.labels)), study.settings.pairwise_temperature
floor = losses.pairwise_floor(count, temperature)
at_right_angles = algorithm_1(torch.eye(count), torch.arange(count), temperature).item()
say(
    f"For {count} classes the floor is {floor:.3f}. The best that features with no negative",
    f"entries can do is to put the classes at right angles, for a loss of {at_right_angles:.3f}.",
)

# %% [markdown]
# ## A slow start, and its cure
#
# Those non-negative features cause a second problem. They all point much the same way, so a random
# projection begins with every pair looking alike, and the backbone's first steps are spent on
# undoing that. A run of 200 epochs can afford it, but a short one ends underfitted. **Centring**,
# which removes the mean feature, parts the pairs before any training.

# %% tags=["show"]
some, untrained = sources.train.sample(200), study.untrained("ddmn")
plain = untrained.over(some, untrained.backbone, None, "features").cpu()
cosines = [
    cosines_and_signs(each, torch.as_tensor(some.labels))[0].mean()
    for each in (plain, plain - plain.mean(dim=0))
]

# %% [markdown]
# So with a pretrained backbone, the library stores the features of a few thousand augmented images,
# centres them, and fits the projection to them before the first real step. That takes seconds. A
# backbone with random weights has no features worth fitting to, and skips the stage.

# %%
steps = study.settings.projection_steps
say(
    f"Two of this backbone's starting features have a mean cosine of {cosines[0]:.2f}, and of",
    f"{cosines[1]:z.2f} once centred.",
    f"The projection is fitted for {steps:,} steps." if steps else "Here the stage is skipped.",
)

# %% [markdown]
# ## One step by hand, then the long run
#
# There is no classifier in this step. That also leaves nothing to validate with, so the library
# picks its checkpoint by giving each validation image the class with the nearest mean. Afterwards
# it trains a classifier with two hidden layers on the finished features.

# %% tags=["show"]
network = study.untrained("ddmn").train()
optimizer = torch.optim.SGD(network.parameters(), lr=1e-3)

some = sources.train.sample(32)
features = network.features(some.batch(device=study.device))  # backbone, projection, unit length
loss = algorithm_1(features, torch.as_tensor(some.labels, device=study.device), temperature)
loss.backward()
optimizer.step()

run = study.run("ddmn", target)  # the same, with augmentation, for every step of the profile

# %%
history = pd.Series(run.history.losses)
_, ax = plt.subplots()
colour = plots.method_colour("ddmn")
ax.plot(history.index + 1, history, color=colour, lw=1, label="Algorithm 1, on each batch")
ax.axhline(at_right_angles, color=plots.GREY, ls=":", label="classes at right angles")
ax.axhline(floor, color="black", ls="--", lw=1, label="the floor")
ax.set(xlabel="Step", ylabel="Training loss", ylim=(0, min(history.max(), 1.5 + floor)))
ax.legend()
plt.show()
last = history.tail(max(1, len(history) // 10)).mean()
say(
    f"The loss falls from {history[0]:.2f} to {last:.3f}, against a floor of {floor:.3f}.",
    "A batch's classes are never quite even, so its own floor differs a little.",
)

# %% [markdown]
# ## Did the domains merge?
#
# The same kind of matrix, now for real images that the network was not trained on. They are sorted
# by class, and inside a class by domain. The coloured strip gives each image's domain, and the
# unseen target is among them.

# %%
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
before = similarities(study.untrained("ddmn"), centred=True)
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
# The paper names no augmentation. We give `ddmn` the tuned policy of the [realism
# test](02_realism.ipynb), so its fair rival is `erm+aug`, which has the same policy and plain
# cross-entropy. (The `paper` profile uses the far stronger policy of the authors' later code, on
# data other than digits.)

# %%
rivals = [method for method in study.methods if method != "ddmn"]
scores = notebook.by_target(study.compare([*rivals, "ddmn"]))
plots.bars(scores, "Accuracy on the unseen domain (%)")
plt.show()

# %% [markdown]
# ## Findings

# %%
cosine = means["After"]
say(
    f"Pairs alone are enough to classify with: ddmn averages {scores.loc['ddmn'].iloc[-1]:.1f}% on",
    "unseen domains.",
    *(f"Against {rival} it {in_words(gain(study, 'ddmn', rival))}." for rival in rivals),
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
# - The paper's authors train for 200 epochs in their later code. A short profile may suit
#   cross-entropy better than it suits this loss.
# - The intervals cover the test images, and not the seeds.
#
# ## Two things to try
#
# 1. Give the free points 12 classes in 8 dimensions, where no simplex fits. What does Algorithm 1
#    settle for?
# 2. Set `settings = {"pairwise_temperature": 0.5}`. Predict the new floor from the formula, then
#    see whether accuracy follows the loss.
#
# Next: the target does not land where the sources do. [Can we move it there?](05_vae_nns.ipynb)
