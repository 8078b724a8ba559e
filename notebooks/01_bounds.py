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
#     display_name: Python 3
#     language: python
#     name: python3
# ---

# %% [markdown]
# # What the bounds promise
#
# **What do the bounds promise, when are they tight, and when are they false?**
#
# *Running time: about ten seconds. Nothing is trained, and no data set is read.*
#
# [The previous notebook](00_domains.ipynb) asked what a change of domain costs a classifier.
# A *bound* is a ceiling on that cost: a sum of terms that a method can try to shrink. Both of our
# papers start from one:
#
# - **DASCL**, which pairs data augmentation with a contrastive loss: Le, Akmeliawati and Carneiro,
#   *Combining Data Augmentation and Domain Distance Minimisation to Reduce Domain Generalisation
#   Error* (DICTA 2021).
# - **GNNDM**, which swaps each target feature for its nearest source feature: Pandey, Raman,
#   Varambally and Prathosh, *Discrepancy Minimization in Domain Generalization with Generative
#   Nearest Neighbors* (arXiv 2020).
#
# On real images, several of the terms cannot be measured. So we build small artificial worlds in
# which every term can be computed exactly, and lay each bound over the truth.
#
# A bound is **tight** where it meets the true error, and **false** if it ever falls below it. We
# call it **vacuous** once it reaches 0.5, which a coin toss achieves on two classes. Quoted blocks
# are the papers' claims, reworded in one notation. The worlds, counter-examples and repairs are
# ours, and the proofs are sketched in our own words.
#
# *In Jupyter, after changing a parameter or any code above the exercises, choose Run ▸ Run All
# Cells.*

# %% tags=["parameters"]
label_noise = 0.03  # the chance that a label is flipped
source_correlation = 0.9  # how closely background follows shape in the sources
augment_probability = 0.3  # the chance that an augmentation changes an image
images_per_source = 500  # M in the sampling term
class_count = 7  # for the nearest-neighbour bound beyond two classes

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from scipy.spatial import ConvexHull

from dgutils import bounds, notebook, plots
from dgutils.errors import UserError
from dgutils.notebook import listing, say, table

notebook.setup()

for name, value, kind, low, high in [
    ("label_noise", label_noise, "number", 0, 0.45),
    ("source_correlation", source_correlation, "number", 0.1, 0.95),
    ("augment_probability", augment_probability, "number", 0, 1),
    ("images_per_source", images_per_source, "whole number", 10, 10**9),
    ("class_count", class_count, "whole number", 2, 1000),
]:
    if type(value) not in (int, float if kind == "number" else int) or not low <= value <= high:
        raise UserError(f"{name} must be a {kind} from {low} to {high:,}, not {value!r}.")

# %%
BLUE, ORANGE, GREEN, PINK, SKY, RED, INDIGO = plots.PALETTE[:7]
CLASS_COLOURS = np.array([BLUE, ORANGE])
TERM_COLOURS = {
    "source risk": SKY,
    "divergence": ORANGE,
    "distance to hull": ORANGE,
    "source spread": plots.GREY,
    "best joint risk": PINK,
    "reweighting": GREEN,
    "label gap": INDIGO,
}
ROUNDING = 1e-6
shifts = np.linspace(0, 1, 21)


def total(terms):
    """The value of a bound at each shift, from its terms at each shift."""
    return pd.DataFrame(terms).sum(axis=1).to_numpy()


def draw_bound(ax, title, truth, terms, printed=None, x=shifts, xlabel="shift"):
    """Stack a bound's terms, so that the top of the stack is the bound, under the true risk."""
    terms = pd.DataFrame(terms)
    terms = terms.loc[:, terms.max() > ROUNDING]
    colours = [TERM_COLOURS[name] for name in terms]
    ax.stackplot(x, terms.T, labels=list(terms), colors=colours, alpha=0.5)
    ax.plot(x, truth, color="black", lw=2, label="true target risk")
    if printed is not None:
        ax.plot(x, printed, color=RED, ls="--", lw=2, label="bound as printed")
    ax.axhline(0.5, color=plots.GREY, ls=":", lw=1, label="coin toss")
    top = max(1.05, 1.03 * total(terms).max())
    ax.set(title=title, xlabel=xlabel, ylabel="risk", xlim=(x[0], x[-1]), ylim=(-0.03, top))


def add_legend(figure, columns):
    """Finish a figure with one legend under all its panels."""
    entries = {}
    for ax in figure.axes:
        handles, labels = ax.get_legend_handles_labels()
        entries |= dict(zip(labels, handles, strict=True))
    names = sorted(entries, key=lambda name: name not in TERM_COLOURS)
    figure.legend([entries[n] for n in names], names, loc="outside lower center", ncols=columns)


def show(figure, columns=4):
    add_legend(figure, columns)
    plt.show()


def when(state, condition):
    """Where along the shift a condition holds, in words."""
    if not condition.any():
        return f"is never {state}"
    first = shifts[condition.argmax()]
    return f"is always {state}" if condition.all() else f"becomes {state} at shift {first:.2f}"


def falsity(truth, bound):
    return when("false", np.asarray(truth) > np.asarray(bound) + ROUNDING)


def vacuity(bound):
    return when("vacuous", np.asarray(bound) >= 0.5)


# %% [markdown]
# ## A world small enough to solve
#
# An “image” here is two numbers: its **shape** $x_1$ and its **background** $x_2$. The label is 1
# when $x_1 > 0$, apart from a few labels flipped at random. A **domain** is a distribution of
# labelled images; ours are Gaussians centred on zero. In the two **source** domains, which we train
# on, background follows shape, as grass follows cows. The **target** domain is the one we are
# tested on. As its **shift** goes from 0 to 1, that correlation fades and then reverses.
#
# A classifier $h$ gives each image a label. Its **risk** $R_D(h)$ is the chance that it is wrong on
# an image from domain $D$. The **hypothesis class** $H$ is the set of classifiers that we may
# choose from: here, lines through the origin at steps of 15°. Those lines cut the plane into 24
# wedges, and a Gaussian's mass in a wedge has a closed form. So every risk below is an exact sum
# of 24 numbers.

