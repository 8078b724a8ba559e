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
# # Your own images
#
# **Which method should I ship for my images, and how far can I trust it?**
#
# *Running time on two cores: under a minute on digits, after the previous pages. For six thousand
# photographs, about twenty minutes.*
#
# You have labelled images from a few hospitals, farms or cameras, and the model will be used at
# another. Set `data` to a folder laid out as `domain/class/image`, or to a manifest. This page
# checks the images, rehearses the move to a new domain with each of yours in turn, recommends a
# method, and exports a model.
#
# For photographs, the default backbone is a frozen DINOv2-small. Its features are computed once,
# and each method then trains a small adapter on them in seconds.

# %% tags=["parameters"]
data = "digits"  # a known name, a folder or a manifest
backbone = "quick"
profile = "laptop"  # or "smoke", or "paper"
methods = ["erm", "erm+aug", "erm+cl", "dascl", "ddmn", "gnndm"]  # simplest first
targets = "all"
seeds = [0]
settings = {"views": 1, "augmented_images": 100}  # for a frozen backbone

# %%
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from dgutils.audit import audit

from dgutils import Study, UserError, load_model, notebook, plots
from dgutils.notebook import gain, in_words, listing, say, table

notebook.setup()
study = Study(data, backbone, profile, methods, targets, seeds, settings)
classes, domains, used = study.data.class_names, study.data.domain_names, study.settings
notebook.introduce(study)

# %% [markdown]
# ## Look before you train
#
# Most bad models begin as bad data. Here is a random handful from each domain, as the network will
# see it. Look for anything that gives the class away for the wrong reason, such as a ruler, a
# watermark or a border.

# %%
random = np.random.default_rng(0)
sheet = [random.permutation(study.images(name).rows)[:8] for name in domains[:12]]
plots.image_rows(
    [list(np.asarray(study.data.images[rows])) for rows in sheet],
    domains,
    captions=[[classes[label][:14] for label in study.data.labels[rows]] for rows in sheet],
)

# %% [markdown]
# The audit is the one that `dgutils check` prints. It looks for missing classes, unequal class
# shares, duplicates, and patients or other groups that span domains. It also says which files were
# left out, and what reading the others threw away.

# %%
found = audit(study.data)
table(found.table().head(40).reset_index())
say(found.accounts()[0])
for concern in found.concerns() or ["The audit found nothing of concern."]:
    say(concern)

# %% [markdown]
# ## Which augmentations suit these images?
#
# The [realism test](02_realism.ipynb) adds to the usual mild augmentation whatever the baseline
# model can see through. It runs afresh for each held-out domain, on the other domains alone.

# %%
if study.obstacle("erm+aug"):
    say("Only one clean view is cached, so nothing is augmented. Set views to 1 to change that.")
else:
    tests = {name: study.derivation(name) for name in study.targets}
    table(
        notebook.policy_table(
            {f"Without {name}": test.policies["tuned"] for name, test in tests.items()}
        )
    )
    say(
        f"To save time, each sweep used at most {max(test.n_images for test in tests.values())}",
        "validation images, so these magnitudes are rough.",
        f"At most {used.augmented_images} images of each domain were augmented." * used.frozen,
    )

# %% [markdown]
# ## Rehearse the move
#
# Each method is trained with one domain left out, and scored on it. The **worst** domain deserves
# as much attention as the average, since you do not get to choose where the model goes next.

# %% tags=["show"]
results = study.compare()

# %%
metric = study.sources(None).resolve(used).metric  # accuracy, unless a class is rare
if results[metric].isna().any():
    metric = "balanced_accuracy"  # a domain with one class has no AUC
