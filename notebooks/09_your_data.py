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
# *Running time on two cores: under a minute on digits, after the previous pages. For four thousand
# photographs, about eight minutes.*
#
# Set `data` to a folder laid out as `domain/class/image`, or to a manifest. The answer comes first,
# and the rest of the page is the evidence for it. Unless you name other `methods`, it compares:
#
# - `erm`, or empirical risk minimisation, which is ordinary training.
# - [`dascl`](03_dascl.ipynb), which adds realistic augmentation and a contrastive loss. It is from
#   Le, Akmeliawati and Carneiro, *Combining Data Augmentation and Domain Distance Minimisation to
#   Reduce Domain Generalisation Error* (DICTA 2021).
# - [`mixup`](11_rivals.ipynb), which trains on blends of images. It is from Zhang, Cisse, Dauphin
#   and Lopez-Paz, *mixup: Beyond Empirical Risk Minimization* (2018).
#
# *In Jupyter, after changing a parameter or any code above the exercises, choose Run ▸ Run All
# Cells. Finished runs are loaded, not trained again.*

# %% tags=["parameters"]
data = "digits"  # a known name, a folder or a manifest
backbone = "quick"  # for photographs, a frozen dinov2-small. siglip-base is stronger and slower
profile = "laptop"  # or "smoke", or "paper"
methods = "quick"  # or a list, simplest first
targets = "all"
seeds = [0]
settings = {"views": "auto", "augmented_images": 100}  # views=1 searches for augmentations
most_folds = 6  # with more domains than this, each run leaves out several

# %%
from dataclasses import replace
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from dgutils.audit import audit

from dgutils import Study, bad_data, load_model, notebook, plots
from dgutils.notebook import gain, in_words, listing, say, table
from dgutils.sources.scores import score

notebook.setup()
study = Study(data, backbone, profile, methods, targets, seeds, settings)
classes, domains, used = study.data.class_names, study.data.domain_names, study.settings

# Rehearse: every method predicts each domain without having seen it.
rehearsal, found = study.rehearse(most_folds), audit(study.data)
label_shift = any(concern.startswith("Label shift") for concern in found.concerns())
if label_shift and rehearsal.metric == "accuracy" and used.metric == "auto":
    rehearsal = replace(rehearsal, metric="balanced_accuracy")  # as the audit advises
metric, scores = rehearsal.metric, rehearsal.scores()
average, worst = scores.mean(axis=1), scores.min(axis=1)

# Choose, refit on every domain, calibrate, and export.
contenders = notebook.contenders(study, rehearsal)
chosen = contenders[0]
folder = study.export(chosen, notebook.model_folder(), rehearsal=rehearsal)
model = load_model(folder)
suspects = bad_data.suspects(study, rehearsal, chosen)

# %% [markdown]
# ## The answer

# %% tags=["answer"]
label = metric.replace("_", " ").replace("auc", "AUC")
commonest = np.bincount(study.data.labels).max() / len(study.data.labels)
blind = {"accuracy": 100 * commonest, "auc": 50}.get(metric, 100 / len(classes))
held_out = pd.DataFrame(
    {
        "row": rehearsal.rows,
        "domain": np.array(domains)[rehearsal.domains],
        "class": np.array(classes)[rehearsal.labels],
        "predicted": np.array(classes)[rehearsal.probabilities[chosen][0].argmax(axis=1)],
        "sureness": rehearsal.probabilities[chosen][0].max(axis=1),
    }
)
untaught = held_out[~rehearsal.taught].groupby("domain")["class"].unique()
held_out = held_out[rehearsal.taught].assign(right=lambda f: 100.0 * (f["predicted"] == f["class"]))
recall = held_out.pivot_table("right", "class", "domain").rename_axis(columns=None)
hardest, (weakest_class, weakest_domain) = scores.loc[chosen].idxmin(), recall.stack().idxmin()
calibration, verdict = model.calibration, model.card["verdict"]
accepted = calibration.confidence >= calibration.least_confidence(0.99)
pairs = suspects.duplicates
spanning = pairs[pairs["domain"] != pairs["other_domain"]]
balanced = rehearsal.scores("balanced_accuracy").loc[chosen]
also_balanced = label_shift and metric != "balanced_accuracy"