# %% tags=["show"]
edges = np.radians(np.arange(0, 361, 15))
rays = np.column_stack([np.cos(edges), np.sin(edges)])
wedges = rays[:-1] + rays[1:]  # one point inside each wedge
H = (rays[:-1] @ wedges.T > 0).astype(int)  # a row of 24 labels for each classifier
by_shape, by_background = (wedges.T > 0).astype(int)


def gaussian(correlation, background_scale=1.0):
    covariance = correlation * background_scale
    root = np.linalg.cholesky([[1, covariance], [covariance, background_scale**2]])
    x, y = np.linalg.solve(root, rays.T)  # once the Gaussian is round, mass is just angle
    return bounds.domain(np.diff(np.unwrap(np.arctan2(y, x))), abs(by_shape - label_noise))


sources = [gaussian(source_correlation + offset) for offset in (-0.03, 0.03)]
targets = [gaussian(source_correlation * (1 - 2 * shift)) for shift in shifts]

# %%
pooled = np.mean(sources, axis=0)
classifiers = {"background": by_background, "shape": by_shape}
truths = {name: np.array([bounds.risk(h, t) for t in targets]) for name, h in classifiers.items()}

figure, axes = plt.subplots(1, 3, figsize=(7.5, 3.1), sharey=True)
rng = np.random.default_rng(0)
for ax, shift in zip(axes, (0, 0.5, 1), strict=True):
    rho = source_correlation * (1 - 2 * shift)
    sample = rng.multivariate_normal([0, 0], [[1, rho], [rho, 1]], 300)
    labels = (sample[:, 0] > 0) ^ (rng.random(300) < label_noise)
    for label, marker in enumerate("o^"):
        ax.scatter(*sample[labels == label].T, s=8, marker=marker, label=f"label {label}")
    ax.axvline(0, color="black", lw=1, label="shape classifier")
    ax.axhline(0, color="black", lw=1, ls="--", label="background classifier")
    title = f"Shift {shift}" + (", like the sources" if shift == 0 else "")
    ax.set(title=title, xlabel="shape x₁", xlim=(-3, 3), ylim=(-3, 3))
axes[0].set_ylabel("background x₂")
show(figure)
say(
    "We follow two classifiers. On the sources, the one that reads the shape has risk",
    f"{bounds.risk(by_shape, pooled):.2f}, and the one that reads the background has",
    f"{bounds.risk(by_background, pooled):.2f}. At shift 1 their risks are",
    f"{truths['shape'][-1]:.2f} and {truths['background'][-1]:.2f}.",
)

# %% [markdown]
# ## How far apart are two domains?
#
# A bound needs a distance between domains, and only differences that our classifiers can feel
# should count. Take two classifiers $h$ and $h'$ from $H$, and ask how often they disagree. If the
# answer is much the same in domains $S$ and $T$ for every pair, then the domains are close:
#
# $$d(S, T) = 2 \max_{h, h' \in H} \left| P_S(h \ne h') - P_T(h \ne h') \right|.$$
#
# Here $P_S$ is a probability over the images of $S$. This is the **HΔH divergence**, where Δ stands
# for the region in which two classifiers differ. It runs from 0 to 2, and needs no labels. It comes
# from Ben-David and others, *A Theory of Learning from Different Domains* (2010).

# %%
sets = bounds.disagreements(H)
near, far = (bounds.divergence(sets, pooled, targets[index]) for index in (0, -1))
say(f"The target is {near:.2f} from the pooled sources at shift 0, and {far:.2f} at shift 1.")

# %% [markdown]
# ## DASCL's Eq. 1: three ways to fail on a target
#
# > **The claim (DASCL, Eq. 1).** Give the $K$ sources $S_k$ weights $w_k$ that sum to 1. With
# > unlimited data, every $h$ in $H$ has, on the target $T$,
# >
# > $$R_T(h) \le \sum_k w_k \left( R_{S_k}(h) + \tfrac{1}{2} d(S_k, T) \right) + \theta.$$
#
# So a classifier can fail because it was already wrong at home (**source risk**), because the
# images have moved (**divergence**), or because nothing in $H$ suits both sides. That last term,
# $\theta$, is the **best joint risk**: the least that target risk plus weighted source risk can be
# for one classifier $h^*$ in $H$. It has to be their sum, and not their mean.
#
# **Assumptions.** Two classes, and $h$ belongs to $H$. Nothing is assumed about the shift.
#
# **Proof sketch.** Use $h^*$ as a stepping stone.
#
# 1. Where $h$ is wrong on the target, either $h^*$ is wrong too, or the two disagree.
# 2. They disagree on the target at most $d/2$ more often than on a source, by definition.
# 3. Where they disagree on a source, one of them is wrong there.
#
# Add these up and average over the sources. The two risks of $h^*$ make $\theta$.
#
# In this figure and those that follow, the coloured bands are the terms. The top of the stack is
# the bound, and the black line has to stay at or below it. A term that is always 0 is not drawn.

# %%
eq1 = {
    name: [bounds.mixture_bound(h, H, sources, target) for target in targets]
    for name, h in classifiers.items()
}
figure, axes = plt.subplots(1, 2, figsize=(7.5, 3.5))
for ax, name in zip(axes, classifiers, strict=True):
    draw_bound(ax, f"Eq. 1 for the {name} classifier", truths[name], eq1[name])
show(figure, columns=5)
slack = {name: (total(eq1[name]) - truths[name]).max() for name in classifiers}
say(
    f"For the background classifier, the bound is never more than {slack['background']:.2f} above",
    f"the truth. For the shape classifier it is up to {slack['shape']:.2f} above, and",
    f"{vacuity(total(eq1['shape']))}. That classifier's true risk stays at {label_noise:.2f}.",
)

# %% [markdown]
# The divergence band is the same in both panels. It charges every classifier for the worst that
# could happen to any pair in $H$. A large bound is therefore no evidence that a model is bad.
#
# ## When nothing can help: two labellings of the same images
#
# Now keep the images as they are, and change the labels. The source labels each image by its shape.
# The target labels a share of the same images the other way, until at shift 1 the two disagree on
# every one. The divergence stays at 0, since it never looks at a label.
#
# Where two domains give one image different labels, any answer is wrong in one of them. So **no
# classifier suits both**, however large $H$ is and however it was trained: its two risks add up to
# at least the share of images in dispute. That sum is what $\theta$ measures.