label = metric.replace("_", " ").replace("auc", "AUC")
scores = notebook.by_target(results, metric)
average, worst = scores.iloc[:, -1], scores.iloc[:, :-1].min(axis=1)
commonest = np.bincount(study.data.labels).max() / len(study.data.labels)
blind = {"accuracy": 100 * commonest, "auc": 50}.get(metric, 100 / len(classes))
say(f"The score is {label}, in percent. Ignoring the images would get about {blind:.0f}.")
table(pd.concat([scores, worst.rename("Worst")], axis=1))
untaught = {}  # for each target, its classes that no other domain could teach
for name in study.targets:
    labels = np.setdiff1d(study.images(name).labels, study.sources(name).train.labels)
    untaught[name] = [classes[index] for index in labels]
    if untaught[name]:
        say(
            f"With {name} left out, {listing(untaught[name][:10])} had no training images,",
            "so 0% there is unavoidable. That lowers its score, and says nothing about the shift.",
        )
    if metric != "accuracy" and (lacking := found.missing_classes.get(name)):
        say(f"The score on {name} does not test {listing(lacking[:10])}, of which it has none.")

# %% [markdown]
# ## Which method?
#
# The top average is partly luck. So we ask which methods are *clearly* behind it, with a paired
# bootstrap over the held-out images, and among the rest we take the first in `methods`, which are
# listed simplest first.

# %% tags=["show"]
best = average.idxmax()
behind = {method: gain(study, method, best, metric) for method in study.methods}
contenders = [method for method, lead in behind.items() if not lead.high < 0]
chosen = contenders[0]

# %%
colours = {method: plots.method_colour(method) for method in behind}
plots.leads(behind, "Points against the top average, with 95% interval", colours)
plt.show()
runner_up = average.drop(best).idxmax() if len(average) > 1 else None
say(
    f"Recommended: {chosen}.",
    f"These images cannot tell {listing(contenders)} apart, so the simplest is taken."
    if len(contenders) > 1
    else "",
    f"Against {runner_up}, it {in_words(gain(study, best, runner_up, metric))}."
    if runner_up and len(contenders) == 1
    else "",
    "Its score is optimistic, because it was chosen on these same folds.",
)

# %% [markdown]
# ## Where does it fail?
#
# From here on we follow the recommended method, always on images from a domain that it had not
# seen, and only for classes that it had been taught. First, the share of each class that it
# recognises.

# %%
held_out = [study.run(chosen, name).arrays for name in study.targets]
rows, truth, origin, probabilities = (
    np.concatenate([arrays[f"target_{key}"] for arrays in held_out])
    for key in ("rows", "labels", "domains", "probabilities")
)
taught = [classes[c] not in untaught[domains[d]] for c, d in zip(truth, origin, strict=True)]
if not any(taught):
    raise UserError("No class occurs in two domains, so there is nothing to rehearse.")
rows, truth, origin, probabilities = (each[taught] for each in (rows, truth, origin, probabilities))
guess, confidence = probabilities.argmax(axis=1), probabilities.max(axis=1)
frame = pd.DataFrame(
    {
        "class": np.array(classes)[truth],
        "domain": np.array(domains)[origin],
        "right": 100.0 * (guess == truth),
        "confidence": 100.0 * confidence,
    }
)
recall = frame.pivot_table("right", "class", "domain").rename_axis(columns=None)
table(recall.loc[recall.min(axis=1).nsmallest(25).index].reset_index(), 0)
weakest_class, weakest_domain = recall.stack().idxmin()
say(
    f"The weakest spot is {weakest_class} in {weakest_domain}, at {recall.min(axis=None):.0f}%.",
    "The weakest classes come first.",
)

# %% [markdown]
# ### Can you believe its confidence?
#
# A model is **calibrated** if, of the images on which it is 80% sure, it gets 80% right. Points
# below the diagonal are overconfidence. The **calibration error** is the mean distance from the
# diagonal, weighted by the number of images.

