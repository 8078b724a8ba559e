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
# # A shift with a dial
#
# **When colour gives the label away, what can make a model look at the shape?**
#
# *Running time on two cores: about a minute.*
#
# A model that finds pneumonia may really have found the portable scanner that the sickest patients
# get. Such a clue is a **shortcut**: it is easier than the real task, it works in every source, and
# it fails at the next hospital.
#
# Real shifts are mixtures that we cannot take apart. So here we build one that we control, and turn
# it up by degrees. We watch ordinary training collapse, find what rescues it, and end at a shift
# that no method can survive.
#
# *In Jupyter, after changing a parameter or any code above the exercises, choose Run ▸ Run All
# Cells. Finished runs are loaded, not trained again.*

# %% tags=["parameters"]
profile = "laptop"  # or "smoke", or "paper"
methods = ["erm", "vrex", "dascl", "gnndm", "dascl++"]  # erm is always shown
seeds = [0]  # this page uses the first
largest_turn = 60  # in degrees, for the one model that is trained on turned digits

# %%
from itertools import cycle

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import torch
from dgutils.results import PUBLISHED, read_results

from dgutils import Study, augment, claims, notebook, plots, realism, stats
from dgutils.data.shortcut import painted
from dgutils.notebook import in_words, listing, say, table

notebook.setup()
target = "unrelated"
study = Study("shortcut", "auto", profile, methods, target, seeds)
sources, domains = study.sources(target), study.data.domain_names
notebook.introduce(study)

# %% [markdown]
# ## The data
#
# These are MNIST's handwritten digits, which we have painted. Each digit has a colour of its own.
# In the three sources it wears that colour *always*, *mostly* (98 times in 100) or *nearly* always
# (99). In the target, colour is *unrelated* to the digit. The ten colours are equally bright, so a
# grey copy keeps no trace of them.


# %% alt="The ten digits in each domain. Only in the last row do the colours not follow the digits"
def examples(domain):
    images = study.images(domain)
    return [np.asarray(study.data.images[images.rows[images.labels == c][0]]) for c in range(10)]


plots.image_rows([examples(name) for name in domains], domains)

# %% [markdown]
# ## First try: ordinary training
#
# We minimise the cross-entropy on the sources, which is empirical risk minimisation or **ERM**. As
# on our other digits, it gets small crops and changes of brightness, and no flips or hue shifts.

# %% tags=["show"]
erm = study.run("erm", target)

# %%
scores = erm.record["scores"]
say(
    f"Source validation says {scores['val_score']:.1f}%. The target says",
    f"{scores['accuracy']:.1f}%, where guessing gets 10%.",
)

# %% [markdown]
# Source validation has the shortcut too, so it cannot warn us. To watch the shift come on, we make
# a **dial**. We give a share of the target's digits a random colour, and the rest their own. At a
# shift of 0 they are like the sources, and at 1 like the target. A second dial will turn them.

# %% tags=["show"]
some = study.images(target).sample(300)
digits, truth = np.asarray(study.data.images[some.rows]), some.labels
random = np.random.default_rng(0)
lots, random_colours = random.random(len(truth)), random.integers(10, size=len(truth))


def as_batch(pixels):
    return torch.as_tensor(pixels).permute(0, 3, 1, 2) / 255


def shifted(share, degrees=0):
    images = as_batch(painted(digits, np.where(lots < share, random_colours, truth)))
    return augment.at_magnitude(images, "rotate", degrees, torch.Generator().manual_seed(0))


@torch.no_grad()
def guesses(network, images):
    return network(images.to(network.device)).argmax(dim=1).cpu().numpy()


def accuracy(network, images, labels=truth):
    return 100 * np.mean(guesses(network, images) == labels)


# %% [markdown]
# **Turn the dial.** Under each digit is ERM's guess, in red where it is wrong. Compare a wrong
# guess with the colours in the first picture.

# %%
SHARES = [0, 0.25, 0.5, 0.75, 1.0]
models = {"erm": erm.network()}
shown = random.permutation(len(truth))[:20]