# %%
disputes = [(1 - shift) * pooled + shift * pooled[:, ::-1] for shift in shifts]
relabelled = pd.DataFrame([bounds.mixture_bound(by_shape, H, [pooled], t) for t in disputes])
least, most = relabelled["best joint risk"].iloc[[0, -1]]
say(
    f"From shift 0 to 1, θ goes from {least:.2f} to {most:.2f}, and the divergence never exceeds",
    f"{relabelled['divergence'].max():.2f}. The shape classifier keeps its source risk of",
    f"{label_noise:.2f}, and ends with a target risk of {bounds.risk(by_shape, disputes[-1]):.2f}.",
)

# %% [markdown]
# Nothing that can be measured without the target's labels gives any warning. [The last
# lesson](13_shortcut.ipynb) meets such a limit with trained networks.
#
# ## The sampling term: copies are not new images
#
# With $M$ images from each of the $K$ sources, risks and divergences are only estimates.
#
# > **The claim (DASCL, Eq. 1, last term).** With 95% confidence, the bound holds for the estimates
# > once we add a term of the order of
# >
# > $$\sqrt{\frac{\ln 20 + v \ln (KM / v)}{KM}}.$$
#
# Here $20$ is $1/0.05$, and $v$ is the **VC dimension** of $H$: the most images that it can label
# in every possible way.
#
# **Assumptions.** The $KM$ images are independent, and the weights are equal. Estimating the
# divergences at this rate also takes about $KM$ unlabelled images from the target.
#
# **Proof sketch.** A measured risk is a mean of $KM$ independent mistakes and successes, so it
# strays from the truth by about $1/\sqrt{KM}$. The classifiers in $H$ can label those images in
# only about $(KM/v)^v$ ways, and guarding against all of them at once costs the logarithm of that.

# %%
images = len(sources) * images_per_source
models = {"Lines through the origin": 2, "Linear, on 512 features": 513, "A deep network": 10**7}
rates = [bounds.sampling_term(images, v) for v in models.values()]
table(
    pd.DataFrame(
        {
            "Hypothesis class": list(models),
            "v": [f"{v:,}" for v in models.values()],
            f"Term at KM = {images:,}": [f"{r:.2f}" if r < np.inf else "no bound" for r in rates],
        }
    )
)

# %% [markdown]
# The network's $v$ is only illustrative, and the term leaves out an unknown constant.
#
# It is tempting to augment each image $c$ times and count $cKM$ images. But copies share their
# original's luck: if it is mislabelled, so are they all. The variance of a measured risk splits
# into a part due to the originals and a part due to the augmentation, and copies shrink only the
# second. Below, the augmentation sometimes reverses the background, from $x_2$ to $-x_2$.
#
# Unequal weights waste images too: the $KM$ becomes $M / \sum_k w_k^2$, which falls to $M$ when one
# source has all the weight.


# %%
def standard_error(h, weights=(0.5, 0.5), originals=images_per_source, copies=1):
    """The exact standard deviation of the risk of h, as measured on augmented source images."""
    wrong = h[:, None] != np.arange(2)
    # Reversing the background reverses the order of the wedges.
    chance = (1 - augment_probability) * wrong + augment_probability * wrong[::-1]
    variance = 0
    for weight, source in zip(weights, sources, strict=True):
        between_originals = (source * (chance - (source * chance).sum()) ** 2).sum()
        between_copies = (source * chance * (1 - chance)).sum()
        variance += weight**2 * (between_originals + between_copies / copies) / originals
    return np.sqrt(variance)


factors = 2 ** np.arange(7)
figure, axes = plt.subplots(1, 2, figsize=(7.5, 3.2))
for ax, (name, h) in zip(axes, classifiers.items(), strict=True):
    more = images_per_source * factors
    ax.plot(standard_error(h, copies=factors), "o-", color=RED, label="augmented copies")
    ax.plot(standard_error(h, originals=more), "s-", color=BLUE, label="new images")
    lopsided = standard_error(h, (0.9, 0.1), more)
    ax.plot(lopsided, "--", color=BLUE, label="new images, weights 0.9 and 0.1")
    ax.set(title=f"The {name} classifier", ylabel="standard error of the risk", ylim=(0, None))
    ax.set_xticks(range(len(factors)), [f"×{factor}" for factor in factors])
    ax.set_xlabel(f"size of the sample, from {images:,}")
show(figure)
gain = (standard_error(by_background) / standard_error(by_background, copies=64)) ** 2
say(
    f"For the background classifier, 64 copies of each image are worth {gain:.1f} independent",
    "images. For the shape classifier, which this augmentation cannot touch, they are worth one.",
    "The bound has to cover every classifier at once, so copies do not add to KM.",
)

# %% [markdown]
# ## The convex hull: which targets do the sources cover?
#
# Eq. 1 needs the distance to a target that we have never seen. One way out is to assume that the
# target is a **mixture** of the sources: a fixed share of its images comes from each. The set of
# all such mixtures is the sources' **convex hull**.
#
# > **The claim (DASCL, Fig. 3).** Pulling the sources together helps targets inside their hull, and
# > promises nothing outside it. Augmented domains add corners to the hull, so it covers more.
#
# **Assumption.** Augmentation keeps the label. [The next notebook](02_realism.ipynb) tests that.
#
# **Proof sketch.** Risk is linear in the domain, so a mixture's risk is the same mixture of the
# sources' risks, and no worse than the worst of them. Likewise, a mixture is no further from a
# source than some other source is, so pulling the corners together pulls in all that lies between
# them. And new corners cannot shrink a hull.
#
# Two numbers describe the picture. The **distance to the hull**, $\lambda$, is the divergence from
# the target to the closest mixture. The **source spread**, $\delta$, is the largest divergence
# between two sources. To draw them exactly, we blend each domain from three kinds of background:
# usual, reversed and faint. A domain is then a point in a triangle. We take three sources, and two
# augmentations: one reverses the background, and the other makes it faint. Step through how often
# they are applied, and watch which targets the hull takes in.