final = study.run(chosen, None).arrays
familiar = score(metric, final["val_probabilities"], final["val_labels"])
at_home = f"On new images from your own domains, it scores about {familiar:.0f}%."

choice, reason = f"{chosen} on {used.backbone}", model.card["verdict_reason"]
if verdict == "unknown":
    say(f"No promise can be made for {study.data.name}: the scores on this page are void.", reason)
else:
    say(
        f"For {study.data.name}, ship {choice}."
        if verdict == "ship"
        else f"Do not ship this to a new site, though the best choice is {choice}. {reason}",
        f"Expect about {model.card['expected_score']:.0f}% {label} at a new site.",
    )
    say(
        f"That is the mean over the domains that were left out. The worst, {hardest}, had",
        f"{worst[chosen]:.0f}%.",
        f"That is too low, since only {hardest} could teach {listing(untaught[hardest][:10])}."
        if hardest in untaught
        else "Plan for that.",
        at_home if np.isfinite(familiar) else "",
        f"The domains' class shares differ. Its balanced accuracy averages {balanced.mean():.0f}%."
        * also_balanced,
    )
    say(
        f"It fails most on {weakest_class} in {weakest_domain}, and recognises"
        f" {recall.min(axis=None):.0f}% of those."
        if recall.min(axis=None) < 100
        else "It made no mistake on the held-out domains.",
        f"Of the held-out images, {accepted.mean():.0%} were confident enough to be 99% right."
        if accepted.any()
        else "The held-out domains give no threshold at which it is 99% right.",
    )
say(
    f"Images with the same {study.data.unit_name} were never on both sides of a score."
    * bool(study.data.unit_name and verdict != "unknown"),
    f"Labels that look wrong: {len(suspects.labels):,}. Pairs of near-copies: {len(pairs):,}.",
    f"Other concerns about the data: {len(found.concerns())}." * bool(found.concerns()),
)
say(
    f"Running this page writes the model to a folder, “{folder.name}”, beside its other files.",
    "It has no plain forward pass, so it cannot be written as ONNX." * (not study.is_plain(chosen)),
)

# %% [markdown]
# ## The data
#
# Many bad models begin as bad data. Here is a random handful from each domain, as the network sees
# it. Look for anything that gives the class away for the wrong reason, such as a ruler, a watermark
# or a border.

# %%
notebook.introduce(study)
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
table(found.table().iloc[:40, :12].reset_index())
say(found.accounts()[0])
for concern in found.concerns() or ["The audit found nothing of concern."]:
    say(concern)

# %% [markdown]
# ### Labels that look wrong
#
# Each image is judged by a linear classifier that learnt from the other images, its own domain's
# among them, with every class counting the same. A label is suspect if that classifier is sure of
# another class. A hard image looks the same to it as a wrong label, so read the list from the top,
# and stop when it no longer finds errors.

# %%
file = notebook.save_list(
    suspects.labels.drop(columns="row"), "suspected-labels", study.data.source
)
if len(top := suspects.labels.head(8)):
    plots.image_rows(
        [list(np.asarray(study.data.images[top["row"]]))],
        column_labels=list(top["label"].str[:11]),
        captions=[list(top["suggested"].str[:13] + "?")],
    )
say(
    f"{file.name} ranks {len(suspects.labels):,} of them.",
    "Above each image is its label, and below it the suggestion." * bool(len(top)),
)

# %% [markdown]
# ### Near-copies
#
# A copy of a training image is no test of a model. So images whose pixels match are kept on one
# side of every score, even if one was resized, mirrored or exposed anew. The backbone's features
# also find crops, and other photographs of the same object. If many such pairs span domains, more
# must be hidden, and this page promises nothing.

