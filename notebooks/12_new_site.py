# ---
# jupyter:
#   jupytext:
#     cell_metadata_filter: tags,title,-all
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
# # A new site
#
# **How well does my model do here, and what would make it better?**
#
# *Running time on two cores: half a minute on digits. For your own images, as long as predicting
# them takes.*
#
# `dgutils assess MODEL PATH --out DIR` runs this page. With no model named, it trains one on three
# domains of digits by ERM, which is ordinary training, and takes it to the fourth.
#
# *In Jupyter, after changing a parameter or any code above the exercises, choose Run ▸ Run All
# Cells. Finished runs are loaded, not trained again.*

# %% tags=["parameters"]
model = ""  # the folder that deploy wrote
images = ""  # a manifest, or a folder, with class folders as far as the labels are known
profile = "laptop"  # of the example on digits

# %%
import json
from pathlib import Path
from tempfile import TemporaryDirectory

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd

from dgutils import Study, UserError, load_model, notebook, plots
from dgutils.model import assess, certify, try_adapting
from dgutils.notebook import listing, say, table

notebook.setup()
if model and images:
    site = assess(load_model(model), images)
elif model or images:
    raise UserError("Give both model and images, or neither.")
else:
    study = Study("digits", profile=profile, methods="erm")
    with TemporaryDirectory() as folder:
        study.export("erm", folder, "optical", study.rehearse(target="optical"))
        there = study.images("optical")
        names = [study.data.class_names[label] for label in there.labels]
        site = assess(load_model(folder), study.data.images[there.rows], names)
    say("This example is on digits, and the new site is optical. Two of the sources are generated.")

card, classes, summary = site.model.card, np.array(site.model.class_names), site.summary()
guess, confidence = site.probabilities.argmax(axis=1), site.probabilities.max(axis=1)
labelled, paths = np.flatnonzero((site.labels >= 0) & ~site.seen), np.array(site.paths)
notebook.output_folder().mkdir(exist_ok=True)
saved = (notebook.output_folder() / "assessment.json").write_text(json.dumps(summary, indent=1))

# %% [markdown]
# ## The answer

# %% tags=["answer"]
first, *others = site.findings()
where = "At this site" if images else "At a new site (the optical digits)"
say(f"{where}, {first[0].lower()}{first[1:]}")
if others:
    say(*others)

# %% [markdown]
# ## Guessing without labels
#
# A model tends to be less sure where it is more often wrong. On the domains that were held out when
# it was made, we found the confidence above which lay just as many images as it got right. The
# share of this site's images above that same **threshold**, capped at 90%, is the estimate. The
# idea is from Garg and others, *Leveraging Unlabeled Data to Predict Out-of-Distribution
# Performance* (2022).
#
# That works only at a site like those on which the threshold was set. So we also measure how far
# this site lies from the training images, in its features and in its appearance. If that is further
# than any held-out domain lay, the site is **out of range**, and there is no estimate.

# %%
calibration, estimate = site.calibration, summary["estimated_accuracy"]
_, ax = plt.subplots(figsize=(7.5, 2.9))
curves = {"This site": (confidence, plots.PALETTE[0])}
if calibration:
    curves[f"The {calibration.kind} images"] = calibration.confidence, plots.GREY
    threshold = 100 * min(calibration.thresholds[0], 1)
    ax.axvline(threshold, color="black", lw=1, ls=":", label="The threshold")
    ax.plot(threshold, estimate, "o", color=plots.PALETTE[0])
for name, (values, colour) in curves.items():
    above = np.linspace(100, 0, len(values), endpoint=False)
    ax.step(100 * np.sort(values), above, color=colour, lw=2, label=name)
ax.set(xlabel="Confidence (%)", ylabel="Images at least so sure (%)", ylim=(0, 103))
ax.legend(loc="lower left")
plt.show()

# %%
(low, high), truth = summary["estimated_range"] or (None, None), summary["accuracy"]
say(
    f"The model is {card['method']} on {card['settings']['backbone']}, trained on",
    f"{listing(card['source_domains'])}. Of this site's images, {np.mean(site.novelty > 0.95):.0%}",
    "look unusual, where 5% of familiar ones do.",
)
if not calibration:
    say("There is no estimate for this site. However sure the model seems, only labels can tell.")
elif len(labelled) == len(guess):
    side = "inside" if low <= truth <= high else "outside"
    say(f"The estimate is {estimate:.1f}% and the truth {truth:.1f}%, which is {side} the range.")

# %% [markdown]
# ## Which images are worth labelling?
#
# Labelling the least confident images can waste effort, if many are alike. So we cluster the
# images, letting the doubtful ones count for more, and take the one in the middle of each cluster.
# These are good to *adapt* with. To *measure* accuracy, label a random sample instead.

# %% tags=["show"]
worth = site.worth_labelling(50)