# %%
kinds = np.array([gaussian(source_correlation), gaussian(-source_correlation), gaussian(0, 0.1)])
source_blends = np.array([[0.92, 0.04, 0.04], [0.68, 0.04, 0.28], [0.74, 0.21, 0.05]])
target_blends = {"A": [0.78, 0.10, 0.12], "B": [0.58, 0.26, 0.16], "C": [0.15, 0.65, 0.20]}


def blend(shares):
    return np.tensordot(shares, kinds, 1)


def augmented(probability):
    """The sources' blends, followed by those of each source under each augmentation."""
    changed = np.vstack([source_blends[:, [1, 0, 2]], np.tile([0, 0, 1], (3, 1))])
    unchanged = np.tile(source_blends, (2, 1))
    return np.vstack([source_blends, (1 - probability) * unchanged + probability * changed])


def hull_terms(probability, shares):
    return bounds.hull_bound(by_background, H, blend(augmented(probability)), blend(shares))


probabilities = np.union1d(np.arange(11) / 10, [augment_probability])
hulls = {
    name: pd.DataFrame([hull_terms(p, shares) for p in probabilities], index=probabilities)
    for name, shares in target_blends.items()
}
spread = 2 * hulls["A"]["source spread"]
distances = 2 * pd.DataFrame({name: terms["distance to hull"] for name, terms in hulls.items()})

corners = np.array([[0, 0], [1, 0], [0.5, np.sqrt(0.75)]])


def draw_hull(probability):
    figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 3.8), layout="none")
    figure.subplots_adjust(0, 0.27, 0.98, 0.93, 0.12)
    left.fill(*corners.T, fill=False, color=plots.GREY)
    for blends, colour, label in [
        (augmented(probability), ORANGE, "hull with augmentation"),
        (source_blends, SKY, "hull of the sources"),
    ]:
        places = blends @ corners
        outline = places[ConvexHull(places).vertices].T
        left.fill(*outline, color="white")  # so that the two tints do not mix
        left.fill(*outline, color=colour, alpha=0.4, label=label)
        left.scatter(*places.T, color=colour, s=18)
    centred = {"textcoords": "offset points", "ha": "center"}
    for (name, shares), colour in zip(target_blends.items(), (INDIGO, GREEN, PINK), strict=True):
        left.scatter(*(shares @ corners), marker="*", s=90, color=colour, zorder=3)
        left.annotate(name, shares @ corners, (0, 6), **centred)
        right.plot(distances[name], color=colour, lw=2, label=f"λ of target {name}")
        right.plot(probability, distances[name][probability], "o", color=colour)
    for corner, name in zip(corners, ("usual", "reversed", "faint"), strict=True):
        left.annotate(name, corner, (0, 4 if corner[1] else -13), **centred)
    left.set(title="Domains as blends of backgrounds", aspect="equal", ylim=(-0.08, 0.96))
    left.axis("off")
    right.plot(spread, color="black", ls="--", label="source spread δ")
    right.plot(probability, spread[probability], "ko")
    right.axvline(probability, color=plots.GREY, ls=":", lw=1)
    right.set(title="What a wider hull costs", xlabel="augmentation probability")
    right.set_ylabel("divergence")
    add_legend(figure, columns=3)


stops = sorted({0.0, 0.6, 0.9, float(augment_probability)})
notebook.control("Augmentation probability", stops, draw_hull, stops.index(augment_probability))
before, after = (
    listing(distances.columns[distances.loc[p] < ROUNDING]) for p in (0, augment_probability)
)
say(
    f"Targets inside the sources' own hull: {before}. With augmentation at probability",
    f"{augment_probability:g}: {after}. The spread δ goes from {spread[0]:.2f} to",
    f"{spread[augment_probability]:.2f}.",
)

# %% [markdown]
# Augmentation can buy a smaller $\lambda$, and pays with a larger $\delta$. This is why
# [DASCL](03_dascl.ipynb) has two parts: augmentation widens the hull, and a contrastive loss then
# pulls its corners together in feature space.
#
# ## GNNDM's Proposition 1: the hull as a bound
#
# > **The claim (GNNDM, Proposition 1).** Let $\alpha_k$ be the weights of the mixture closest to
# > the target, and $\theta$ the best joint risk on that mixture and the target. Then
# >
# > $$R_T(h) \le \sum_k \alpha_k R_{S_k}(h) + \frac{\delta + \lambda}{2} + \theta,$$
# >
# > where $\delta$ and $\lambda$ are measured with the paper's Eq. 2:
# >
# > $$d_H(S, T) = 2 \max_{h \in H} \left| P_S(h = 1) - P_T(h = 1) \right|.$$
#
# **Assumptions.** Two classes, one labelling rule for all domains, and $h$ belongs to $H$. (The
# paper writes $\mu$ for our $\theta$.)
#
# Look closely at $d_H$. It asks how often *one* classifier says 1, where our $d$ asked how often
# *two* disagree. Step 2 of the proof above needs the second, and without it **the claim is false**.
#
# **A counter-example.** Let $x_1$ and $x_2$ be bits, let the label be $x_1$, and let $H$ hold two
# classifiers, “answer $x_1$” and “answer $x_2$”. The bits are equal in the source, and differ in
# the target. Each classifier says 1 half of the time in both, so $d_H = 0$. “Answer $x_1$” is
# perfect, so $\theta = 0$. “Answer $x_2$” has no source risk, so its bound is 0. Yet on the target
# it is always wrong.