# %%
file = notebook.save_list(
    pairs.drop(columns=["row", "other_row"]), "near-duplicates", study.data.source
)
if len(top := pd.concat([spanning, pairs.drop(spanning.index)]).head(8)):
    plots.image_rows(
        [list(np.asarray(study.data.images[top[side]])) for side in ("row", "other_row")],
        captions=[list(top[side].str[:14]) for side in ("domain", "other_domain")],
    )
say(
    f"{file.name} ranks {len(pairs):,} pairs, of which {len(spanning):,} span domains.",
    "Each column shows a pair, and any that span domains come first." * bool(len(top)),
)

# %% [markdown]
# ## Rehearse the move
#
# Each method was trained with a domain left out, and scored on it. The **worst** domain deserves as
# much attention as the average, since you do not get to choose where the model goes next.

# %%
say(
    f"The score is {label}, in percent.",
    {
        "balanced_accuracy": "That is the mean of each class's accuracy, so all count the same.",
        "auc": "That is how often an image of one class outranks an image of the other.",
    }.get(metric, ""),
    f"Ignoring the images would get about {blind:.0f}.",
    f"The {scores.shape[1]} domains were left out in {len(rehearsal.folds)} groups."
    * (len(rehearsal.folds) < scores.shape[1]),
    "The eight hardest are shown." * (scores.shape[1] > 8),
)
shown = scores.columns[scores.columns.isin(scores.loc[chosen].nsmallest(8).index)]
table(pd.concat([scores[shown], worst.rename("Worst"), average.rename("Average")], axis=1))
if also_balanced:
    row = pd.concat([balanced[shown], pd.Series({"Average": balanced.mean()})])
    table(row.to_frame(f"Balanced accuracy of {chosen}").T)
for name in shown:
    if name in untaught:
        say(
            f"With {name} left out, {listing(untaught[name][:10])} had no training images,",
            "so 0% there is unavoidable. That lowers its score, and says nothing about the shift.",
        )
    if metric != "accuracy" and (lacking := found.missing_classes.get(name)):
        say(f"The score on {name} does not test {listing(lacking[:10])}, of which it has none.")

# %% [markdown]
# The top average is partly luck. So we ask which methods are *clearly* behind it, with a paired
# interval over the held-out images and the seeds. Among the rest we take the first, since `methods`
# are listed simplest first, and pass over one that ONNX cannot hold if another will do.

# %%
notebook.show_source(notebook.contenders)
best = average.idxmax()
behind = {method: gain(rehearsal, method, best, metric) for method in study.methods}
colours = {method: plots.method_colour(method) for method in behind}
plots.leads(behind, "Points against the top average, with 95% interval", colours)
plt.show()
runner_up = average.drop(best).idxmax() if len(average) > 1 else None
say(
    f"Recommended: {chosen}.",
    f"These images cannot tell {listing(contenders)} apart, so the simplest is taken."
    if len(contenders) > 1
    else "",
    f"Against {runner_up}, it {in_words(gain(rehearsal, best, runner_up, metric))}."
    if runner_up and len(contenders) == 1
    else "",
    "Its score is optimistic, because it was chosen on these same folds." * (len(average) > 1),
)

# %% [markdown]
# ### Augmentations
#
# Augmentation is costly on a frozen backbone, since each altered image must pass through it again.
# When it is asked for, the [realism test](02_realism.ipynb) adds to the usual mild augmentation
# whatever the baseline model can see through.

# %%
if study.obstacle("erm+aug"):
    say("Nothing was augmented. To search for augmentations, run again with views=1.")
elif tests := {name: study.derivation(name) for name in shown if study.is_derived(name)}:
    table(notebook.policy_table({f"Without {n}": t.policies["tuned"] for n, t in tests.items()}))
    say(
        f"To save time, each sweep used at most {max(test.n_images for test in tests.values())}",
        "validation images, so these magnitudes are rough.",
        f"At most {used.augmented_images} images of each domain were augmented." * used.frozen,
    )

# %% [markdown]
# ## Where does it fail?
#
# From here on we follow the recommended method, always on images from a domain that it had not
# seen, and only for classes that it had been taught. First, the share of each class that it
# recognises.

