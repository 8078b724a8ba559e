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
# # GNNDM: searching for the nearest source
#
# **Does projecting a target image onto the source manifold help?**
#
# *Running time on two cores: under a minute on digits, after the previous page.*
#
# [DDMN](04_ddmn.ipynb) gathers the source features into tight clusters. A target feature can land
# between them, where the classifier has never been tested. The second half of GNNDM therefore swaps
# each target feature for the nearest *source* feature, and classifies that. (The paper is Pandey,
# Raman, Varambally and Prathosh, *Discrepancy Minimization in Domain Generalization with Generative
# Nearest Neighbors*, 2020.)
#
# The training set has only so many features to offer. So the paper fits a generative model to them,
# and searches everything that it can generate. We build the model and the search, and then run the
# experiment that the paper leaves out: the same classifier without them. **The VAE's loss on this
# page is the one that trains**, and the search on this page gives three rows of the final table.
#
# *In Jupyter, after changing a parameter or any code above the exercises, choose Run ▸ Run All
# Cells. Finished runs are loaded, not trained again.*

# %% tags=["parameters"]
reconstruction_weight = 100.0  # w in the VAE's loss; so low that the VAE collapses is refused
latent_size = 32  # the length of a code z, from 2 up
tether = 0.3  # the weight of our penalty on long codes, in one row of the ablation
data = "digits"  # a known name, a folder or a manifest
backbone = "auto"
profile = "laptop"  # or "smoke", or "paper"
methods = ["ddmn", "gnndm"]  # this page always shows these two
targets = "all"
seeds = [0]
settings = {}  # any other setting, such as {"steps": 500}

# %%
import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
import torch.nn.functional as F
from dgutils.vae import kl_divergence
from sklearn.decomposition import PCA

from dgutils import Study, notebook, plots, stats, vae
from dgutils.methods.gnndm import class_means, train_vae
from dgutils.notebook import in_words, say, table

notebook.setup()
chosen = notebook.with_constants(
    settings, reconstruction_weight=reconstruction_weight, latent_size=latent_size
)
study = Study(data, backbone, profile, methods, targets, seeds, chosen)
target, classes = study.targets[0], study.data.class_names
train = study.sources(target).train
notebook.introduce(study)
say(f"The pictures are for the target {target}. The ablation at the end covers every target.")

# %% [markdown]
# ## A generator of source features
#
# A **variational autoencoder** (VAE) has two halves. The encoder turns a feature $f$ into a
# Gaussian $q(z \mid f)$ over short codes $z$. The decoder $G$ turns a code back into a feature.
# Training trades faithful reconstruction against keeping the codes close to a standard Gaussian,
# the **prior**:
#
# $$L = w\, \lVert G(z) - f \rVert^2 +
# \operatorname{KL}\big(q(z \mid f) \,\Vert\, \mathcal{N}(0, I)\big), \qquad z \sim q(z \mid f).$$
#
# If that works, decoding a draw from the prior gives a plausible source feature.


# %% tags=["show"]
def vae_loss(model, features, reconstruction_weight):
    mean, log_variance = model.encode(features)
    z = mean + (log_variance / 2).exp() * torch.randn_like(mean)  # a draw from q(z | f)
    error = (model.decoder(z) - features).square().sum(dim=1)
    return (reconstruction_weight * error + kl_divergence(mean, log_variance).sum(dim=1)).mean()


study.use_loss(vae_loss, "gnndm")
run = study.run("gnndm", target)  # it reuses the backbone and the classifier of ddmn

# %%
network, used = run.network().cpu().requires_grad_(False), run.settings
known, held_back, unseen = (
    torch.as_tensor(run.arrays[f"{part}_features"]) for part in ("train", "val", "target")
)
truth = run.arrays["target_labels"]
torch.manual_seed(0)
say(
    "You have changed the loss, so this is a new VAE. The library's own stays in the store."
    if study.edited()
    else "The loss above is the library's to the letter, so other pages share this run."
)

# %% [markdown]
# ### First, check for collapse
#
# The obvious weight is $w = 1$. But our features have unit length, so answering with their mean
# costs a squared error of at most 1, while naming one of $K$ classes costs $\ln K$ in KL. The
# cheapest VAE ignores its code altogether. This is **posterior collapse**, and it is silent: the
# loss still falls.