# %%
def draw_four_points(ax, points, labels, title):
    """A counter-example's two source points, then its two target points."""
    ax.scatter(*points[:2].T, c=CLASS_COLOURS[labels[:2]], s=230, zorder=3)
    ax.scatter(*points[2:].T, c=CLASS_COLOURS[labels[2:]], s=230, marker="s", zorder=3)
    for index, (point, label) in enumerate(zip(points, labels, strict=True)):
        ax.text(*point, label, ha="center", va="center", color=("white", "black")[label])
        name, rise = ("source", "target")[index // 2], 12 if point[1] > 0 else -20
        ax.annotate(name, point, xytext=(0, rise), textcoords="offset points", ha="center")
    ax.set(title=title, xlabel="x₁", ylabel="x₂")
    ax.margins(0.3)


bits = np.array([[0, 0], [1, 1], [0, 1], [1, 0]])
first_bit, second_bit = bits.T
equal_bits = bounds.domain([1, 1, 0, 0], first_bit)
drifting = [bounds.domain([1 - s, 1 - s, s, s], first_bit) for s in shifts]
bit_truth = [bounds.risk(second_bit, target) for target in drifting]
bit_terms, bit_printed = (
    [bounds.hull_bound(second_bit, bits.T, [equal_bits], t, as_printed) for t in drifting]
    for as_printed in (False, True)
)

figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 3.6))
draw_four_points(left, bits, first_bit, "Four images and their labels")
left.axhline(0.5, color="black", ls="--", lw=1)
left.text(0.5, 0.53, "“answer x₂” says 1 above this line", ha="center", fontsize=9)
left.set(xticks=[0, 1], yticks=[0, 1])
xlabel = "shift: share of images whose bits differ"
draw_bound(right, "“Answer x₂”", bit_truth, bit_terms, total(bit_printed), xlabel=xlabel)
show(figure)
say(
    f"At shift 1 the true risk is {bit_truth[-1]:.0f}, and the printed bound is",
    f"{total(bit_printed)[-1]:.0f}. The stack, which uses d, reaches {total(bit_terms)[-1]:.0f}.",
)

# %% [markdown]
# **The version that holds.** Keep the formula, and measure $\delta$ and $\lambda$ with $d$. The
# domains then need not even share a labelling rule.
#
# **Proof sketch.** Treat the closest mixture as a single source, and apply Eq. 1. Its divergence
# from the target is $\lambda$, which gives the bound even without $\delta$. The spread earns its
# place because we do not know $\alpha$, and train on some other mixture. That mixture is within
# $\delta$ of the closest one, and so within $\delta + \lambda$ of the target. The same bound then
# holds with our own weights, in the source risk and in $\theta$.
#
# The fault is no quirk of four points. In our Gaussian world, every line through the origin halves
# every domain, so $d_H$ is always 0. Below, the target travels across the triangle from A to C,
# and we bound the risk of the background classifier. Under $d_H$ all mixtures tie for closest, so
# we give the printed bound the one that makes it largest.

# %%
journey = blend(np.linspace(target_blends["A"], target_blends["C"], len(shifts)))
journey_truth = np.array([bounds.risk(by_background, target) for target in journey])
figure, axes = plt.subplots(1, 2, figsize=(7.5, 3.7))
sentences = []
for ax, name, blends in [
    (axes[0], "Sources alone", source_blends),
    (axes[1], "With augmentation", augmented(augment_probability)),
]:
    terms = [bounds.hull_bound(by_background, H, blend(blends), target) for target in journey]
    riskiest = max(blend(blends), key=lambda source: bounds.risk(by_background, source))
    printed = total(
        [bounds.hull_bound(by_background, H, [riskiest], t, as_printed=True) for t in journey]
    )
    draw_bound(ax, name, journey_truth, terms, printed, xlabel="shift, from A to C")
    outside = 2 * pd.DataFrame(terms)["distance to hull"].to_numpy() > ROUNDING
    sentences.append(
        f"{name}: λ {when('positive', outside)}, and the printed bound "
        f"{falsity(journey_truth, printed)}. The repaired one "
        f"{falsity(journey_truth, total(terms))}, and {vacuity(total(terms))}."
    )
top = max(ax.get_ylim()[1] for ax in axes)
plt.setp(axes, ylim=(-0.03, top))
show(figure)
say(*sentences)

# %% [markdown]
# The orange band appears where the target leaves the hull. Augmentation can delay it, at the price
# of a thicker grey one. Until something shrinks the spread, a wider hull need not lower the bound.
#
# ## GNNDM's plan in one picture
#
# GNNDM attacks $\delta$ and $\lambda$ in turn (its Fig. 1). First, [a network](04_ddmn.ipynb) $f$
# maps images to **features**, so that each class gathers at one spot whatever its domain. That is
# meant to remove $\delta$. Then [a search](05_vae_nns.ipynb) replaces each target feature with its
# nearest source feature before classifying it. That is meant to remove $\lambda$.
#
# In our sketch, $f$ removes the styles that it was trained on, but only part of an unseen one.

# %%
rng = np.random.default_rng(1)
sketch_labels = np.repeat([0, 1], 8)
centres = np.array([[-1.0, 0], [1, 0]])[sketch_labels]
styles = {"o": [-0.7, 1.7], "^": [0.9, 0.2], "D": [-0.3, -1.5]}
raw = {marker: centres + rng.normal(style, 0.25, (16, 2)) for marker, style in styles.items()}
gathered = {marker: centres + 0.1 * (places - centres) for marker, places in raw.items()}
unseen = centres + rng.normal([0.75, 1.5], 0.4, (16, 2))
features = np.vstack([*gathered.values(), unseen])
feature_labels = np.tile(sketch_labels, 4)
seen = bounds.domain(np.arange(64) < 48, feature_labels)
landed = bounds.nearest_sources(features, seen)[48:]
misled = feature_labels[landed] != sketch_labels

figure, axes = plt.subplots(1, 3, figsize=(7.5, 3.1), sharex=True, sharey=True)
titles = ("Three source domains", "After f: classes gather", "The target's neighbours")
for ax, title, domains in zip(axes, titles, (raw, gathered, gathered), strict=True):
    for marker, places in domains.items():
        ax.scatter(*places.T, c=CLASS_COLOURS[sketch_labels], marker=marker, s=14)
    ax.set(title=title, xlabel="feature 1", xticks=[], yticks=[])
axes[0].set_ylabel("feature 2")
axes[2].scatter(*unseen.T, c=CLASS_COLOURS[sketch_labels], marker="s", s=20, zorder=3)
for start, end, wrong in zip(unseen, features[landed], misled, strict=True):
    colour, label = (RED, "to the wrong class") if wrong else ("silver", "to the right class")
    axes[2].plot(*np.transpose([start, end]), color=colour, lw=1, zorder=0, label=label)
