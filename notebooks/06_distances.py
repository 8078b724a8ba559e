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
# # Distances between domains
#
# **Did the domains move closer, and the classes apart?**
#
# *Running time on two cores: about half a minute on digits, after the previous pages.*
#
# Both papers tell the same story. The [bound](01_bounds.ipynb) on target error has a term for the
# distance between domains, their loss shrinks that distance, and so the error falls. So far we have
# looked only at the error. On this page we check the middle of the story.

# %% tags=["parameters"]
data = "digits"  # a known name, a folder or a manifest
backbone = "auto"
profile = "laptop"  # or "smoke", or "paper"
methods = ["erm", "dascl", "ddmn"]
targets = "all"  # the pictures leave out the first
seeds = [0]
settings = {}  # any other setting, such as {"steps": 500}

# %%
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from dgutils.distances import a_distance
from sklearn.manifold import TSNE
from sklearn.metrics import silhouette_score
from sklearn.preprocessing import normalize

from dgutils import Study, bounds, notebook, plots
from dgutils.notebook import listing, say, table

notebook.setup()
study = Study(data, backbone, profile, methods, targets, seeds, settings)
target, classes, domains = study.targets[0], study.data.class_names, study.data.domain_names
notebook.introduce(study)


def by_domain(method, target):
    """Each domain's features and labels, for images that the network did not train on."""
    arrays = study.run(method, target).arrays
    features, labels, origins = (
        np.concatenate([arrays[f"val_{key}"], arrays[f"target_{key}"]])
        for key in ("features", "labels", "domains")
    )
    unit = normalize(features)  # as both losses see them
    return {domains[at]: (unit[origins == at], labels[origins == at]) for at in np.unique(origins)}


spaces = {method: by_domain(method, target) for method in study.methods}

# %% [markdown]
# ## A first look
#
# **t-SNE** flattens features to a plane, keeping near neighbours near. Each column is one method,
# drawn twice, as in DASCL's Fig. 5. We hope for clean clusters when we colour by class, and for a
# thorough mix when we colour by domain.

# %%
flattened, separation = [], {}
for method, space in spaces.items():
    picks = {
        name: np.random.default_rng(0).permutation(len(space[name][1]))[: 480 // len(space)]
        for name in space
    }
    features, labels = (
        np.concatenate([space[name][part][picks[name]] for name in space]) for part in (0, 1)
    )
    flatten = TSNE(perplexity=min(30, len(labels) / 4), max_iter=400, random_state=0)
    x, y = flatten.fit_transform(features).T.astype(float)
    origins = np.repeat(list(picks), [len(rows) for rows in picks.values()])
    about = {"method": method, "domain": origins, "class": np.array(classes)[labels]}
    flattened.append(pd.DataFrame(about | {"x": x, "y": y}))
    separation[method] = silhouette_score(features, labels, metric="cosine")
points = pd.concat(flattened, ignore_index=True)
notebook.save_table(points, "t-sne", 2)
figure = plots.t_sne(points, classes, domains, target)
notebook.save_figure(figure, "t-sne")
plt.show()
say(
    "The silhouette measures how far the classes stand apart in the full space, from −1 to 1. It",
    "is",
    listing(f"{value:.2f} for {method}" for method, value in separation.items()) + ".",
)

# %% [markdown]
# Do not lean on the lower row. t-SNE keeps the largest differences and discards the small ones, so
# domains can look mixed and still be easy to tell apart.
#
# ## A distance that we can measure
#
# Two domains are close if no classifier can tell which of them a feature came from. So train one to
# try. If its error on held-out features is $\varepsilon$, the **A-distance** is
#
# $$d_A = 2\,(1 - 2\varepsilon).$$
#
# It is 0 when the classifier is guessing, and 2 when it never errs. Ours is linear, gets equally
# many features from each side, and is scored by cross-validation.

# %%
notebook.show_source(a_distance)

# %% [markdown]
# ### A trap: class shares
#
# Suppose the features are perfect: one point for each class, with no trace of the domain. If one
# domain has more dogs, “dog” is still a clue to the domain. The distance cannot fall below
# $\sum_c |p_c - q_c|$, where $p$ and $q$ are the two domains' class shares. Drawing the same number
# of each class from both sides removes that floor.

# %% tags=["show"]
first, second = np.repeat([0, 1], [900, 100]), np.repeat([0, 1], [500, 500])
perfect = np.eye(2)[first], np.eye(2)[second]

floor = bounds.collapsed_divergence([0.9, 0.1], [0.5, 0.5])
raw, balanced = a_distance(*perfect, limit=1000), a_distance(*perfect, labels=(first, second))

# %%
say(
    f"For perfect features with class shares of 90:10 and 50:50, the floor is {floor:.2f}.",
    f"We measure {raw:.2f} raw, and {balanced:.2f} with the classes balanced.",
)

# %% [markdown]
# ## Every pair of domains
#
# > **The claim (DASCL, Fig. 6).** The A-distance between each pair of domains is lower under
# > DASCL's features than under ERM's.
#
# Pairs that include the unseen target are starred. The losses act only on the others.

# %%
pairs = sorted(combinations(spaces[study.methods[0]], 2), key=lambda pair: target in pair)[-15:]
distances = pd.DataFrame(
    {
        "method": method,
        "pair": f"{a}–{b}" + " *" * (target in (a, b)),
        "kind": "to the target" if target in (a, b) else "between sources",
        "Raw": a_distance(space[a][0], space[b][0]),
        "Class-balanced": a_distance(space[a][0], space[b][0], (space[a][1], space[b][1])),
    }
    for method, space in spaces.items()
    for a, b in pairs
)
figure, axes = plt.subplots(1, 2, figsize=(7.5, 1.3 + 0.36 * len(pairs)), sharey=True)
for ax, column in zip(axes, ("Raw", "Class-balanced"), strict=True):
    for place, (method, rows) in enumerate(distances.groupby("method", sort=False)):
        heights = np.arange(len(rows)) + 0.8 * ((place + 0.5) / len(spaces) - 0.5)
        ax.barh(
            heights,
            rows[column],
            0.8 / len(spaces),
            color=plots.method_colour(method),
            label=plots.plain(method),
        )
    ax.set(title=column, xlabel="A-distance", xlim=(0, 2))
axes[0].set_yticks(range(len(rows)), map(plots.plain, rows["pair"]))
axes[0].invert_yaxis()
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=len(spaces))
notebook.save_figure(figure, "a-distances")
plt.show()
means = distances.pivot_table("Class-balanced", "method", "kind", sort=False)
table(means.add_prefix("Balanced, ").rename_axis(index="Method", columns=None).reset_index(), 2)
notebook.save_table(distances, "a-distances", 2)

