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
# # The papers' claims, with error bars
#
# **Which of the papers' claims survive error bars, and how many seeds does a claim need?**
#
# *Running time: seconds. This page trains nothing and opens no images. It reads rows of results.*
#
# Two kinds of luck sit in every accuracy: which seed trained the model, and which images tested it.
# On this page we watch that luck mislead, put an interval on it, and work out how many runs it
# takes to overcome. That last question is one of **power**.
#
# The claims come from two papers. Each says that its method beats **ERM**, or ordinary training.
#
# - **DASCL** adds augmentation and a contrastive loss. Le, Akmeliawati and Carneiro, *Combining
#   Data Augmentation and Domain Distance Minimisation to Reduce Domain Generalisation Error*, 2021.
# - **GNNDM** searches for the nearest source feature, and classifies that. Pandey, Raman,
#   Varambally and Prathosh, *Discrepancy Minimization in Domain Generalization with Generative
#   Nearest Neighbors*, 2020.
#
# *In Jupyter, after changing a parameter or any code above the exercises, choose Run ▸ Run All
# Cells.*

# %% tags=["parameters"]
results = "published"  # the project's own rows; or "batch", or the path of a results.csv
true_lead = 1.5  # in points: how much better the better method is, in the simulated trials

# %%
import re
from itertools import product
from pathlib import Path

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from dgutils.results import PUBLISHED, read_results

from dgutils import UserError, claims, notebook, plots, stats
from dgutils.notebook import listing, say, table
from dgutils.settings import METHOD_NAMES

notebook.setup()
if not (true_lead := float(true_lead)) > 0:
    raise UserError("true_lead is how far the better method is ahead, so it must be above zero.")
named = {"published": PUBLISHED / "pacs.csv", "batch": notebook.output_folder() / "results.csv"}
runs = read_results(named.get(results) or Path(str(results)).expanduser())
groups = claims.groups(runs)
verdicts = {key: claims.verdicts(group).dropna() for key, group in groups.items()}
say(f"There are {len(runs)} runs, on:", "; ".join(claims.title(*key) for key in groups) + ".")

# %% [markdown]
# ## What a seed does
#
# A **lead** is one method's score less another's, in points. The score is accuracy, unless a class
# is rare. A lead depends on the seed. Here are some real ones, each on one held-out domain, or
# *target*.


# %%
def with_a_spread(found):
    return found[pd.to_numeric(found["Spread"], errors="coerce") > 0]


# The example needs a spread over seeds. One that is its own comes first, and then a primary claim.
usable = [key for key, found in verdicts.items() if len(with_a_spread(found))]
usable.sort(key=lambda key: groups[key]["seed"].nunique() == 1)
if usable:
    setting, example = usable[0], groups[usable[0]]
else:
    setting, example = next(iter(claims.groups(read_results(named["published"])).items()))
    say(
        "None of the papers' claims has a spread over seeds in these runs. So our example, and the",
        "count of seeds that a claim needs, come from the project's own rows.",
    )
measured = with_a_spread(verdicts[setting] if usable else claims.verdicts(example).dropna())
place = max(
    measured.index, key=lambda at: (measured["Seeds"][at] != "1", claims.CLAIMS[at].primary)
)
claim, (_, winner, loser, *_) = measured.loc[place], claims.CLAIMS[place]
spread, targets, images = claim["Spread"], int(claim["Targets"]), claim["Over images"]
text = claim["Claim"].partition(" (")[0]
image_error = stats.Estimate(0, 0).plus(images).error

scores = example.pivot(index="seed", columns=["arm", "target"], values=claims.metric(example))
by_seed = (scores[winner] - scores[loser]).dropna(how="all").dropna(axis=1, how="all")
say(f"{claims.title(*setting)}: the lead of {winner} over {loser}, for the claim “{text}”.")
table(by_seed.rename_axis(index="Seed", columns=None).reset_index(), 2)
say(
    f"From seed to seed, a lead's standard deviation is {spread:.2f} points. We call that the",
    "spread.",
    "A target has only one seed here, so it is borrowed from the methods that ran several."
    * (claim["Seeds"] == "1"),
    f"Other test images would move the average lead too, by about {image_error:.2f} points.",
)