# %% alt="The information in each dimension of the code, at two reconstruction weights"
naive = vae.VAE(known.shape[1], used.latent_size)
train_vae(naive, known, reconstruction_weight=1, steps=min(400, used.vae_steps), loss=vae_loss)
models = {
    "w = 1": naive.requires_grad_(False),
    f"w = {used.reconstruction_weight:g} (ours)": network.vae,
}

_, axes = plt.subplots(1, 2, figsize=(7.5, 2.6), sharey=True)
sentences = []
for ax, (name, model) in zip(axes, models.items(), strict=True):
    mean, log_variance = model.encode(held_back)
    carried = kl_divergence(mean, log_variance).mean(dim=0).sort(descending=True).values
    fit = F.cosine_similarity(model.decoder(mean), held_back).mean()
    ax.bar(range(1, len(carried) + 1), carried, color=plots.method_colour("gnndm"))
    ax.set(title=name, xlabel="Dimension of z, busiest first")
    sentences.append(
        f"With {name}, the code carries {carried.sum():.2f} nats, {(carried > 0.1).sum()} of its "
        f"{len(carried)} dimensions are in use, and a reconstruction has cosine {fit:.2f} with its "
        "original."
    )
axes[0].set_ylabel("KL (nats)")
plt.show()
say(*sentences)

# %% [markdown]
# ## The search
#
# The paper's Algorithm 2 is its *nearest-neighbour sampler*. Given a target feature $t$, draw a
# code from the prior, and move it downhill on
#
# $$\ell(z) = 1 - \cos\big(G(z), t\big)$$
#
# until it stops. Only $z$ changes: the networks stay fixed, and no label is used. The classifier
# then sees $G(z)$ in place of $t$.
#
# Plain gradient descent needs thousands of steps here, so we add momentum, and cap the length
# of each step. The step size is the one of three that best recovers *source validation* features.


# %% tags=["show"]
def search(model, features, steps):
    """Each feature's code at every step: steps + 1 × features × latent size."""
    z, momentum, path = model.start.expand(len(features), -1), 0, []
    for _ in range(steps):
        path.append(z)
        z = z.clone().requires_grad_()
        losses = 1 - F.cosine_similarity(model.vae.decoder(z), features)
        (gradient,) = torch.autograd.grad(losses.sum(), z)  # a sum keeps the images apart
        step = model.rate * gradient
        step = step / (step.norm(dim=1, keepdim=True) / vae.LONGEST_STEP).clamp(min=1)
        momentum = 0.9 * momentum + 0.1 * step
        z = z.detach() - momentum
    return torch.stack([*path, z])


def classified(model, z):
    return model.head(F.normalize(model.vae.decoder(z), dim=1))


# %% [markdown]
# The library's search is the same, except that it lets each image stop when its own loss settles.
# Every image starts from one stored draw, so a prediction depends neither on chance nor on the rest
# of its batch. The steps are kept short for the same reason: long ones make the paths chaotic, and
# then rounding errors change predictions. Even so, a rare path runs along a ridge and can tip.
#
# **Step through the search.** On the left is the latent space, flattened to its two main
# directions, with the source codes coloured by class. The lines are the paths of one target image
# from each class. On the right is the accuracy if every search stopped there. It is for watching
# only: the target's labels choose nothing.

# %%
codes = network.vae.encode(known)[0]
plane = PCA(2, random_state=0).fit(codes)
class_colours = np.array(list(plots.colours(classes).values()))
thin = slice(None, None, max(1, len(codes) // 700))
firsts = np.unique(truth, return_index=True)[1][:10]

path = search(network, unseen, 100)
flat = np.stack([plane.transform(path[:, index]) for index in firsts])
correct = [100 * np.mean(classified(network, z).argmax(dim=1).numpy() == truth) for z in path]
alone = 100 * np.mean(network.head(unseen).argmax(dim=1).numpy() == truth)


def draw(step):
    figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 3.7), width_ratios=(3, 2))
    sources = plane.transform(codes[thin]).T
    left.scatter(*sources, c=class_colours[train.labels[thin]], s=7, alpha=0.3, lw=0)
    left.update_datalim(flat.reshape(-1, 2))  # so that every frame has the same axes
    for line, label in zip(flat, truth[firsts], strict=True):
        look = {"color": class_colours[label], "markeredgecolor": "black", "markevery": [-1]}
        left.plot(*line[: step + 1].T, "o-", lw=1.2, label=plots.plain(classes[label]), **look)
    left.plot(*flat[0, 0], "k*", markersize=13, label="start")
    left.set(title="Search paths in the latent space", xticks=[], yticks=[])
    colour = plots.method_colour("gnndm")
    right.plot(correct[: step + 1], "o-", color=colour, markevery=[-1])
    right.axhline(alone, color=plots.GREY, ls="--", lw=1, label="no search")
    right.set(title=f"Accuracy: {correct[step]:.1f}%", xlabel="Step", xlim=(-3, 103), ylim=(0, 100))
    figure.legend(loc="outside lower center", ncols=6)