# %%
weakest = recall.loc[recall.min(axis=1).nsmallest(12).index, recall.columns.intersection(shown)]
table(weakest.reset_index(), 0)
say(
    f"The weakest spot is {weakest_class} in {weakest_domain}, at {recall.min(axis=None):.0f}%.",
    "The weakest classes come first.",
)

# %% [markdown]
# ### Its most confident mistakes
#
# Above each image is its label, and below it the model's answer.

# %%
if len(mistakes := held_out[held_out["right"] == 0].nlargest(8, "sureness")):
    plots.image_rows(
        [list(np.asarray(study.data.images[mistakes["row"]]))],
        column_labels=list(mistakes["class"].str[:11]),
        captions=[list(mistakes["predicted"].str[:13] + "?")],
    )
    names = [Path(study.data.paths[row]).name for row in mistakes["row"]]
    table(mistakes.assign(file=names)[["domain", "class", "file", "predicted"]])
else:
    say("It made none.")

# %% [markdown]
# ## When should it abstain?
#
# A model is **calibrated** if, of the images on which it is 80% sure, it gets 80% right. We
# divide its logits by a **temperature** to make that so. Images that look familiar get one that was
# fitted on validation images, and novel ones get one from the held-out domains. On the left, points
# below the diagonal are the overconfidence that remains.
#
# A model that may decline its least confident images is more accurate on the rest. On the right is
# that trade: accuracy against **coverage**, the share of images that it answers. A ring marks where
# `--abstain 0.99` stops, which is the lowest confidence at which *every* domain was 99% right.
#
# Confidence is not enough, because a model can be sure of something that it has never seen. So
# `--abstain` also declines the tenth of these images that lie furthest from the training images,
# and everything at a site that lies further away than any held-out domain did. The figure and the
# table count confidence alone, so the coverage that you get is up to ten points lower.