# %% [markdown]
# ## One seed each
#
# The obvious trial trains each method once for each target, and reports the average lead. Can we
# trust it? Real runs cannot say, because nobody knows the true lead. So we **simulate**. We choose
# the truth, add as much luck as we have just measured, and let many laboratories run the trial.


# %% tags=["show"]
def simulate(seeds, labs):
    """Leads, as laboratories × targets × seeds. Each laboratory has its own test images."""
    random = np.random.default_rng(0)
    luck_of_images = random.normal(0, image_error, (labs, 1, 1))
    luck_of_seeds = random.normal(0, spread, (labs, targets, seeds))
    return true_lead + luck_of_images + luck_of_seeds


reported = simulate(seeds=1, labs=1000).mean(axis=(1, 2))

# %%
_, ax = plt.subplots(figsize=(7.5, 2.8))
width = np.ptp(reported) / 30  # one bar ends at zero
edges = width * np.arange(reported.min() // width, reported.max() // width + 2)
for side, verdict, label in ((1, "supported", "ahead"), (-1, "reversed", "behind")):
    ax.hist(reported[side * reported > 0], edges, color=claims.COLOURS[verdict], label=label)
ax.axvline(true_lead, color="black", ls="--", label="the truth")
ax.set(title="Simulated: one seed each", xlabel="Reported lead in points", ylabel="Laboratories")
ax.legend()
plt.show()
low, high = np.percentile(reported, [2.5, 97.5])
say(
    f"The true lead is {true_lead:g} points. The middle 95% of {len(reported):,} simulated",
    f"laboratories report anything from {stats.signed(low)} to {stats.signed(high)}, and",
    f"{np.sum(reported < 0)} of them put the worse method ahead.",
)

# %% [markdown]
# Nobody made a mistake, and nobody can tell from one number where in that picture they stand.
#
# ## An interval on the lead
#
# Run $n$ seeds on each of $T$ targets. Let $\sigma$ be the spread, and $e$ the error that comes
# from the images. Variances add, so the average lead has a **standard error** of
#
# $$\text{SE} = \sqrt{\frac{\sigma^2}{T n} + e^2},$$
#
# and its 95% interval is $\text{lead} \pm t \cdot \text{SE}$. The factor $t$ is about 2, and more
# when $\sigma$ is estimated from few runs. Each target gets an estimate of its own, as in **Welch's
# test**, because some targets vary far more than others. A **paired bootstrap** gives $e$: imagine
# drawing the test images again, and scoring both methods on each draw. Images of one patient are
# drawn together. For a mean, the result has a formula, which we use.
#
# A claim is **supported** if its interval lies above zero, and **reversed** if it lies below.


# %% tags=["show"]
def interval(leads):
    """One laboratory's, from its leads as targets × seeds."""
    return stats.pooled(leads).plus(images).interval()


def draw_trials(seeds):
    trials = [interval(leads) for leads in simulate(seeds, labs=40)]
    outcomes = np.array([claims.rule(trial) for trial in trials])
    return draw_intervals(trials, outcomes, f"Simulated: {seeds} seeds each")


# %%
def draw_intervals(trials, outcomes, title):
    figure, ax = plt.subplots(figsize=(7.5, 3.2))
    means, lows, highs = np.transpose(trials)
    for verdict in dict.fromkeys(["supported", "inconclusive", *outcomes]):
        labs, colour = np.flatnonzero(outcomes == verdict), claims.COLOURS[verdict]
        ax.vlines(labs + 1, lows[labs], highs[labs], color=colour)
        ax.plot(labs + 1, means[labs], "o", ms=4, color=colour, label=f"{len(labs)} {verdict}")
    ax.axhline(true_lead, color="black", ls="--", lw=1, label="the truth")
    ax.axhline(0, color="black", lw=1)
    reach = true_lead + 4 * reported.std()
    ax.set(ylim=(true_lead - reach, true_lead + reach), xlim=(0, len(trials) + 1))
    ax.set(title=title, xlabel="Laboratory", ylabel="Lead in points")
    figure.legend(loc="outside lower center", ncols=4)


notebook.control("Seeds", [2, 3, 5, 10, 30], draw_trials)
few, many = (
    np.mean([interval(leads).low > 0 for leads in simulate(seeds, labs=400)]) for seeds in (2, 30)
)
say(
    f"Of 400 simulated laboratories, {few:.0%} find the claim supported with 2 seeds, and",
    f"{many:.0%} with 30. The truth is the same throughout: a lead of {true_lead:g} points.",
)

# %% [markdown]
# That share is the trial's **power**. Every grey line comes from a world in which the lead is real.
# So **“inconclusive” is not “false”**: it says that the trial could not tell. To count against a
# claim, an interval has to *exclude* the lead that was claimed.
#
# ## The verdicts
#
# Now the real runs. The interval decides each claim by one rule.
#
# | Verdict | The interval |
# |---|---|
# | **Supported** | lies above zero |
# | **Reversed** | lies below zero |
# | **Smaller than published** | holds zero, and falls short of the paper's lead |
# | **Inconclusive** | holds zero and the paper's lead too, or the paper prints none |
#
# Test enough claims, and one will pass by luck. So three are **primary**: DASCL against ERM, GNNDM
# against ERM, and GNNDM against its own classifier. They share one 5% risk: to be supported or
# reversed, each must also have a p-value below 0.05 after **Holm's correction** for three tests.
# Every interval that you see is of 95%. On the papers' benchmarks, a claim that they make only of
# AlexNet or of radiographs is measured, but **not judged** with anything else.
#
# Each lead is the difference of the two **Means**, which are of the targets and seeds that both
# methods have run. **MMLD** is both papers' rival, which hides guessed domains from a critic.

# %%
judged = {}
for key, found in verdicts.items():
    own, name = found[~found["Verdict"].str.startswith("not judged")], "-".join(["claims", *key])
    if len(own):
        judged[key] = own
        say(
            f"{claims.title(*key)}. The numerals in brackets are the papers' tables.",
            "With no second seed to borrow from, an interval covers only the images, and is too "
            "narrow." * bool((found["Spread"] == "–").any()),
            "With one seed, the intervals assume that these runs vary as much as the short ones."
            * bool(groups[key]["seed"].nunique() == 1 and (found["Spread"] != "–").any()),
        )
        notebook.save_figure(claims.draw(found), name)
        plt.show()
    elif len(found):
        say(f"{claims.title(*key)}. No claim can be judged here, but these are measured.")
        notebook.save_figure(claims.draw(found), name)
        plt.close()
    if len(found):
        table(claims.brief(found))
        notebook.save_table(found.drop(columns=["Spread", "Risk"]).map(str), name)
if not judged:
    say("These runs can judge none of the papers' claims.")

# %% [markdown]
# ## How many seeds?
#
# The **Detectable** column is the smallest true lead that a trial would support four times in five.
# The interval must clear zero, which takes $t_{\alpha/2}$ standard errors at a risk of $\alpha$. To
# do so even with some bad luck takes $t_{0.2}$ more:
#
# $$\text{detectable} = (t_{\alpha/2} + t_{0.2}) \sqrt{\frac{\sigma^2}{T n} + e^2}.$$
#
# With many runs and a risk of 5%, the bracket is 2.8. Seeds shrink the first term under the root,
# but they leave $e$ alone. So the test images put a **floor** under what any number can detect.


# %% tags=["show"]
def detectable(claim, seeds):
    targets = int(claim["Targets"])
    error, freedom = claim["Spread"] / np.sqrt(targets * seeds), targets * (seeds - 1)
    both = stats.Estimate(0, error, freedom).plus(claim["Over images"])
    return both.detectable(claim["Risk"])


def seeds_needed(claim, lead):
    """At least two, because one seed cannot measure its own spread."""
    enough = (seeds for seeds in range(2, 201) if detectable(claim, seeds) <= lead)
    return next(enough, "over 200")


# %%
counts, floor = [2, 3, 5, 10, 20, 50, 100], detectable(claim, np.inf)
_, ax = plt.subplots(figsize=(7.5, 3.2))
ax.plot(counts, [detectable(claim, seeds) for seeds in counts], "o-", label="detectable")
ax.axhspan(0, floor, color="#dfe3e8", label="under the floor")
ax.axhline(true_lead, color="black", ls="--", lw=1, label="our simulated lead")
if (published := claim["Paper's"]) != "–":
    ax.axhline(published, color="black", ls=":", lw=1.5, label="the paper's lead")
ax.set(title=text, xlabel="Seeds on each target", ylabel="True lead in points")
ax.set(xscale="log", ylim=(0, None))
ax.set_xticks(counts, counts)
ax.minorticks_off()
ax.figure.legend(loc="outside lower center", ncols=4)
plt.show()
need = (
    f"would need {seeds_needed(claim, true_lead)} seeds on each target"
    if true_lead > floor
    else "lies under the floor, and would need more test images"
)
say(
    f"At this claim's risk of {claim['Risk']:.1%}, 2 seeds can detect {detectable(claim, 2):.1f}",
    f"points, and 10 can detect {detectable(claim, 10):.1f}. The floor is {floor:.1f}.",
    f"A true lead of {true_lead:g} {need}.",
)

printed = measured[pd.to_numeric(measured["Paper's"], errors="coerce") > 0]
if len(printed):
    rows = [
        [row["Claim"], seeds_needed(row, row["Paper's"]), *row[["Paper's", "Spread"]]]
        + [detectable(row, np.inf)]
        for _, row in printed.iterrows()
    ]
    say("If the papers' own leads were true of this training, they would need:")
    table(pd.DataFrame(rows, columns=["Claim", "Seeds needed", "Paper's", "Spread", "Floor"]))

# %% [markdown]
# Count the seeds *before* the trial, from the smallest lead that you would care about. Adding seeds
# until the interval clears zero gives luck many tries.
#
# ## The rows behind the verdicts
#
# The score on each target, over all the seeds that have run there, with a 95% interval if there are
# several. A lead uses only the seeds that two methods share, so it can differ from the gap between
# two averages here.

# %%
if len(names := claims.glossary(runs["method"])):
    table(names)
for key, group in groups.items():
    say(
        f"{claims.title(*key)}, in {claims.metric(group).replace('_', ' ').replace('auc', 'AUC')}.",
        "The smoke profile only proves that the code runs." * (key[2] == "smoke"),
        "Its web-scale pretraining has probably seen the target's styles, so these rows do not "
        "compare with an ImageNet backbone's." * bool(re.search("dino|clip|siglip", key[1])),
    )
    frame = claims.scores(group)
    # An average of part of a benchmark would be read against the papers' average of all four.
    is_partial = group["target"].nunique() < (4 if key[0] in ("pacs", "vlcs") else 2)
    table(frame.drop(columns=["Average", "Worst"] if is_partial else []))
    notebook.save_table(frame, "-".join(key))
    owed = [
        f"{arm} on {target} (seed {seed})"
        for arm, own in group.groupby("arm", sort=False)
        for target, seed in product(own["target"].unique(), own["seed"].unique())
        if not ((own["target"] == target) & (own["seed"] == seed)).any()
    ]
    if owed:
        say(f"Missing: {listing(owed)}.")
    leads = notebook.save_comparison(group, "-".join(["paper", *key]))
    if len(leads) and results != "published":  # the report on PACS judges the project's own
        say("Every method against ERM. Here Holm's correction is over all the rows.")
        table(leads)

if len(peeked := runs.dropna(subset="hindsight")):
    say(
        "What choosing the checkpoint on the target would have added, in points. It is a",
        "diagnostic and never a result: every accuracy above was chosen on the sources.",
    )
    added = peeked.groupby(["data", "backbone", "profile", "method"], sort=False)["hindsight"]
    table(added.agg(Runs="count", Mean="mean", Largest="max").reset_index())

# %%
for data, backbone in dict.fromkeys(key[:2] for key in [*groups, setting]):
    if data in ("pacs", "vlcs"):
        theirs = claims.printed(data)
        theirs = theirs[theirs.pop("Backbone") == backbone.replace("caffenet", "alexnet")]
        if len(theirs):
            say(
                f"Published, not ours: {data.upper()} with {backbone}, after at least 30 epochs.",
                "A paper's lead is over its own figure for ERM, on the targets that we have run.",
            )
            table(theirs, 2)

comparable = {
    key: group
    for key, group in groups.items()
    if key[0] == "pacs" and key[1] in ("resnet18", "alexnet", "caffenet")
}
for key, group in comparable.items():
    theirs = (
        claims.printed("pacs")
        .set_index(["Backbone", "Method"])
        .loc[key[1].replace("caffenet", "alexnet")]
    )
    ours = group[group["arm"] == group["method"]].pivot_table("accuracy", "method", "target")
    names = [name for name in METHOD_NAMES if name in ours.index or name in theirs.index]
    figure, axes = plt.subplots(1, 4, figsize=(7.5, 1.3 + 0.3 * len(names)), sharey=True)
    for ax, domain in zip(axes, theirs.columns[1:-1], strict=True):
        colours, places = [plots.method_colour(name) for name in names], range(len(names))
        mine, paper = (
            frame.reindex(index=names, columns=[domain])[domain] for frame in (ours, theirs)
        )
        ax.hlines(places, mine, paper, color=colours, alpha=0.3)
        ax.scatter(paper, places, facecolors="white", edgecolors=colours, marker="D", zorder=3)
        ax.scatter(mine.fillna(-99), places, c=colours, zorder=3)
        both = pd.concat([mine, paper])
        ax.set(title=domain, xlabel="Accuracy (%)", xlim=(both.min() - 3, both.max() + 3))
    axes[0].set_yticks(places, names)
    axes[0].set_ylim(len(names) - 0.5, -0.5)
    ax.scatter([], [], color=plots.GREY, label=f"ours ({key[1]}, {key[2]} profile)")
    ax.scatter([], [], facecolors="white", edgecolors=plots.GREY, marker="D", label="as published")
    figure.legend(loc="outside lower center", ncols=2)
    notebook.save_figure(figure, "-".join(["beside-published", *key]))
    plt.show()

# %% [markdown]
# ## Findings

# %% tags=["answer"]
summaries = []
for key, found in judged.items():
    tally = found["Verdict"].value_counts()
    parts = (f"{n} {'is' if n == 1 else 'are'} {verdict}" for verdict, n in tally.items())
    one_seed = (found["Seeds"] == "1").sum()
    summaries.append(
        f"Of the papers' claims that can be judged on {claims.title(*key)}, {listing(parts)}"
        + f"; {one_seed} of those verdicts {'rests' if one_seed == 1 else 'rest'} on one seed"
        * bool(one_seed)
        + "."
    )
first, *others = summaries or ["These runs can judge none of the papers' claims."]
elsewhere = f"On {claims.title(*setting)}, a" if [setting] != list(judged)[:1] else "There, a"
say(first, f"{elsewhere} true lead of {true_lead:g} points for “{text}” {need}.")
for summary in others:
    say(summary)

# %% [markdown]
# [The report on PACS](pacs_report.ipynb) sums up the project's own rows. Three claims need more
# than accuracies: see [the distances](06_distances.ipynb), [the chest X-rays](08_chest_xray.ipynb)
# and [GNNDM's bound](01_bounds.ipynb).
#
# ## Limits
#
# - A verdict is about *these* runs. Where they are shorter than the papers', a claim that fails
#   here may still hold there.
# - One seed borrows its spread from the methods that ran several, or else a long run from the short
#   ones. That assumes that they vary alike. With nothing to borrow, an interval covers only images.
# - A spread from a few runs is rough, and so is a count of seeds. The floor is on the high side,
#   because more seeds also steady each image's score.
# - The simulation takes luck to be normal. The intervals take the targets as given: they say
#   nothing of another domain.
#
# ## Two things to try

# %% [markdown]
# ### 1. The winner's curse
#
# Suppose that laboratories publish only when their claim is supported. Will the published leads be
# too low, about right or too high? Guess, then write their mean. Each trial is an interval, with a
# `mean`, a `low` and a `high`.


# %% tags=["exercise"]
def mean_published(trials):
    # Keep the trials whose interval lies above zero, and average their leads.
    return ...


# %% tags=["check"]
three = [stats.Interval(1, -1, 3), stats.Interval(3, 1, 5), stats.Interval(4, 2, 6)]
if notebook.check(mean_published(three), 3.5, "Keep a trial only if its low end is above zero."):
    small_trials = [interval(leads) for leads in simulate(seeds=2, labs=400)]
    if any(trial.low > 0 for trial in small_trials):
        say(
            f"Simulated with 2 seeds, the true lead is {true_lead:g} points, and the published",
            f"leads average {mean_published(small_trials):.1f}.",
        )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def mean_published(trials):
#     return np.mean([trial.mean for trial in trials if trial.low > 0])
# ```
#
# When power is low, only a lucky trial clears zero, so what gets published is too high. That is one
# reason to plan for a smaller lead than a paper prints.
#
# </details>

# %% [markdown]
# ### 2. What pairing buys
#
# Two arrays hold 100 for each image that a method got right, and 0 for each that it got wrong. The
# mean of $N$ numbers has a standard error of $\sqrt{\text{variance} / N}$. Find the lead's error
# twice: from each image's difference, and as if the methods had met different images.


# %% tags=["exercise"]
def errors(ours, theirs):
    # Paired: the variance of the differences. Unpaired: the sum of the two variances.
    # Return both standard errors, the paired one first.
    return ...


# %% tags=["check"]
toy = 100.0 * (np.arange(1000) < 800), 100.0 * (np.arange(1000) < 700)
if notebook.check(errors(*toy), (0.9487, 1.9235), "Divide each variance by N, then take the root."):
    ours_rows, their_rows = (example[example["arm"] == arm] for arm in (winner, loser))
    shared = ours_rows.merge(their_rows, on=["target", "seed"]).iloc[0]
    paired, unpaired = errors(100.0 * shared["correct_x"], 100.0 * shared["correct_y"])
    say(
        f"For {winner} and {loser} on {shared['target']}, the error is {paired:.2f} points paired",
        f"and {unpaired:.2f} unpaired.",
    )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def errors(ours, theirs):
#     paired = np.sqrt((ours - theirs).var() / len(ours))
#     unpaired = np.sqrt((ours.var() + theirs.var()) / len(ours))
#     return paired, unpaired
# ```
#
# An image that both methods get right, or both get wrong, says nothing about which is better.
# Pairing cancels that shared luck, and lowers the floor without one new image.
#
# </details>

# %% [markdown]
# Next: [hospitals, where positives are rare](08_chest_xray.ipynb).