notebook.control("Steps", [0, 5, 10, 20, 40, 100], draw, start=5)
library = network.search(unseen[:20], steps=10, prior_penalty=0).z
gap = (path[10, :20] - library).norm(dim=1).median()
if not gap < 0.01:
    say(
        "Your search differs from the library's, which is fine. The rows for 10, 30 and 100 steps",
        "in the table below are yours, and the others are the library's.",
    )

# %% [markdown]
# ### Where did each image land?
#
# A decoded feature is not an image, but we can show the training images whose features lie nearest
# to it. We pick some target images that GNNDM gets right, and some that it gets wrong.

# %% alt="Target images, above the source images nearest to where their searches ended"
found = network.search(unseen)
guess = network.head(found.neighbours).argmax(dim=1).numpy()
random = np.random.default_rng(0)
picked = np.concatenate(
    [random.permutation(np.flatnonzero(wrong == (guess != truth)))[:4] for wrong in (False, True)]
)
nearest = (found.neighbours[picked] @ known.T).topk(3).indices.T.numpy()
pixels = study.data.images
plots.image_rows(
    [
        list(np.asarray(pixels[rows]))
        for rows in (run.arrays["target_rows"][picked], *train.rows[nearest])
    ],
    ["target", "nearest\nsource", "second", "third"],
    ["right" if guess[index] == truth[index] else "wrong" for index in picked],
    [[classes[label] for label in row] for row in (truth[picked], *train.labels[nearest])],
)

# %% [markdown]
# ## Is it still a source feature?
#
# The argument for the search is that it returns something from the source distribution. But the
# decoder only promises that for codes that the prior might draw, and nothing in Algorithm 2 keeps
# $z$ there. Far from the prior, a flexible decoder can produce nearly anything, including the
# target feature itself. Then the search has done nothing.
#
# One remedy, which is ours and not the paper's, is to add a penalty on the mean of $z^2$ to the
# loss.

# %% alt="How long the codes are, and how far the search moves a target feature"
tethered = network.search(unseen, prior_penalty=tether)
searches = {
    "the search": (found, plots.method_colour("gnndm")),
    "with a penalty": (tethered, plots.PALETTE[0]),
}
prior = torch.randn(len(unseen), used.latent_size).norm(dim=1)
to_real = (unseen[:2000] @ known.T).amax(dim=1)

figure, (left, right) = plt.subplots(1, 2)
line = {"histtype": "step", "lw": 1.6}
bins = np.linspace(0, max(found.z.norm(dim=1).quantile(0.995), prior.max()), 50)
left.hist(prior, bins, color=plots.GREY, alpha=0.35)
right.ecdf((1 - to_real).clamp(min=1e-5), color=plots.GREY, label="nearest training feature")
for name, (result, colour) in searches.items():
    left.hist(result.z.norm(dim=1), bins, color=colour, **line)
    right.ecdf(result.loss.clamp(min=1e-5), color=colour, label=name)
left.set(title="Length of the code (grey: the prior)", xlabel="|z|", ylabel="Target images")
right.set(
    title="How far the target was moved",
    xlabel="1 − cosine",
    ylabel="Share moved less",
    xscale="log",
)
figure.legend(loc="outside lower center", ncols=3)
plt.show()
outside = (found.z.norm(dim=1) > prior.quantile(0.99)).float().mean()
say(
    f"A draw from the prior has length about {prior.mean():.1f}. The search ends at",
    f"{found.z.norm(dim=1).mean():.1f} on average, and {outside:.0%} of its codes are longer than",
    f"99% of the prior's. Its result has a mean cosine of {1 - found.loss.mean():.3f} with the",
    f"target feature, where the nearest real training feature has {to_real.mean():.3f}.",
)