def draw(share):
    images = shifted(share)
    guessed = guesses(models["erm"], images)
    ax = plots.guesses(images[shown], guessed[shown], truth[shown])
    ax.set_title(f"ERM gets {np.mean(guessed == truth):.0%} of {len(truth)} digits right")


notebook.control("Shift", SHARES, draw, start=2)

# %% [markdown]
# ## The realism test guards the shortcut
#
# The cure looks plain: train on grey copies too, so that the shape has to be learnt. Greyscale is
# on the list of DASCL (Le, Akmeliawati and Carneiro, *Combining Data Augmentation and Domain
# Distance Minimisation to Reduce Domain Generalisation Error*, 2021). But an operation must first
# pass [the realism test](02_realism.ipynb), which asks how much it upsets a reference model. And
# the reference is the ERM above.

# %% alt="Clean digits, grey ones and blurred ones, each with the drop that the realism test finds"
judge, found = study.judge(target), study.derivation(target)
tuned = found.policies["tuned"]
tried = {"greyscale": 1, "blur": 8}
drops = {name: judge.sweep(name, [magnitude])["drop"].item() for name, magnitude in tried.items()}
clean = judge.images.sample(10).batch()
plots.image_rows(
    [list(clean), *(list(augment.at_magnitude(clean, *each)) for each in tried.items())],
    ["clean", *(f"{name}:\ndrop {drop:z.1f}" for name, drop in drops.items())],
)
policies = {"Tuned": tuned, "Baseline": found.policies["conservative"]}
table(notebook.policy_table(policies)[["Operation", *policies, "Unit"]])
say(
    f"Greyscale, which leaves every digit legible, costs the reference {drops['greyscale']:z.1f}",
    f"points. A heavy blur, which smears the shape and keeps the colour, {drops['blur']:z.1f}.",
    f"The tuned policy makes {tuned.get('greyscale', (0, 0))[1]:.0%} of images grey, where an",
    f"operation that passed would get {augment.OPERATIONS['greyscale'].probability:.0%}.",
)

# %% [markdown]
# The test protects whatever the reference has learnt to lean on. If that is a shortcut, it rejects
# the one operation that would remove it, and admits those that spoil everything else.
#
# ## A second test
#
# The first test cannot tell an image that is *hard* from one whose label is *lost*. A little
# training can: a hard image is learnt, and a lost label stays wrong. So we refit the reference
# briefly, with the operation on half of the images, and measure the drop again. The limit is the
# tuned policy's 5 points. This test is ours, not the paper's, and it too sees only the sources.

# %%
notebook.show_source(realism.Judge.after_refit)

# %% [markdown]
# A test that admitted everything would be no use. So beside greyscale we try an eraser that can
# cover the whole digit, shape and colour alike.

# %%
retested = study.derivation(target, second_test=True)
known = retested.trials.set_index("policy")["drop"]
rows = []
for name in notebook.counted(("greyscale", "erase"), "refit"):
    policy = {name: (1, 0.5)}
    after = known.get(f"{name}, refitted")  # the library has tried whatever was rejected
    after = judge.after_refit(policy, sources)["drop"] if after is None else after
    verdict = "admitted" if after <= realism.LIMITS["tuned"] else "rejected"
    rows.append([name, verdict, judge.check(policy)["drop"], after])
columns = ["On half of the images", "Second test", "Drop at first", "Drop after the refit"]
table(pd.DataFrame(rows, columns=columns))

# %% [markdown]
# ## Every method on the dial
#
# `dascl++` is this project's own recipe: DASCL with weight averaging, changes of style, and
# whatever the second test admits. `gnndm` is the method of [our second paper](05_vae_nns.ipynb),
# and `vrex` is [a rival](11_rivals.ipynb) that makes the sources' losses equal. To see what the
# augmentation does by itself, we also give plain ERM grey copies: of half of the images, and of the
# tenth that is usual in DomainBed, the field's standard benchmark.