show(figure)
say(
    "Colour is class, and marker is domain; the squares are the target. Every target point lands",
    f"on a source point, and {misled.sum()} of the {len(misled)} land on the wrong class.",
)

# %% [markdown]
# ## Proposition 2: gathering the classes removes the spread
#
# > **The claim (GNNDM, Proposition 2).** Suppose that $f$ gives two images the same feature exactly
# > when they have the same label, and that each class is as common in one source as in another.
# > Then $\delta = 0$ in feature space.
#
# **Proof sketch.** After $f$, a domain is one point for each class $c$, weighted by that class's
# share. Two domains with shares $p_c$ and $q_c$ differ most on the set of classes where
# $p_c > q_c$, so their divergence is $\sum_c |p_c - q_c|$. Equal shares make that 0.
#
# **This holds, but its assumptions do the work.** An $f$ like that is already a perfect classifier,
# and training can only ask it to be one on the sources. We relax each assumption in turn, with
# clean labels. On the left, $f$ is perfect, but one source's classes become unbalanced. On the
# right, the shares stay equal, but $f$ sends some target images to the other class's point.

# %%
every_rule = np.array([[0, 0], [0, 1], [1, 0], [1, 1]])  # all classifiers of two points
read_off = every_rule[1]
balanced = bounds.domain([0.5, 0.5], [0, 1])
class_one_shares = np.linspace(0.5, 1, len(shifts))
unbalanced = [bounds.domain([1 - share, share], [0, 1]) for share in class_one_shares]
misplaced = [bounds.domain([0.5, 0.5], [shift, 1 - shift]) for shift in shifts]

figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 3.6))
terms = [bounds.hull_bound(read_off, every_rule, [balanced, s], balanced) for s in unbalanced]
truth = [bounds.risk(read_off, balanced)] * len(shifts)
xlabel = "share of class 1 in the second source"
draw_bound(left, "Unequal classes", truth, terms, x=class_one_shares, xlabel=xlabel)
terms = [bounds.hull_bound(read_off, every_rule, [balanced], target) for target in misplaced]
truth = [bounds.risk(read_off, target) for target in misplaced]
draw_bound(right, "An imperfect f", truth, terms, xlabel="share of target images misplaced")
show(figure, columns=3)
say(
    "Both stacks are the repaired Proposition 1. With class shares of 90/10 against 50/50, perfect",
    f"features still have δ = {bounds.collapsed_divergence([0.9, 0.1], [0.5, 0.5]):.1f}.",
    f"On the right, the risk reaches {truth[-1]:.0f} while every divergence is 0.",
)

# %% [markdown]
# Domains can thus be far apart with no harm done, or identical in feature space with every answer
# wrong. On the right, all the damage is in $\theta$, the one term that needs target labels.
# [The notebook on distances](06_distances.ipynb) measures the observable terms on real features.
#
# ## Proposition 3: can a nearest neighbour remove the shift?
#
# From here on, a point is a feature that $f$ has produced.
# Write $n(x)$ for the source point nearest to a target point $x$. GNNDM answers $h(n(x))$, and we
# write $R_T(h \circ n)$ for the risk of doing so. The **Bayes risk** $B^*$ is the least risk that
# any classifier could have on the target: the noise in its labels.
#
# > **The claim (GNNDM, Proposition 3).** However large the shift from the source $S$,
# >
# > $$R_T(h \circ n) \le R_S(h) + 2 B^* (1 - B^*).$$
#
# **The paper's argument.** If the answer is wrong, then either $h$ is wrong about the neighbour, or
# the neighbour's label differs from that of $x$. It counts the first as $R_S(h)$. It bounds the
# second with a result that we meet below, from Cover and Hart, *Nearest Neighbor Pattern
# Classification* (1967).
#
# **Hidden assumptions.** The first step needs the neighbours to be distributed like the source. The
# second needs each neighbour to be so close that its label has the same odds. Both are true, given
# unlimited data, when source and target are one distribution. **Under shift the claim is false.**
#
# **A counter-example.** The label is 1 when $x_1 > 0$, and $h$ is exactly that rule, so the bound
# is 0. But in the picture, each target point's neighbour has the other label, so the risk is 1.

# %%
four = np.array([[-1.0, 3], [1, -3], [-1, -3], [1, 3]])
four_labels = (four[:, 0] > 0).astype(int)


def neighbour_case(points, h, source, target):
    """The true risk of classifying neighbours, and each bound on it."""
    nearest = bounds.nearest_sources(points, source)
    printed = bounds.neighbour_bound(h, nearest, source, target, as_printed=True)
    return {
        "truth": bounds.risk(h[nearest], target),
        "terms": bounds.neighbour_bound(h, nearest, source, target),
        "printed": sum(printed.values()),
        "eq27": bounds.risk(h, source) + 2 * bounds.largest_variance(target),
        "no search": bounds.risk(h, target),
    }


def sliding_clouds(shift):
    """The counter-example with a cloud around each point, and a target that slides into place."""
    steps = np.linspace(-0.8, 0.8, 7)
    cloud = np.array([(x, 2 * y) for x in steps for y in steps])
    places = np.vstack([four[:2], (1 - shift) * four[:2] + shift * four[2:]])
    points = (places[:, None] + cloud).reshape(-1, 2)
    h = (points[:, 0] > 0).astype(int)
    in_source = np.arange(len(points)) < len(points) / 2
    source, target = (bounds.domain(m, abs(h - label_noise)) for m in (in_source, ~in_source))
    return neighbour_case(points, h, source, target)


four_source, four_target = (bounds.domain(m, four_labels) for m in ([1, 1, 0, 0], [0, 0, 1, 1]))
figure, ax = plt.subplots(figsize=(4.6, 3.4))
draw_four_points(ax, four, four_labels, "Each arrow leads to the nearest source point")
for start, end in zip(four[2:], four[bounds.nearest_sources(four, four_source)[2:]], strict=True):
    arrow = {"arrowstyle": "->", "color": RED, "lw": 2, "shrinkA": 10, "shrinkB": 10}
    ax.annotate("", end, start, arrowprops=arrow)