# %% [markdown]
# The authors' later code has another remedy: **stop early**. It moves $z$ at a slow and even pace,
# and goes back to the *elbow*, where the loss curve bends most. The hope is that the steep part of
# the curve finds the class, and that the flat part only copies the target's quirks.

# %%
notebook.show_source(vae.elbow)
early = vae.search_to_elbow(network.vae.decoder, unseen, network.start)
say(
    f"At the elbow, the code has length {early.z.norm(dim=1).mean():.1f} on average, and its",
    f"feature a cosine of {1 - early.loss.mean():.3f} with the target's.",
)

# %% [markdown]
# ## The ablation that the paper lacks
#
# > **The claim (GNNDM).** Retrieving a generated nearest neighbour reduces the shift between source
# > and target, and so improves the classifier.
#
# The paper reports only the whole pipeline. To credit the search, we must hold the features fixed
# and vary only what is done with them. Every row but the last uses the same DDMN features. The last
# is ERM, or ordinary cross-entropy, with DDMN's augmentation and optimiser.
#
# A prediction is **fixed** if the classifier alone had it wrong and the variant has it right, and
# **broken** the other way round. None of these rows chooses a setting.

# %%
ALONE, FULL = "Classifier alone (ddmn)", f"Search, up to {used.search_steps} steps (gnndm)"
ELBOW = "Search, stopped at the elbow"


def predictions(target, seed):
    """What each variant makes of one target, and the true labels."""
    run = study.run("gnndm", target, seed)
    model, labels = run.network().cpu().requires_grad_(False), study.sources(target).train.labels
    known, unseen = (
        torch.as_tensor(run.arrays[f"{part}_features"]) for part in ("train", "target")
    )
    rebuilt = F.normalize(model.vae.decoder(model.vae.encode(unseen)[0]), dim=1)
    neighbours = torch.cat([(some @ known.T).argmax(dim=1) for some in unseen.split(500)])
    path = search(model, unseen, 100)
    scores = {
        ALONE: model.head(unseen),
        "Exact nearest neighbour": F.one_hot(torch.as_tensor(labels)[neighbours]),
        "Nearest class mean": unseen @ class_means(known, labels, len(classes)).T,
        "VAE encoder, no search": model.head(rebuilt),
        **{f"Search, {steps} steps": classified(model, path[steps]) for steps in (10, 30, 100)},
        FULL: run.arrays["target_probabilities"],
        ELBOW: model.head(vae.search_to_elbow(model.vae.decoder, unseen, model.start).neighbours),
        "Search with a prior penalty": model.head(
            model.search(unseen, prior_penalty=tether).neighbours
        ),
    }
    plain = study.run("erm+control", target, seed)
    scores["ERM, same recipe"] = plain.arrays["target_probabilities"]
    return {
        name: np.asarray(s).argmax(axis=1) == run.arrays["target_labels"]
        for name, s in scores.items()
    }


outcomes = {}
for name in notebook.counted(study.targets, "target"):
    outcomes[name] = [predictions(name, seed) for seed in study.seeds]
rows, leads, groups = [], {}, [study.groups(name) for name in study.targets]
for variant in outcomes[target][0]:
    right, alone = (
        [np.array([seed[key] for seed in seeds]) for seeds in outcomes.values()]
        for key in (variant, ALONE)
    )
    change = [a.astype(int) - b for a, b in zip(right, alone, strict=True)]
    leads[variant] = stats.difference([100 * each for each in change], groups).interval()
    accuracies = [100 * each.mean() for each in right]
    counts = [sum(int((each == sign).sum()) for each in change) for sign in (1, -1)]
    rows.append([variant, *accuracies, np.mean(accuracies), *counts])
ablation = pd.DataFrame(rows, columns=["Variant", *study.targets, "Average", "Fixed", "Broken"])
table(ablation)
gains = pd.DataFrame(leads.values(), columns=["Gain", "Low", "High"])
notebook.save_table(ablation.join(gains), "search-ablation", 3)

# %% alt="What each use of the same features gains over the classifier alone"
compared = {name: lead for name, lead in leads.items() if name not in (ALONE, "Search, 10 steps")}
colours = {name: plots.method_colour("gnndm") for name in compared if name.startswith("Search")}
plots.leads(compared, "Points gained over the classifier alone, with 95% interval", colours)
plt.show()