# %% tags=["show"]
grey = found.policies["conservative"] | {"greyscale": (1, 0.5)}
wanted = {method: (method, {}) for method in ("erm", *study.methods)}
wanted["erm + DomainBed's policy"] = "erm", {"policy": "domainbed"}
wanted["erm + grey"] = "erm", {"policy": grey}
turns = grey | {"greyscale": (1, 1), "rotate": (largest_turn, 1)}  # for the next section
wanted["erm + turns, all grey"] = "erm", {"policy": turns}

runs = {}
for name, (method, changes) in notebook.counted(wanted.items()):
    runs[name] = study.run(method, target, **changes)

# %% alt="Each method's accuracy against the share of digits that have a random colour"
models = {name: run.network() for name, run in runs.items()}
looks = {name: {"color": plots.method_colour(name)} for name in models}
looks["erm + DomainBed's policy"] = {"color": plots.GREY, "ls": ":"}
looks["erm + grey"] = {"color": "black", "ls": "--"}
looks["erm + turns, all grey"] = {"color": plots.PALETTE[2], "ls": "--"}
for look, marker in zip(looks.values(), cycle("os^vDPX*")):  # so that no line can hide another
    look |= {"marker": marker, "fillstyle": "none"}
compared = list(models)[:-1]


def draw_curves(ax, positions, batches, names):
    """Accuracy along a dial. Returns it, with a column for each model."""
    found = {name: [accuracy(models[name], images) for images in batches] for name in names}
    curves = pd.DataFrame(found, positions)
    for name in names:
        ax.plot(curves[name], label=plots.plain(name), **looks[name])
    ax.axhline(10, color="black", lw=1, ls=":")
    ax.set(ylim=(0, 102), xticks=positions)
    return curves


_, ax = plt.subplots(figsize=(7.5, 3.6))
draw_curves(ax, SHARES, [shifted(share) for share in SHARES], compared)
ax.set(xlabel="Shift: the share of digits that have a random colour", ylabel="Accuracy (%)")
ax.text(0, 12, "guessing", fontsize=9)
ax.legend(loc="center left", bbox_to_anchor=(1, 0.5))
plt.show()

# %% [markdown]
# The table is for the far end of the dial, on the whole target. Its last column opens each model
# up. We paint every digit in *another* digit's colour, and count how often the answer follows the
# paint.

# %%
other_colours = (truth + random.integers(1, 10, len(truth))) % 10
in_conflict = as_batch(painted(digits, other_colours))
answers = {name: guesses(models[name], in_conflict) for name in compared}
by_shape, by_colour = (
    {name: 100 * np.mean(answers[name] == labels) for name in compared}
    for labels in (truth, other_colours)
)
right = {
    name: 100.0 * (run.arrays["target_probabilities"].argmax(1) == run.arrays["target_labels"])
    for name, run in runs.items()
}
leads = {
    name: stats.paired_bootstrap([right[name] - right["erm"]], [study.groups(target)])
    for name in compared[1:]
}
table(
    pd.DataFrame(
        {
            "Method": name,
            "Target": right[name].mean(),
            "Lead over ERM": str(leads.get(name, "–")),
            "Source validation": runs[name].record["scores"]["val_score"],
            "Follows the paint (%)": by_colour[name],
        }
        for name in compared
    )
)

# %% [markdown]
# ### Why a better loss is not enough
#
# Ask of each method whether a network that reads only colour would satisfy it.
#
# - **DASCL** pulls the images of a class together. They share a colour, so they are together
#   already. And its tuned policy spoils shapes while it keeps colours, which makes the shortcut
#   *more* attractive.
# - **GNNDM** asks whether two images share a class, and colour answers that just as well.
#   Its search then finds the nearest source feature, which is a digit of the same colour.
# - **V-REx** distrusts a clue whose worth differs between the sources. Here colour is right 98 to
#   100 times in 100 in all three, so their losses are nearly equal as it is.
#
# All three are content. Only a grey image, or one whose colours are scrambled, gives a network a
# loss that it cannot lower without the shape.
#
# ### On seeds that we had not seen
#
# We designed this data and the second test with seed 0's target scores in view. So here are stored
# runs with three other seeds, made afterwards at the `laptop` profile. `policy=styled` is `dascl++`
# without the second test, and `policy=domainbed` is ERM with 10% of greyscale. V-REx is set against
# `erm+balanced`, which has its sampler. These intervals cover the seeds as well as the images.