# %%
listed = {"path": paths[worth], "guess": classes[guess[worth]], "confidence": confidence[worth]}
file = notebook.save_list(pd.DataFrame(listed), "worth-labelling", images)
rows = [worth[start : start + 8] for start in range(0, min(len(worth), 16), 8)]
plots.image_rows(
    [site.pixels(row) for row in rows],
    captions=[[f"{name[:13]}?" for name in classes[guess[row]]] for row in rows],
)
say(f"{file.name} ranks {len(worth)} of them. Below each image is the model's guess.")

# %% [markdown]
# ## With labels: where does it fail?
#
# **Recall** is the share of a class's images that the model finds. **Precision** is the share of
# its answers with that name that are right. In the confusion matrix, each row is a true class, and
# whatever lies off the diagonal is a mistake.

# %%
if len(labelled):
    counts = np.zeros((len(classes), len(classes)), int)
    np.add.at(counts, (site.labels[labelled], guess[labelled]), 1)
    right = pd.Series(100 * counts.diagonal())
    by_class = pd.DataFrame({"Class": classes, "Images": counts.sum(axis=1)})
    by_class = by_class.assign(
        Recall=right / counts.sum(axis=1), Precision=right / counts.sum(axis=0)
    )
    file = notebook.save_list(by_class := by_class.sort_values("Recall"), "accuracy-by-class")
    table(by_class.head(40), 0)
    say(
        f"The weakest class is {by_class['Class'].iloc[0]}." * bool(by_class["Recall"].min() < 100),
        "The mean recall, or balanced accuracy,",
        f"is {by_class['Recall'].mean():.1f}%. {file.name} has every class.",
    )

    some = np.sort(by_class.index[:40])
    shown, side = counts[np.ix_(some, some)], min(7.5, 2.6 + 0.2 * len(some))
    _, ax = plt.subplots(figsize=(side, side))
    shares = shown / counts.sum(axis=1).clip(1)[some, None]
    ax.imshow(shares**0.5, cmap="Blues", vmin=0, vmax=1)
    for row, column in np.argwhere(shown):
        colour = "white" if shares[row, column] > 0.4 else "black"
        size = 8 if len(some) < 16 else 6
        ax.text(column, row, shown[row, column], ha="center", va="center", c=colour, size=size)
    ticks = range(len(some)), [plots.plain(name[:18]) for name in classes[some]]
    ax.set_xticks(*ticks, rotation=90 * (max(map(len, classes)) > 2), size=8)
    ax.set_yticks(*ticks, size=8)
    ax.set(xlabel="The model's answer", ylabel="True class")
    plt.show()
else:
    say("No image has a label. Put some into folders that are named after their classes.")

# %% [markdown]
# ### Why did it say that?
#
# Each row is one of its most confident mistakes, beside the training images that it found most
# alike. If they do look alike, the training set may lack such cases. If the model seems right,
# check the label.

# %%
wrong = labelled[guess[labelled] != site.labels[labelled]]
if len(wrong := wrong[np.argsort(-confidence[wrong])][:6]):
    nearest = [site.nearest(row) for row in wrong]
    plots.image_rows(
        [
            [own, *(p for _, p in near)]
            for own, near in zip(site.pixels(wrong), nearest, strict=True)
        ],
        [f"{classes[site.labels[row]][:16]},\ncalled {classes[guess[row]][:16]}" for row in wrong],
        ["The mistake", "Nearest in training"],
        [
            [Path(paths[row]).name[-16:], *(name[:16] for name, _ in near)]
            for row, near in zip(wrong, nearest, strict=True)
        ],
    )
    if all(picture is None for near in nearest for _, picture in near):
        say("Only their classes are known: a model holds no pictures, and none is cached here.")
else:
    say("There is no known mistake to show.")

# %% [markdown]
# ## Can it adapt?
#
# Two old tricks need no labels. **Prototypes** moves each class's mean feature towards the images
# that the model believes are of that class. **Statistics** gives batch normalisation this site's
# means and variances, or, in a backbone that has none, recentres the features.
#
# Both rest on a guess. The first trusts the model's own answers, mistakes included. The second
# takes any change in the average image for a change of style, though it may be a change in which
# classes turn up. So we also try a **lopsided** site, which has only a third of the classes.
#
# Against them we set **a few labels**, as `dgutils adapt` uses them. It refits the classifier on
# those images together with the training features that the model remembers. Up to fifty are chosen
# from half of the labelled images, and every way is scored on the other half.


# %%
notebook.show_source(try_adapting)
present = np.unique(site.labels[labelled])
sites = {"This site": labelled, "Lopsided": labelled[np.isin(site.labels[labelled], present[::3])]}
outcomes = pd.DataFrame(
    {name: try_adapting(site.take(r)) for name, r in sites.items() if len(r) >= 20}
)
if outcomes.empty:
    say("It takes twenty labelled images to tell whether adapting helps or hurts.")