# %% [markdown]
# ## Findings

# %% tags=["answer"]
fixed, broken = ablation.iloc[list(leads).index(FULL), -2:]
say(
    f"Against its classifier alone, GNNDM's search {in_words(leads[FULL])}. It fixes {fixed:,}",
    f"predictions and breaks {broken:,}, out of {sum(each.size for each in change):,}.",
    notebook.changes(study),
)
say(
    f"Stopping at the elbow, as the authors later did, {in_words(leads[ELBOW])}.",
    f"Holding the code near the prior {in_words(leads['Search with a prior penalty'])}. The",
    "nearest class mean, which needs neither VAE nor classifier,",
    f"{in_words(leads['Nearest class mean'])}.",
)

# %% [markdown]
# There is a reason to expect little. The search sees only the target's *feature*. If the backbone
# has put a target image beside the wrong class, its nearest source feature belongs to the wrong
# class too. This is the gap in the paper's Proposition 3 that [the bounds page](01_bounds.ipynb)
# exposes.
#
# ## Limits
#
# - The paper does not describe its VAE. Ours is small, and a different decoder would search
#   differently.
# - Our way to the elbow has 200 steps, where the authors' has 20,000 shorter ones. At their pace
#   the bend is smaller than float32's rounding, which may then decide where their rule stops.
# - The penalty's weight, `tether`, was set once, by hand, and is not tuned.
# - With one seed, the intervals cover only the test images.
#
# ## Two things to try
#
# ### 1. The price of a code
#
# For one dimension of $z$, the KL divergence from $\mathcal{N}(\mu, \sigma^2)$ to the prior is
# $\tfrac{1}{2}(\mu^2 + \sigma^2 - 1 - \ln \sigma^2)$. Write its sum over the dimensions. Which
# $\mu$ and $\sigma$ cost nothing, and what does the decoder learn from such a code?


# %% tags=["exercise"]
def price(mean, variance):
    # Both have a row for each image. Return one number for each image.
    return ...


# %% tags=["check"]
if notebook.check(
    price(torch.tensor([[1.0, 2], [0, 0]]), torch.tensor([[1.0, 4], [1, 1]])),
    [4 - np.log(2), 0],
    "You are given σ², not its logarithm.",
):
    centres, log_variances = network.vae.encode(held_back)
    say(
        f"Our codes cost {price(centres, log_variances.exp()).mean():.1f} nats each. Naming one of",
        f"{len(classes)} even classes would take {np.log(len(classes)):.1f}.",
    )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def price(mean, variance):
#     return ((mean.square() + variance - 1 - variance.log()) / 2).sum(dim=1)
# ```
#
# Only the prior itself is free, and it is the same for every image. A VAE that pays nothing has
# told its decoder nothing, which is posterior collapse.
#
# </details>

# %% [markdown]
# ### 2. Draw, instead of descending
#
# A code that is *drawn* from the prior cannot stray from it. So here is a search with no gradient:
# decode many draws, and give each target feature the nearest. Guess first: does it fix more than it
# breaks?


# %% tags=["exercise"]
def nearest_drawn(features, candidates):
    # For each row of `features`, return the row of `candidates` that has the largest cosine.
    return ...


# %% tags=["check"]
if notebook.check(
    nearest_drawn(torch.tensor([[1.0, 0], [0, 1]]), torch.tensor([[3.0, 4], [1, 0.1]])),
    [[1, 0.1], [3, 4]],
    "A long candidate can have a large dot product and a small cosine.",
):
    draws = F.normalize(network.vae.decoder(torch.randn(2000, used.latent_size)), dim=1)
    was, now = (
        network.head(each).argmax(dim=1).numpy() == truth
        for each in (unseen, nearest_drawn(unseen, draws))
    )
    say(f"On {target} it fixes {(now & ~was).sum()} predictions and breaks {(was & ~now).sum()}.")

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def nearest_drawn(features, candidates):
#     return candidates[(features @ F.normalize(candidates, dim=1).T).argmax(dim=1)]
# ```
#
# This one does return something like a source feature. But it too sees only where the backbone put
# the image, so it has no way to know that the place is wrong.
#
# </details>

# %% [markdown]
# Next: [did the domains really move closer?](06_distances.ipynb)