ax.axvline(0, color="black", ls="--", lw=1)
ax.text(0.2, 0, "h says 1 on this side", va="center", fontsize=9)
ax.set(aspect="equal", xlim=(-6, 6), ylim=(-4.7, 4.7))
plt.show()
case = neighbour_case(four, four_labels, four_source, four_target)
say(
    f"The printed bound is {case['printed']:.0f}, and the true risk is {case['truth']:.0f}.",
    f"Without the search, the same classifier has risk {case['no search']:.0f}.",
)

# %% [markdown]
# **The version that holds.** Pay for each hidden assumption with a term:
#
# $$R_T(h \circ n) \le R_S(h) + W + G.$$
#
# - The **reweighting** $W$ is how much higher the risk of $h$ is on the neighbours than on the
#   source as a whole, or 0 if it is not higher.
# - The **label gap** $G$ is the mean, over target points $x$, of the absolute difference between
#   the chance of label 1 at $x$ and that at its neighbour.
#
# **Proof sketch.** Give each target point its neighbour's odds of label 1. That changes the risk by
# at most $G$. What remains is the risk of $h$ on the neighbours, which is at most $R_S(h) + W$.
# No term in $B^*$ is needed, since a risk already counts the noise in the labels.
#
# Each term has a world to itself. On the left, the counter-example's points become clouds with
# noisy labels, and the target slides from the source to its place in the picture. On the right is
# the background classifier in our Gaussian world. There every target point is its own neighbour,
# but the target favours the points that the classifier gets wrong.

# %%
searches = {
    "Sliding clouds": pd.DataFrame([sliding_clouds(shift) for shift in shifts]),
    "Gaussian world": pd.DataFrame(
        [neighbour_case(wedges, by_background, pooled, target) for target in targets]
    ),
}
figure, axes = plt.subplots(1, 2, figsize=(7.5, 3.6))
for ax, (name, cases) in zip(axes, searches.items(), strict=True):
    draw_bound(ax, name, cases["truth"], list(cases["terms"]), cases["printed"])
show(figure, columns=3)
say(
    *(
        f"{name}: the printed bound {falsity(cases['truth'], cases['printed'])}, and the "
        f"repaired one {falsity(cases['truth'], total(list(cases['terms'])))}."
        for name, cases in searches.items()
    )
)

# %% [markdown]
# The repair holds, but it is no guarantee in advance: $W$ needs target images, and $G$ needs
# their labels. The search moves the cost of the shift into other terms. Whether it helps is a
# matter for [experiment](05_vae_nns.ipynb).
#
# ## Lemma 1: from Bayes risk to label variance
#
# In this section, we train and test on one and the same domain.
# The **1-NN rule** copies the label of the nearest training image. Let
# $p$ be the chance of label 1 at a point. With unlimited data the neighbour sits on that point, so
# the rule is wrong when two draws of the label differ, with chance $2p(1-p)$. The best guess there
# is wrong with chance $r = \min(p, 1-p)$, and $2p(1-p) = 2r(1-r)$. This is concave in $r$, whose
# mean is $B^*$, so the rule's risk is at most $2B^*(1-B^*)$. That is Cover and Hart's bound.
#
# > **The claim (GNNDM, Lemma 1).** If the label's variance is below $\sigma^2$ at every point, then
# >
# > $$2B^*(1-B^*) < 2\sigma^2.$$
#
# **Assumptions.** Two classes, and the limit on the variance holds at *every* point.
#
# **Proof sketch.** The label's variance at a point is $r(1-r)$, which rises with $r$. The mean of
# $r$ is at most its largest value, so $B^*(1-B^*)$ is at most the largest variance.
#
# **This holds**, and it is tight when all points are equally noisy. But one ambiguous point, with
# $p = 1/2$, raises $2\sigma^2$ to a coin toss. On the left, images lie on a line, and $p$ rises
# smoothly through $1/2$ at the boundary. The domain is a Gaussian on a grid, and the shift moves
# it towards that boundary.
#
# With $L > 2$ classes, Cover and Hart's bound is larger: $B^* (2 - L B^* / (L-1))$. Two draws
# agree least often when the wrong labels share their probability evenly, and that case, drawn on
# the right, gives the formula.

# %%
line = np.linspace(-6, 6, 121)
by_side = (line > 0).astype(int)


def soft_boundary(shift):
    """A Gaussian that moves from 3 to the boundary at 0, where the label is a coin toss."""
    return bounds.domain(np.exp(-2 * (line - 3 * (1 - shift)) ** 2), 1 / (1 + np.exp(-4 * line)))


def evenly_confused(bayes):
    return bounds.domain([1], [[1 - bayes] + [bayes / (class_count - 1)] * (class_count - 1)])


soft = [soft_boundary(shift) for shift in shifts]
soft_errors = [bounds.one_nn_error(target) for target in soft]
soft_limits = [2 * bounds.largest_variance(target) for target in soft]
bayes = np.linspace(0, 0.5, 11)

figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 3.5), sharey=True)
left.plot(shifts, soft_errors, "o", color="black", ms=4, label="true 1-NN risk")
binary = [bounds.cover_hart(bounds.bayes_risk(target)) for target in soft]
left.plot(shifts, binary, color=RED, ls="--", lw=2, label="2B*(1 − B*)")
left.plot(shifts, soft_limits, color=GREEN, lw=2, label="2σ²")
left.set(title="Two classes, a soft boundary", xlabel="shift", ylabel="risk")
right.plot(bayes, bounds.cover_hart(bayes), color=RED, ls="--", lw=2)
right.plot(
    bayes, bounds.cover_hart(bayes, class_count), color=SKY, lw=2, label="bound for L classes"
)
right.plot(bayes, [bounds.one_nn_error(evenly_confused(b)) for b in bayes], "ko", ms=4)
right.set(title=f"{class_count} classes, evenly confused", xlabel="Bayes risk B*")
show(figure)
say(
    f"On the left, 2σ² is {soft_limits[0]:.2f} even at shift 0, where the 1-NN risk is",
    f"{soft_errors[0]:.4f}. On the right, at a Bayes risk of 0.3, the 1-NN risk is",
    f"{bounds.one_nn_error(evenly_confused(0.3)):.3f}, against {bounds.cover_hart(0.3):.3f} from",
    "the two-class formula.",
)