# %%
[stored] = claims.groups(read_results(PUBLISHED / "shortcut.csv")).values()
stored = stored[stored["target"] == target]
by_seed = stored.pivot_table("accuracy", "arm", "seed", sort=False).add_prefix("Seed ")
controls = stored.groupby("arm")["control"].first()
confirmed = {arm: claims.judge(stored, arm, controls[arm])["Lead"] for arm in by_seed.index[1:]}
by_seed.insert(0, "Average", by_seed.mean(axis=1))
by_seed.insert(1, "Lead over ERM", [str(confirmed.get(arm, "–")) for arm in by_seed.index])
table(by_seed.rename_axis(index="Method", columns=None).reset_index())

# %% [markdown]
# ## Another dial: rotation
#
# Have we made a model that is robust, or only one that is robust *to colour*? Now we turn the
# digits, first in their own colours and then in random ones. One more model joins in, which was
# trained on turned digits, all of them grey. The shaded angles are those that it saw.

# %% alt="Accuracy against rotation, with the digits in their own colours and in random ones"
ANGLES = [0, 30, 60, 90, 135, 180]
figure, axes = plt.subplots(1, 2, figsize=(7.5, 3.9), sharey=True)
turned = []
for ax, share, title in zip(axes, (0, 1), ("Own colours", "Random colours"), strict=True):
    turned.append(draw_curves(ax, ANGLES, [shifted(share, angle) for angle in ANGLES], models))
    ax.axvspan(0, largest_turn, color=plots.PALETTE[2], alpha=0.08, lw=0)
    ax.set(title=title, xlabel="Rotation (degrees)")
axes[0].set_ylabel("Accuracy (%)")
figure.legend(*ax.get_legend_handles_labels(), loc="outside lower center", ncols=4)
plt.show()
own, scrambled = turned
say(
    f"Upside down in their own colours, ERM gets {own['erm'][180]:.0f}% and ERM with grey copies",
    f"{own['erm + grey'][180]:.0f}%. With random colours and a turn of 60°, the latter gets",
    f"{scrambled['erm + grey'][60]:.0f}%, and the one that saw turns {scrambled.iloc[2, -1]:.0f}%.",
    f"Upside down, that one gets {scrambled.iloc[-1, -1]:.0f}%.",
)

# %% [markdown]
# Colour does not care which way up a digit is. So a shortcut is no fault while it holds, and an
# augmentation covers only the shift that it imitates. Nor can we simply train on every angle, for
# a 6 that is upside down is a 9.
#
# ## Where nothing can help
#
# We have taken it for granted that the *shape* is the label. The sources hardly say so. Think of
# two targets with the very same images, each digit in another's colour. One target labels them by
# shape, and the other by colour. Both are faithful to all but a handful of the source images.
#
# A model gives one answer for each image, and the two targets want different ones. So for **any**
# method, present or future,
#
# $$\text{accuracy by shape} + \text{accuracy by colour} \le 100\%.$$

# %% alt="Each method's accuracy on the two targets. All lie under the line where they sum to 100"
_, ax = plt.subplots(figsize=(7.5, 3.8))
ax.fill([0, 100, 100], [100, 100, 0], color="#eceef1")
ax.text(68, 68, "no model\ncan be here", ha="center", va="center")
for name in compared:
    place = by_shape[name], by_colour[name]
    ax.plot(*place, **looks[name] | {"ls": ""}, markersize=9, mew=2, label=plots.plain(name))
ax.set(xlabel="Accuracy if the label is the shape (%)", ylabel="If it is the colour (%)")
ax.set(xlim=(0, 100), ylim=(0, 100), aspect="equal")
ax.legend(loc="center left", bbox_to_anchor=(1.03, 0.5))
plt.show()