# %%
_, ax = plt.subplots(figsize=(7.5, 3.6))
for name, own in frame.groupby("domain"):
    bins = own.groupby(np.minimum(own["confidence"] // 10, 9))[["confidence", "right"]]
    points, sizes = bins.mean(), bins.size()
    error = np.average((points["confidence"] - points["right"]).abs(), weights=sizes)
    points = points[sizes >= min(10, sizes.max())]
    colour, text = plots.colours(domains)[name], f"{plots.plain(name)}: error {error:.1f}"
    ax.plot(points["confidence"], points["right"], "o-", markersize=4, color=colour, label=text)
ax.plot([0, 100], [0, 100], color="black", lw=1, ls=":")
ax.set(xlabel="Confidence (%)", ylabel="Right (%)", aspect="equal")
ax.legend(loc="center left", bbox_to_anchor=(1.03, 0.5))
plt.show()
sure = frame[frame["confidence"] >= 90]
say(
    f"On unseen domains its mean confidence is {frame['confidence'].mean():.0f}%, and it is right",
    f"on {frame['right'].mean():.0f}%.",
    f"It is at least 90% sure of {len(sure) / len(frame):.0%} of the images.",
    f"Of those it gets {sure['right'].mean():.0f}% right." if len(sure) else "",
)

# %% [markdown]
# ### Its most confident mistakes
#
# Check the labels of these. A confident “mistake” is often a mislabelled image.

# %%
mistakes = [index for index in np.argsort(-confidence) if guess[index] != truth[index]][:8]
if mistakes:
    plots.image_rows(
        [list(np.asarray(study.data.images[rows[mistakes]]))],
        column_labels=[classes[label][:14] for label in truth[mistakes]],
        captions=[[f"{classes[label][:14]}?" for label in guess[mistakes]]],
    )
    listed = frame.iloc[mistakes].assign(
        file=[Path(study.data.paths[row]).name for row in rows[mistakes]],
        predicted=np.array(classes)[guess[mistakes]],
    )
    table(listed[["domain", "class", "file", "predicted", "confidence"]])

# %% [markdown]
# ## Refit and export
#
# The final model trains on every domain, so no domain is left to test it on. The rehearsal above is
# your estimate.

# %% tags=["show"]
folder = study.export(chosen, notebook.model_folder())
model = load_model(folder)

# %%
say(
    f"The folder “{folder.name}” now holds {model.card['method']}, trained on",
    f"{listing(model.card['source_domains'])}. It takes",
    f"{sum(file.stat().st_size for file in folder.glob('[!.]*')) / 1e6:.0f} MB, and needs neither",
    "the network nor these images.",
)

# %% [markdown]
# ```sh
# dgutils predict out/deploy/model new_images/ > predictions.csv
# ```
#
# Each prediction comes with a **novelty** from 0 to 1: the share of your own validation images that
# look less unusual. Familiar images spread evenly over that range. If many new ones score above
# 0.95, the command warns you, and you should label a few and check.
#
# ## Findings

# %%
hardest = scores.loc[chosen].iloc[:-1].idxmin()
untested = [classes[index] for index in study.sources(None).unvalidated]
say(
    f"With a domain left out, {chosen} scored {average[chosen]:.1f} in {label} on average, and",
    f"{worst[chosen]:.1f} on the worst, {hardest}.",
    f"That figure is too low, since only {hardest} could teach {listing(untaught[hardest][:10])}."
    if untaught[hardest]
    else "Plan for the lower figure.",
    f"Its validation score, {model.card['val_score']:.1f}, is for familiar domains only.",
    f"No image of {listing(untested[:10])} could be spared for validation." * bool(untested),
    "On that worst domain it does little better than ignoring the images."
    * bool(worst[chosen] < blind + 5 and not untaught[hardest]),
)

# %% [markdown]
# ## Limits
#
# - A new domain can be worse than the worst of yours. With two or three domains, this is a very
#   small sample.
# - The intervals cover the images, and not the luck of training. Set several `seeds` before you act
#   on a small lead.
# - A backbone pretrained on the web has probably seen styles like yours, and perhaps your very
#   images if they are public.
# - Low novelty does not make a prediction right, and the model has no way to answer “none of
#   these”.
#
# ## Two things to try
#
# 1. Predict a folder of images that have nothing to do with your task, and look at both the
#    confidence and the novelty.
# 2. If your images are far from everyday photographs, set `backbone = "resnet18"`, which is
#    fine-tuned. It takes much longer. Is it better?
#
# Next: [where does the time go?](10_speed.ipynb)