# %%
ranked = pd.DataFrame(
    {"confidence": 100 * calibration.confidence, "right": 100.0 * calibration.right}
).assign(accepted=accepted, domain=np.array(domains)[calibration.domains])
figure, (left, right) = plt.subplots(1, 2, figsize=(7.5, 3.7))
for name, own in ranked[ranked["domain"].isin(shown)].groupby("domain"):
    colour = plots.colours(domains)[name]
    bins = own.groupby(np.minimum(own["confidence"] // 10, 9))[["confidence", "right"]]
    points = bins.mean()[bins.size() >= min(10, bins.size().max())]
    left.plot(*points.to_numpy().T, "o-", markersize=4, color=colour, label=plots.plain(name))
    coverage = np.linspace(0, 100, len(own) + 1)[1:]
    accuracy = own["right"].expanding().mean().to_numpy()
    right.plot(coverage[len(own) // 20 :], accuracy[len(own) // 20 :], color=colour)
    if count := own["accepted"].sum():
        right.plot(coverage[count - 1], accuracy[count - 1], "o", color=colour, mfc="white")
left.plot([0, 100], [0, 100], color="black", lw=1, ls=":")
left.set(xlabel="Confidence (%)", ylabel="Right (%)")
right.set(xlabel="Coverage (%)", ylabel="Accuracy of the answers (%)", xlim=(0, 102))
figure.legend(loc="outside upper center", ncols=4)
plt.show()

trade = []
for wanted in (0.9, 0.95, 0.99):
    taken = calibration.confidence >= calibration.least_confidence(wanted)
    by_domain = 100 * pd.Series(taken).groupby(calibration.domains).mean()
    trade.append([str(wanted), ranked["right"][taken].mean(), 100 * taken.mean(), by_domain.min()])
table(pd.DataFrame(trade, columns=["--abstain", "Accuracy", "Coverage", "Least coverage"]))
say(
    f"The temperature is {model.card['calibration']['familiar_temperature']:.2f} for familiar",
    f"images and {calibration.temperature:.2f} for novel ones. Above 1, it lowers the confidence.",
    "These thresholds are not certified. For a guarantee at a site, use dgutils certify.",
    "They count every image alike, so this is plain accuracy, and can overlook a rare class."
    * (metric != "accuracy"),
)

# %% [markdown]
# ## Refit and export
#
# The final model trained on every domain, so no domain is left to test it on. It takes its
# verdict and its thresholds from the rehearsal.
#
# A published copy of this page comes without the model. To make one, run
# `dgutils run deploy --data YOUR_IMAGES`, which writes to `out/deploy`. In Jupyter, it goes to
# `out`, beside the notebook.

# %%
say(
    f"The model that this run wrote is {model.card['method']}, trained on",
    f"{len(model.card['source_domains'])} domains. Its folder takes",
    f"{sum(file.stat().st_size for file in folder.glob('[!.]*')) / 1e6:.1f} MB, and needs neither",
    "the network nor these images.",
)

# %% [markdown]
# ```sh
# dgutils predict out/deploy/model new/ --abstain 0.99 > predictions.csv
# dgutils assess out/deploy/model new/ --out out/assess   # how well does it do there?
# dgutils adapt out/deploy/model labelled/ --out adapted  # with a few labels from there
# dgutils certify adapted sample/ --out certified         # a guarantee for --abstain there
# dgutils export out/deploy/model model.onnx              # to serve it without dgutils
# ```
#
# [A later page](12_new_site.ipynb) follows a model to its new site.
#
# ## Findings

# %%
untested = [classes[index] for index in study.sources(None).unvalidated]
say(
    f"With a domain left out, {chosen} scored {average[chosen]:.1f} in {label} on average.",
    f"On validation images, which come from familiar domains, it scores {familiar:.1f}."
    * bool(np.isfinite(familiar)),
    f"No image of {listing(untested[:10])} could be spared for validation." * bool(untested),
    f"The verdict in model.json is “{verdict}”. {reason}",
)

# %% [markdown]
# ## Limits
#
# - A new domain can be worse than the worst of yours. Two or three domains are a very small sample.
# - Different views of one patient or object are kept together only if a manifest says whose they
#   are. Folders cannot say that.
# - With one seed, the intervals cover the images, and not the luck of training.
# - A backbone pretrained on the web has probably seen styles like yours, and perhaps your very
#   images if they are public.
# - The model always names a class. Only `--abstain` lets it decline an image that belongs to none.
#
# ## Two things to try

# %% [markdown]
# ### 1. What is a mistake worth?
#
# The model may pass an image to a person. Say that this costs 1, a wrong answer costs `penalty`,
# and a right answer costs nothing. A calibrated model that is 80% sure is wrong 20% of the time.
# Above what confidence is it cheaper to let the model answer?


# %% tags=["exercise"]
def break_even(penalty):
    # A confidence from 0 to 1, at which answering and asking cost the same on average.
    return ...


# %% tags=["check"]
if notebook.check(
    break_even(10),
    lambda least: np.allclose([least, break_even(4)], [0.9, 0.75]),
    "Answering costs penalty × (1 − confidence) on average. Set that equal to 1.",
):
    answers = calibration.confidence > break_even(10)
    costs = np.where(calibration.right, 0, 10)
    say(
        f"With a penalty of 10, the model would answer {answers.mean():.0%} of the held-out",
        f"images, at a mean cost of {np.where(answers, costs, 1).mean():.2f}. Answering them all",
        f"costs {costs.mean():.2f}, and asking about them all costs 1.",
    )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def break_even(penalty):
#     return 1 - 1 / penalty
# ```
#
# The threshold comes from your costs, and needs no search. It is only as good as the calibration,
# so check that on some labelled images from the new site.
#
# </details>

# %% [markdown]
# ### 2. Show it something else
#
# Run `dgutils predict` on a folder of images that have nothing to do with your task. The model must
# still name a class for each. Do the probabilities warn you? What does `--abstain 0.9` accept?
#
# Next: [where does the time go?](10_speed.ipynb)