# %% [markdown]
# ## Eq. 27: the headline guarantee
#
# > **The claim (GNNDM, Eq. 27).** The target risk depends only on the source risk and on how noisy
# > the target's labels are:
# >
# > $$R_T(h \circ n) \le R_S(h) + 2\sigma^2.$$
#
# **The paper's argument** puts Lemma 1 into Proposition 3, so it needs the assumptions of both, and
# inherits the weakness of each. Where labels are clear, the bound is small, and a shift can break
# it. Where one label is a coin toss, it is vacuous. The version that holds is again
# $R_S(h) + W + G$, stacked below for two worlds that we have met.

# %%
headline = {
    "Sliding clouds": searches["Sliding clouds"],
    "Soft boundary": pd.DataFrame(
        [neighbour_case(line[:, None], by_side, soft[0], target) for target in soft]
    ),
}
figure, axes = plt.subplots(1, 2, figsize=(7.5, 3.6))
for ax, (name, cases) in zip(axes, headline.items(), strict=True):
    draw_bound(ax, name, cases["truth"], list(cases["terms"]), cases["eq27"])
show(figure, columns=3)
say(
    *(
        f"{name}: Eq. 27 {falsity(cases['truth'], cases['eq27'])}, and {vacuity(cases['eq27'])}."
        for name, cases in headline.items()
    )
)

# %% [markdown]
# ## Findings

# %% tags=["answer"]
say(
    "DASCL's bound holds, though it can be vacuous for a good classifier, and three of GNNDM's are",
    "false as printed. Every bound on the target's risk that survives has a term that needs the",
    "target, so none can certify a model from its sources alone.",
)

# %% [markdown]
# These verdicts rest on the proofs and counter-examples above, so no parameter changes them.
#
# | Statement | Verdict | What to remember |
# |---|---|---|
# | DASCL, Eq. 1 | Holds | It can be vacuous for a good classifier. Copies do not add to $KM$. |
# | DASCL, Fig. 3 | Holds, if labels are kept | It trades $\lambda$ for $\delta$. |
# | GNNDM, Prop. 1 | False as printed | It holds with the HΔH divergence. |
# | GNNDM, Prop. 2 | Holds | It assumes a perfect classifier and equal class shares. |
# | GNNDM, Prop. 3 | False under shift | It lacks the reweighting and the label gap. |
# | GNNDM, Lemma 1 | Holds for two classes | One ambiguous image makes it vacuous. |
# | GNNDM, Eq. 27 | False under shift | It rests on Proposition 3. |
#
# The use of a bound is to suggest what a method should try to shrink.
#
# ## Limits
#
# - We built these worlds to show each effect. They prove that a bound can fail or be loose, and
#   say nothing of how often that happens on photographs.
# - A false bound does not make a bad method. The later notebooks judge the methods by their scores.
# - On real data, $\theta$ and the VC dimension are unknown, and a divergence is only estimated. A
#   sum of such estimates is not a guarantee.
# - Our nearest neighbour is exact, and has unlimited source data. GNNDM's search is approximate.
#
# ## Two things to try

# %% [markdown]
# ### 1. Is anything good enough for both?
#
# Write $\theta$ yourself. `bounds.risk(h, domain)` is the risk of one classifier, and `H` holds
# them all. Guess first: which has the larger $\theta$, the target whose background is reversed, or
# the one whose labels are?


# %% tags=["exercise"]
def best_joint_risk(source, target):
    # One classifier has to serve both domains.
    return ...


# %% tags=["check"]
if notebook.check(
    best_joint_risk(pooled, disputes[-1]),
    lambda theta: np.allclose([theta, best_joint_risk(pooled, targets[-1])], [1, 2 * label_noise]),
    "Add the two risks of each classifier, and only then take the least.",
):
    say(
        f"Reversing the background gives θ = {best_joint_risk(pooled, targets[-1]):.2f}.",
        f"Reversing the labels gives θ = {best_joint_risk(pooled, disputes[-1]):.2f}.",
    )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def best_joint_risk(source, target):
#     return min(bounds.risk(h, source) + bounds.risk(h, target) for h in H)
# ```
#
# With the background reversed, the shape classifier still suits both domains, and $\theta$ is only
# the label noise, counted twice. A method can hope to find that classifier. With the labels
# reversed, there is none to find.
#
# </details>

# %% [markdown]
# ### 2. Break a bound yourself
#
# Four images lie on a line, at −4, −1, 1 and 5. Their labels are 0, 0, 1 and 1, and $h$ gets them
# all right, so the printed Proposition 3 promises a risk of 0. Share the images between a source
# and a target so that the promise fails. The source must have an image of each class.

# %% tags=["exercise"]
# A 1 for each image in the source, and a 0 for each in the target, such as [1, 0, 0, 1].
in_the_source = ...


# %% tags=["check"]
def on_the_line(chosen):
    truth, chosen = np.array([0, 0, 1, 1]), np.array(chosen)
    sides = bounds.domain(chosen, truth), bounds.domain(1 - chosen, truth)
    return neighbour_case(np.array([[-4.0], [-1], [1], [5]]), truth, *sides)


if notebook.check(
    in_the_source,
    lambda chosen: any(chosen[:2]) and any(chosen[2:]) and on_the_line(chosen)["truth"] > 0,
    "Leave out an image whose nearest source image then lies across the boundary.",
):
    broken = on_the_line(in_the_source)
    say(
        f"The printed bound is {broken['printed']:.1f}, and the true risk {broken['truth']:.1f}.",
        f"The repaired bound has a label gap of {broken['terms']['label gap']:.1f}.",
    )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# in_the_source = [1, 1, 0, 1]
# ```
#
# The target is the image at 1. Its nearest source image is at −1, and has the other label. A
# neighbour is a safe stand-in only where the source has images close to the target's.
#
# </details>

# %% [markdown]
# Next: [which augmentations keep the label?](02_realism.ipynb)