else:
    table(outcomes := outcomes.round(1))
    change = (outcomes - outcomes.iloc[0]).iloc[1:].stack()
    harms = [
        f"{way.lower()} on {'this site' if where == 'This site' else 'the lopsided site'}"
        f" ({points:.1f} points)"
        for (way, where), points in change[change < -1].items()
    ]
    say(
        f"Accuracy is in percent, on {len(labelled) // 2:,} images for this site, so a small",
        "difference may be chance.",
        f"Adapting hurts with {listing(harms)}." if harms else "No way loses more than a point.",
    )

# %% [markdown]
# Without labels you cannot tell whether adapting has helped or hurt. That is why `dgutils adapt`
# asks for a few, and tests itself on them by cross-validation.
#
# ## A threshold that you can promise
#
# No threshold that was set elsewhere can guarantee an accuracy here. A *random* sample of this
# site's labelled images can. Suppose that the accepted answers were only 95% right. The chance that
# 59 of them hold no mistake is $0.95^{59}$, or under 5%. So 59 without a mistake **certify** 95%.
# `dgutils certify` accepts more and more of the sample, most confident first, until such a test
# fails.

# %%
if len(np.unique(site.units[labelled])) >= 60:
    sample = certify(site).calibrations[0]
    rows = []
    for wanted in (0.9, 0.95, 0.99):
        taken = sample.confidence >= sample.least_confidence(wanted)
        right = 100 * sample.right[taken].mean() if taken.any() else np.nan
        rows.append([str(wanted), 100 * taken.mean(), right])
    table(pd.DataFrame(rows, columns=["Certified accuracy", "Accepted (%)", "Right (%)"]))
    say(f"That is from {len(sample.right):,} labelled images, if they are a random sample.")
else:
    say("It takes about sixty labelled images to certify 95%, and three hundred to certify 99%.")

# %% # [markdown]
# ## Findings

# %%
if outcomes.empty and len(labelled):
    say(f"{truth:.0f}% of the {len(labelled)} labelled images are right. That is too few to go by.")
elif outcomes.empty and not calibration:
    say("The accuracy here is unknown. Label 100 new images, drawn at random, to measure it.")
elif outcomes.empty:
    say(f"The accuracy here is probably between {low:.0f}% and {high:.0f}%. Labels would tell.")
else:
    here = outcomes["This site"]
    say(
        f"On the half kept for testing, the model scores {here['As it is']:.1f}% as it is,",
        f"and {here['A few labels']:.1f}% after up to 50 labels. Without labels, adapting gives",
        f"{here['Prototypes']:.1f}% by prototypes, and {here['Statistics']:.1f}% by statistics.",
    )

# %% [markdown]
# ## Limits
#
# - The range comes from a handful of held-out domains, and is no confidence interval.
# - The estimate cannot see a mistake that the model is sure of: a new class, a misleading
#   background, or a site that labels by other rules.
# - Images of one patient or object count as one only if they are near-copies, or if a manifest says
#   whose they are.
#
# ## Two things to try

# %% [markdown]
# ### 1. How many labels would settle it?
#
# Measure an accuracy $p$ on $n$ random images, and its 95% interval reaches about
# $2 \sqrt{p (1 - p) / n}$ each way. How many images must you label to bring that down to `margin`?
# Guess first, for an accuracy of 0.9 and a margin of 0.02.


# %% tags=["exercise"]
def labels_needed(accuracy, margin):
    # Both are shares, from 0 to 1. Solve for n.
    return ...


# %% tags=["check"]
if notebook.check(
    labels_needed(0.9, 0.02),
    lambda n: np.allclose([n, labels_needed(0.5, 0.05)], [900, 400], atol=1.01),
    "Square both sides of margin = 2 √(p (1 − p) / n).",
):
    likely = np.clip((estimate or 50) / 100, 0.1, 0.9)  # it fails near 0 and 1
    say(
        f"At an accuracy of {likely:.0%}, a margin of 5 points takes about",
        f"{labels_needed(likely, 0.05):,.0f} labels, and one of 1 point about",
        f"{labels_needed(likely, 0.01):,.0f}. This site has {len(labelled):,}.",
    )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def labels_needed(accuracy, margin):
#     return 4 * accuracy * (1 - accuracy) / margin**2
# ```
#
# Half the margin takes four times the labels. They must be a random sample: the images that are
# worth labelling for adapting were picked for being doubtful.
#
# </details>

# %% [markdown]
# ### 2. Try to fool the estimate
#
# Run `dgutils assess` on a folder that has nothing to do with your task. No answer there can be
# right. Is the site out of range? How sure is the model all the same?
#
# Next: [turn up a shift until the model breaks](13_shortcut.ipynb).