# %% [markdown]
# ## Does the distance predict the error?
#
# DASCL's Eq. 1 bounds the target error by the source error, plus half the mean distance from the
# sources to the target, plus terms that cannot be observed:
#
# $$\varepsilon_T \le \varepsilon_S + \tfrac{1}{2}\, \bar d + \theta + \text{a sampling term}.$$
#
# We can estimate the first two, with the A-distance standing in for the divergence. Their sum is an
# estimate of part of a bound. **It is not a guarantee.**

# %%
rows = []
for method in study.methods:
    for name in study.targets:
        space, arrays = by_domain(method, name), study.run(method, name).arrays
        source, unseen = (
            100
            * np.mean(arrays[f"{part}_probabilities"].argmax(axis=1) != arrays[f"{part}_labels"])
            for part in ("val", "target")
        )
        apart = pd.Series(
            [a_distance(space[other][0], space[name][0]) for other in space if other != name]
        )
        rows.append([method, name, source, 100 * apart.mean() / 2, unseen])
terms = pd.DataFrame(
    rows, columns=["Method", "Target", "Source error", "Half the distance", "Target error"]
)
terms.insert(4, "Sum", terms["Source error"] + terms["Half the distance"])

_, ax = plt.subplots(figsize=(7.5, 3.6))
markers = dict(zip(study.targets, np.resize(list("os^DvP"), len(study.targets)), strict=True))
for _, row in terms.iterrows():
    ax.scatter(
        row["Sum"],
        row["Target error"],
        color=plots.method_colour(row["Method"]),
        marker=markers[row["Target"]],
    )
for method in study.methods:
    ax.plot([], [], lw=6, color=plots.method_colour(method), label=plots.plain(method))
for name, marker in markers.items():
    ax.scatter([], [], color="white", edgecolors="black", marker=marker, label=plots.plain(name))
ax.axline((0, 0), slope=1, color="black", lw=1, ls="--", label="a tight bound")
ax.set(xlabel="Source error + half the A-distance (%)", ylabel="Measured target error (%)")
ax.set(xlim=(0, None), ylim=(0, 1.5 * terms["Target error"].max() + 1))
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
plt.show()
table(terms.groupby("Method", sort=False).mean(numeric_only=True).reset_index())

# %% [markdown]
# ## Findings

# %%
baseline, *others = study.methods
for method in others:
    if {method, baseline} <= set(means.index):
        changes = (
            f"from {means.loc[baseline, kind]:.2f} to {means.loc[method, kind]:.2f} {kind}"
            for kind in means
        )
        by_pair = distances.pivot(index="pair", columns="method", values="Class-balanced")
        say(
            f"Going from {baseline} to {method}, the class-balanced distance goes",
            f"{listing(changes)}. It is lower for {(by_pair[method] < by_pair[baseline]).sum()} of",
            f"{len(by_pair)} pairs.",
        )
agreement = terms["Sum"].corr(terms["Target error"], method="spearman")
say(
    f"The observable terms add up to {terms['Sum'].mean():.0f}% on average, where the measured",
    f"target error is {terms['Target error'].mean():.0f}%.",
    f"Over {len(terms)} runs, their rank correlation is {agreement:.2f}." if len(terms) > 3 else "",
)

# %% [markdown]
# A domain can be easy to *recognise* from directions that the classifier never uses. The bound must
# allow for every classifier, so it charges for those directions too. That is why it can be so
# loose.
#
# ## Limits
#
# - A linear classifier on a few hundred features gives a *lower* estimate. A stronger one could
#   find more.
# - DDMN's features are narrower than the others', which by itself leaves a domain less room to
#   show.
# - These are the first seed's runs. A distance from so few features is uncertain by a tenth or two.
#
# ## Two things to try
#
# 1. Add `"mmld"` to `methods`. It trains *against* a domain classifier. Does attacking the distance
#    directly shrink it more, and does accuracy follow?
# 2. In `by_domain`, replace the features with the class probabilities. How much of the distance is
#    left in the directions that decide the label?
#
# Next: [which of the papers' claims survive error bars?](07_ablations.ipynb)