# %% [markdown]
# [The bounds](01_bounds.ipynb#When-nothing-can-help:-two-labellings-of-the-same-images) predict
# this twice over. The two targets are two labellings of the same images, so no classifier suits
# both. And the divergence from the sources is large just when two classifiers agree there and
# disagree on the target, as “read the shape” and “read the colour” do here.
#
# A method can only choose a place under the line. We knew that these images are digits, and that
# colour is not part of being one. Grey copies are how we told the network. **What rescues a model
# is an assumption that happens to be true.**
#
# ## Findings

# %% tags=["answer"]
named = [name for name in ("dascl", "dascl++") if name in leads] or list(leads)[:1]
say(
    f"With a colour shortcut, ordinary training (ERM) scores {scores['val_score']:.1f}% on the",
    f"sources and {scores['accuracy']:.1f}% on the target. Against that,",
    listing(f"{name} {in_words(leads[name])}" for name in named) + ".",
)
without = "dascl++ (policy=styled)"
say(
    f"On the three stored seeds, dascl++ {in_words(confirmed['dascl++'])}. Without the second",
    f"test it {in_words(confirmed[without])}. ERM with DomainBed's usual augmentation",
    f"{in_words(confirmed['erm (policy=domainbed)'])}.",
)
say(f"On this page's seed, giving plain ERM grey copies {in_words(leads['erm + grey'])}.")

# %% [markdown]
# ## Limits
#
# - **We built this shift for greyscale to cure.** It shows how a method can win, and not how often.
#   On PACS and on our other digits the first test rejects no operation outright, so the second
#   changes nothing there.
# - The usual baseline for photographs shifts hues, which would remove this shortcut by luck. A real
#   shortcut, such as a scanner's mark, is seldom on anybody's list of operations.
# - The second test shows that an operation leaves enough to learn from, and not that what it
#   removes is irrelevant. Had the label been the colour, it would have admitted greyscale all the
#   same.
# - Longer training may let ERM learn more shape from the few digits in the wrong colour.
#
# ## Two things to try
#
# ### 1. Predict the line
#
# Suppose that a model reads nothing but colour. What is its accuracy at each shift? Remember that a
# random colour is sometimes the right one.


# %% tags=["exercise"]
def colour_only(share):
    # In percent, with ten classes.
    return ...


# %% tags=["check"]
if notebook.check(colour_only(0.5), lambda half: np.allclose([half, colour_only(1)], [55, 10])):
    measured = accuracy(models["erm"], shifted(0.5))
    say(f"At a shift of 0.5 that is 55%. ERM gets {measured:.0f}%.")

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def colour_only(share):
#     return 100 * (1 - share) + 10 * share
# ```
#
# Whatever a model gets above this line, it owes to the shapes.
#
# </details>

# %% [markdown]
# ### 2. Choose a better operation
#
# A grey digit teaches the shape, but never shows that a colour can *lie*. Find an operation that
# does, in `augment.OPERATIONS`, and add it to the baseline's policy at its full strength. If it is
# right, the check trains it.

# %% tags=["exercise"]
# {operation: (largest magnitude, probability)}, as in `grey` above
my_policy = ...

# %% tags=["check"]
if notebook.check(
    my_policy,
    lambda policy: tuple(policy["hue"]) == (0.5, 1),
    "Half a turn of the colour wheel, either way, reaches every colour. Use it on every image.",
):
    mine = study.run("erm", target, policy=my_policy).record["scores"]
    say(
        f"It gets {mine['accuracy']:.1f}%, where grey copies got {right['erm + grey'].mean():.1f}%."
    )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# my_policy = found.policies["conservative"] | {"hue": (0.5, 1)}
# ```
#
# Now colour says nothing in training either. But we chose this by knowing how the target differs,
# which is more than any method on this page was told.
#
# </details>

# %% [markdown]
# Next: [what is left of the two papers on real images?](pacs_report.ipynb)
