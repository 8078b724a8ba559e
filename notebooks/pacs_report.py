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
# # Which of the papers' claims hold on PACS?
#
# **What is left of DASCL and GNNDM when we rerun them, and the target chooses nothing?**
#
# Two papers each offer a method that should carry over to an unseen domain better than **ERM**
# (empirical risk minimisation, or ordinary training). Both also claim to beat **MMLD**, which hides
# guessed domains from a critic.
#
# - **DASCL** adds realistic augmentation and a contrastive loss. Le, Akmeliawati and Carneiro,
#   *Combining Data Augmentation and Domain Distance Minimisation to Reduce Domain Generalisation
#   Error*, DICTA 2021.
# - **GNNDM** learns features from pairs of images, then searches for the source feature nearest to
#   each new one, and classifies that. Pandey, Raman, Varambally and Prathosh, *Discrepancy
#   Minimization in Domain Generalization with Generative Nearest Neighbors*, arXiv 2020.
#
# If the field is new to you, begin with [the tour's first page](00_domains.ipynb).
#
# PACS has 9,991 images of seven classes, as art paintings, cartoons, photos and sketches. Each run
# trains on three of those styles and is scored once on the whole of the fourth. Validation images
# from the three choose its checkpoint and its augmentation.
#
# **There are two budgets.** The `paper` profile is DASCL's protocol: **30 epochs** of every layer
# of a ResNet-18, at 224 px. The `laptop` profile is far shorter: 14,400 images, or about
# **2 epochs**, at up to 176 px and with the early layers frozen. A claim that fails at one may
# still hold at the other.
#
# *Running time: seconds. This page reads the project's stored rows of results, and opens no
# images.*

# %% tags=["parameters"]
# There are none: to judge runs of your own, use 07_ablations.

# %%
import json
from itertools import pairwise

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from dgutils.results import PUBLISHED, read_results
from dgutils.stats import Interval, from_variances, pooled, signed, t_interval

from dgutils import claims, notebook, plots
from dgutils.notebook import in_words, listing, say, table

notebook.setup()
runs = read_results(PUBLISHED / "pacs.csv")
groups = claims.groups(runs)

LONG, SHORT = "30 epochs", "2 epochs"
PROFILES = {LONG: "paper", SHORT: "laptop"}
budgets = {budget: groups["pacs", "resnet18", profile] for budget, profile in PROFILES.items()}
plain = {budget: group[group["variant"] == ""] for budget, group in budgets.items()}
found = {budget: claims.verdicts(group) for budget, group in budgets.items()}
theirs = claims.printed("pacs").query("Backbone == 'resnet18'").set_index("Method")
targets, MAIN = sorted(runs["target"].unique()), ("erm", "dascl", "gnndm")

by_seed = plain[SHORT].groupby(["method", "target"])["accuracy"]
freedom = int((by_seed.count() - 1).sum())
spread = np.sqrt((by_seed.var(ddof=0) * by_seed.count()).sum() / freedom)
luck = 2 * spread * 2**0.5  # two standard deviations of the gap between two runs on one target

# %% [markdown]
# ## In short

# %% tags=["answer"]
CLOSE = 1.5  # points from a published average that still count as reproducing it
PRIMARY = [place for place, claim in enumerate(claims.CLAIMS) if claim.primary]


def primary(verdicts):
    """The three claims that matter most, by their words."""
    rows = verdicts.loc[PRIMARY].dropna()
    return {row["Claim"].partition(" (")[0]: row for _, row in rows.iterrows()}


def basis(verdict, budget):
    claim, on = claims.CLAIMS[verdict.name], budgets[budget].groupby("arm")["target"].agg(set)
    shared = sorted(on[claim.winner] & on[claim.loser])
    seeds = "one seed" if verdict["Seeds"] == "1" else f"{verdict['Seeds']} seeds"
    return f"on {'all four targets' if shared == targets else listing(shared)}, with {seeds}"


def gap(own):
    """Ours less the paper's. Both were tested on the same images, so only the seeds add luck."""
    printed = theirs.loc[own["method"].iloc[0]]
    gaps = [rows["accuracy"] - printed[target] for target, rows in own.groupby("target")]
    if min(map(len, gaps)) > 1:
        return pooled(gaps).interval()
    borrowed = own.groupby("target")[["seed_variance", "seed_freedom"]].first()
    variances = borrowed["seed_variance"] / list(map(len, gaps)) / len(gaps) ** 2
    mean = np.mean([each.mean() for each in gaps])
    return from_variances(mean, variances, borrowed["seed_freedom"]).interval()


def off_by(points):
    return f"{abs(points):.1f} points {'below' if points < 0 else 'above'}"


ours = {
    (method, budget): group[group["method"] == method]
    for method in MAIN
    for budget, group in plain.items()
}
gaps = {method.upper(): gap(ours[method, LONG]) for method in ("erm", "dascl")}
close = [name for name, off in gaps.items() if abs(off.mean) <= CLOSE]
in_doubt = [name for name, off in gaps.items() if off.low < np.copysign(CLOSE, off.mean) < off.high]
dascl = primary(found[LONG])["DASCL beats ERM"]
longest = LONG if len(ours["gnndm", LONG]) else SHORT  # the most that GNNDM's recipe has had
gnndm = primary(found[longest])["GNNDM beats ERM"]


def against_paper(verdict):
    printed = verdict["Paper's"]
    return f"{verdict['Lead']}, where the paper has {printed}"


say(
    f"With DASCL's own protocol, {listing(close, 'neither ERM nor DASCL')}",
    f"{'come' if len(close) > 1 else 'comes'} within {CLOSE} points of the published average, and",
    f"DASCL's lead over ERM {'holds' if dascl['Lead'].low > 0 else 'is not borne out'}:",
    f"{against_paper(dascl)}. That is a ResNet-18 trained for {LONG}, {basis(dascl, LONG)}.",
    "Our averages less theirs are",
    listing(f"{off} for {name}" for name, off in gaps.items()) + ".",
    f"So more seeds could yet put {' or '.join(in_doubt)} on the other side of {CLOSE}."
    * bool(in_doubt),
    f"GNNDM's longest runs are of {longest}, {basis(gnndm, longest)}. It scores",
    f"{off_by(gap(ours['gnndm', longest]).mean)} its published figure, and its lead over ERM is",
    f"{against_paper(gnndm)}.",
)

rows = []
for method in MAIN:
    *each, average = theirs.loc[method, [*targets, "Average"]]
    rows.append([f"{method}, as published", f"{average:.2f}", "", *map("{:.2f}".format, each), ""])
    for budget in budgets:
        if (own := ours[method, budget]).empty:
            continue
        means = own.groupby("target")["accuracy"].mean().reindex(targets)
        figures = [means.mean(skipna=False), *means]
        average, *each = ("–" if np.isnan(figure) else f"{figure:.1f}" for figure in figures)
        seeds = str(own["target"].value_counts().min())
        rows.append([f"{method}, ours, {budget}", average, str(gap(own)), *each, seeds])
table(pd.DataFrame(rows, columns=["Method", "Average", "Ours less theirs", *targets, "Seeds"]))

say(
    "Those are accuracies (%) on the domain that is left out, with 95% intervals. With one seed,",
    f"an interval assumes that a method varies as much as others do at {SHORT}. At that budget,",
    listing(
        f"“{text}” is {row['Verdict']} (a lead of {row['Lead']})"
        for text, row in primary(found[SHORT]).items()
        if text.endswith("beats ERM")
    )
    + ".",
)

# %% [markdown]
# These are the three claims that matter most, at each budget. The rest come later, with the rule
# behind the verdicts.

# %%
most = pd.concat({budget: verdicts.loc[PRIMARY] for budget, verdicts in found.items()})
most = most[["Claim", "Verdict", "Lead", "Paper's", "Targets", "Seeds"]].dropna()
most = most.droplevel(1).map(str)
table(most.assign(Claim=most["Claim"].str.partition(" (")[0]).rename_axis("Budget").reset_index())

# %% [markdown]
# ## The methods

# %%
table(claims.glossary(runs["method"]))

# %% [markdown]
# ## Accuracy
#
# The percentage of each domain that is classified correctly when that domain is left out. Brackets
# hold the 95% interval over seeds. Average and Worst are of the row's four figures. A lead uses
# only the seeds that two methods share, so it can differ from the gap between two averages here.

# %%
for budget, group in plain.items():
    say(f"ResNet-18, at {budget}:")
    table(claims.scores(group))

# %% alt="Each method's accuracy on each target after 2 epochs, with a dot for each seed"
short = plain[SHORT]
methods = list(short["method"].unique())
_, axes = plt.subplots(1, len(targets), figsize=(7.5, 1.1 + 0.28 * len(methods)), sharey=True)
for ax, target in zip(axes, targets, strict=True):
    own = short[short["target"] == target]
    colours = own["method"].map(plots.method_colour)
    ax.scatter(own["accuracy"], own["method"].map(methods.index), c=colours, alpha=0.75, lw=0)
    ax.axvline(own.loc[own["method"] == "erm", "accuracy"].mean(), c=plots.GREY, lw=1, zorder=0)
    middle = (own["accuracy"].min() + own["accuracy"].max()) / 2
    reach = 2 + short.groupby("target")["accuracy"].agg(np.ptp).max() / 2
    right = min(100, middle + reach)  # every panel has the same scale
    ax.set(title=target, xlim=(right - 2 * reach, right))
axes[0].set_yticks(range(len(methods)), methods)
axes[0].set_ylim(len(methods) - 0.5, -0.5)
caption = f"Accuracy (%) at {SHORT}. A dot is one seed, and the line is ERM's mean."
axes[0].figure.supxlabel(caption, size=10)
plt.show()
say(
    f"From seed to seed, one target's score has a standard deviation of {spread:.1f} points. So",
    f"with one seed each, two equally good methods can differ by {luck:.1f} points on a target,",
    f"or by {luck / len(targets) ** 0.5:.1f} in the average of four.",
)

# %% [markdown]
# These are **the papers' own numbers** for ResNet-18, with the rivals that they quote. None is
# ours, and of the rivals we have built only MMLD. Each paper has its own figure for ERM, and its
# lead is over that one, on the targets that we have run. We compare our ERM with DASCL's.

# %%
RIVALS = [
    ("erm", "GNNDM 1", 77.65, 75.36, 95.12, 69.08, 79.30),
    ("JiGen", "GNNDM 1", 79.42, 75.25, 96.03, 71.35, 80.51),
    ("CSD", "GNNDM 1", 79.79, 75.04, 95.45, 72.46, 80.69),
    ("D-SAM", "GNNDM 1", 77.33, 72.43, 95.30, 77.83, 80.72),
    ("MASF", "GNNDM 1", 80.29, 77.17, 94.99, 71.69, 81.03),
    ("Epi-FCR", "GNNDM 1", 82.10, 77.00, 93.90, 73.00, 81.50),
    ("MetaReg", "GNNDM 1", 83.70, 77.20, 95.50, 70.30, 81.70),
    ("DDAIG", "GNNDM 1", 84.20, 78.10, 95.30, 74.70, 83.10),
]
quoted = [*theirs.drop(columns="Backbone").itertuples(name=None), *RIVALS]
quoted = pd.DataFrame(quoted, columns=["As published", "Table", *targets, "Average"])
table(quoted.sort_values("Average"), 2)

# %% [markdown]
# ## Do short runs predict long ones?
#
# A short run is of use if it ranks the methods as a long one would. Below, a line joins a method's
# means wherever it has run at both budgets, and lines that cross are a warning. The budgets also
# differ in optimiser, image size and which layers learn, so a slope is not the effect of length
# alone. The hollow diamonds are the papers' own figures.

# %% alt="Accuracy against training budget for ERM, DASCL and GNNDM, beside the published figures"
figure, axes = plt.subplots(1, len(targets), figsize=(7.5, 3.3), sharey=True)
for ax, target in zip(axes, targets, strict=True):
    for place, method in enumerate(MAIN):
        colour, aside, means = plots.method_colour(method), 0.12 * (place - 1), {}
        for at, budget in enumerate((SHORT, LONG)):
            own = ours[method, budget]
            if len(scores := own.loc[own["target"] == target, "accuracy"]):
                ax.scatter([at + aside] * len(scores), scores, 9, colour, alpha=0.5, lw=0)
                means[at + aside] = scores.mean()
        ax.plot(list(means), list(means.values()), "o-", c=colour, ms=4.5, label=method)
        ax.plot(2 + aside, theirs.loc[method, target], "D", c=colour, ms=5, mfc="white")
    ax.axvspan(1.5, 2.5, color="#eceef1", lw=0, zorder=0)
    ax.set(title=target, xlim=(-0.5, 2.5), xticks=range(3), xticklabels=["2", "30", "theirs"])
    ax.set_xlabel("Epochs")
axes[0].set_ylabel("Accuracy (%)")
figure.legend(*axes[0].get_legend_handles_labels(), loc="outside lower center", ncols=3)
plt.show()

# %% [markdown]
# The first table gives those slopes. Sketch was the short recipe's development target, which
# flatters its score there. The second asks whether a short run foretells a method's lead.

# %%
scores = pd.DataFrame({key: own.groupby("target")["accuracy"].mean() for key, own in ours.items()})
scores = scores.T.rename_axis(index=["method", "budget"], columns=None)
leads = scores.drop("erm", level="method").sub(scores.loc["erm"], level="budget")
change, shift = (each.xs(LONG, level=1) - each.xs(SHORT, level=1) for each in (scores, leads))
leads.index = leads.index.map(", ".join)
for title, points in {
    "Points gained by the long run": change.dropna(),
    "Lead over ERM": leads.dropna(how="all"),
}.items():
    table(points.map(signed, na_action="ignore").rename_axis(title).reset_index())
shift = shift.stack().dropna()
misjudged = shift[shift.abs() > luck]
say(
    f"One seed's luck alone can move a lead by {luck:.1f} points. The budget changes",
    f"{len(misjudged)} of these {len(shift)} leads by more",
    f"({listing(f'{method} on {target}' for method, target in misjudged.index)}).",
    "So a short run can misjudge what a method gains in a long one." * bool(len(misjudged)),
)

# %% [markdown]
# ## Was the trial fair?
#
# A method can lose because we built it badly. Two checks need no target. First, DASCL's tuned
# policy should go beyond the baseline's. This is what [the realism
# test](02_realism.ipynb) derives from each set of sources.

# %%
derivations = json.loads((PUBLISHED / "pacs-policies.json").read_bytes())
for budget, profile in PROFILES.items():
    derived = derivations[profile]
    policies = {"Baseline": derived[targets[0]]["conservative"]}
    policies |= {f"Without {target}": derived[target]["tuned"] for target in targets}
    say(f"At {budget}:")
    table(notebook.policy_table(policies).drop(columns="Unit"))

# %% [markdown]
# Second, every method should fit the *sources* about equally well. These are seed 0's scores on
# source validation, by the domain that is left out. The last column sets each average against that
# of the ERM that is trained with the method's sampler and learning rate.

# %%
for budget, group in plain.items():
    fitted = notebook.by_target(group[group["seed"] == 0], "val_score")
    say(f"At {budget}:")
    matching = group.groupby("method")["control"].first().reindex(fitted.index)
    fitted["Less its ERM's"] = fitted["Average"] - matching.map(fitted["Average"])
    table(fitted.rename_axis("Method").reset_index(), 2)

# %% [markdown]
# ## The verdict on each claim
#
# Each claim says that one method beats another. Our **lead** is the difference of their **means**
# on the runs that they share, and its interval covers both the seeds and the test images. A claim
# is **supported** if that lies above zero, and **reversed** if below. Otherwise it is **smaller
# than published** if the interval falls short of the paper's lead, and else **inconclusive**, which
# is not “false”. A true lead of the **detectable** size would be supported four times in five.
#
# The intervals are of 95%. The three claims at the top of the page must also pass **Holm's
# correction** for three tests, with a p-value below 0.05. A claim that is made only of AlexNet or
# of radiographs is measured, but **not judged**.
# [The page on error bars](07_ablations.ipynb) explains all of this. Table and figure numbers are
# DASCL's, unless the claim is GNNDM's.

# %% alt="The lead behind each claim, with its interval and the paper's lead"
for budget, verdicts in found.items():
    say(
        f"At {budget}, we have tested {len(verdicts.dropna())} of the {len(claims.CLAIMS)} claims.",
        "With no second seed, the spread over seeds is borrowed from the short runs."
        * (budgets[budget]["seed"].nunique() == 1),
    )
    table(claims.brief(verdicts))
    claims.draw(verdicts)
    plt.show()

# %% [markdown]
# ## How close does DASCL come?
#
# Three things could keep a score below the paper's: a fault in what all our methods share, a fault
# in our DASCL, or the budget. The long runs can tell them apart. A shared fault would lower ERM
# too, and a fault in DASCL would shrink its lead.


# %%
def side_by_side(*methods):
    """Show their means where all have long runs, with the last one's lead over ERM."""
    long = plain[LONG].pivot_table("accuracy", "target", "method")[list(methods)].dropna()
    stages = {
        f"Ours, {SHORT}": notebook.by_target(short).loc[long.columns, long.index].mean(axis=1),
        f"Ours, {LONG}": long.mean(),
        "As published": theirs.reindex(long.columns)[long.index].mean(axis=1),
    }
    stages = pd.DataFrame(stages).T
    stages["Lead"] = stages[methods[-1]] - stages["erm"]
    where = "all four targets" if len(long) == len(targets) else listing(long.index)
    table(stages.rename_axis(index=f"On {where}", columns=None).reset_index(), 1)
    return [row for _, row in stages.iterrows()]


cut_short, full, printed = side_by_side("erm", "dascl")
lead = dascl["Lead"]
say(
    f"At {LONG}, ERM is {off_by(gaps['ERM'].mean)} the paper's figure, and DASCL is",
    f"{off_by(gaps['DASCL'].mean)} its own.",
    "That rules out a gross fault in the data, the weights or the protocol."
    * bool(gaps["ERM"].mean > -5),
    "DASCL's lead is above zero and its interval reaches the paper's, which rules out a DASCL that"
    " does nothing." * bool(lead.low > 0 and lead.high >= printed["Lead"]),
    f"At {SHORT}, DASCL is {off_by(cut_short['dascl'] - printed['dascl'])} its figure.",
    "So most of that gap comes from the short recipe, and not from the method."
    * bool(full["dascl"] - cut_short["dascl"] > printed["dascl"] - full["dascl"] > 0),
)

# %% [markdown]
# What is left could be the seed, our own split of the sources, or the policy's magnitudes, which
# the paper does not print. We have not told those apart.
#
# **An average can hide a weak target.** Here is the lead at 30 epochs on each.


# %%
def dascl_on(rows):
    return primary(claims.verdicts(rows))["DASCL beats ERM"]


alone = {target: dascl_on(own) for target, own in budgets[LONG].groupby("target")}
alone = pd.DataFrame(alone).T[["Verdict", "Lead", "Means", "Paper's"]]
table(alone.map(str).rename_axis("Target").reset_index())
best = alone["Lead"].map(lambda lead: lead.mean).idxmax()
rest = dascl_on(budgets[LONG].query("target != @best"))
say(f"DASCL gains most on {best}. Over the other three targets, it leads by {against_paper(rest)}.")

# %% [markdown]
# **A lead also depends on the baseline.** Those are over the paper's recipe for ERM. Our own, at 2
# epochs, was chosen with the scores of sketch and art painting in view, so it has an advantage
# there.

# %%
over_short = scores.loc["dascl", LONG] - scores.loc["erm", SHORT]
matched = over_short.index[over_short < luck]
say(
    f"Over our ERM at {SHORT}, DASCL at {LONG} leads by",
    listing(f"{signed(by)} on {target}" for target, by in over_short.items()) + ".",
    f"So on {listing(matched)}, ERM with another recipe comes within one seed's luck of it."
    * bool(len(matched)),
)

# %% [markdown]
# ## Where do GNNDM's points come from?
#
# GNNDM differs from ERM in three ways, and we take them one at a time.
#
# 1. **The recipe** (`erm+control`). The paper prints no training settings. Ours are its first
#    author's augmentation, larger batches, a level learning rate and weight averaging.
#    [The lesson](04_ddmn.ipynb) explains why.
# 2. **Pairs instead of labels** (`ddmn`), with that same recipe.
# 3. **The search** (`gnndm`), before the same classifier.
#
# Each row is a method's accuracy less that of the one before it, on the runs that they share. A
# step whose runs are not in yet is counted with the next.

# %%
climb = [
    name for name in ("erm", "erm+control", "ddmn", "gnndm") if name in set(plain[longest].arm)
]
steps = {
    f"{after} less {before}": claims.judge(plain[longest], after, before)
    for before, after in pairwise(climb)
}
steps = pd.DataFrame(steps).T[["Lead", "Means", "Targets", "Seeds"]]
table(steps.map(str).rename_axis(f"At {longest}").reset_index())
on_sources = plain[longest].groupby("method")["val_score"].mean()
say(
    f"On source validation, DDMN scores {on_sources['ddmn']:.1f} and ERM {on_sources['erm']:.1f}.",
    "A gap there is a sign of a run that is too short for its loss and its augmentation.",
)

# %% [markdown]
# The paper's own lead is over an ERM with mild augmentation, so it includes all three steps. Its
# authors' code trains for 200 to 350 epochs, which we have not done. So a gap between our score and
# theirs does not show that the paper is wrong.

# %% [markdown]
# ## Does any other method beat ERM?
#
# `dascl++` is our own variation on DASCL, with changes of style, weight averaging and centred
# gradients. It calls for the most doubt, since its pilots were scored on samples of all four
# domains. The rest are [the field's usual baselines](11_rivals.ipynb).
#
# **Each baseline is set against an ERM that differs from it in nothing else**: `erm+balanced` for
# those that draw equally from each source, and `erm+constant` for SWAD, whose learning rate is
# constant. A baseline appears once it and its ERM have run on all four targets. They keep their
# default settings, so a poor score here need not be the best that a method can do.
#
# Try enough methods, and one will win by luck. So a verdict here needs a p-value below 0.05 after
# Holm's correction over all the rows.

# %% alt="Each other method's accuracy less its ERM's with the same seed, on each target"
in_claims = {arm for claim in claims.CLAIMS for arm in (claim.winner, claim.loser)}
for budget, group in plain.items():
    accuracy = group.pivot(index=["target", "seed"], columns="method", values="accuracy")
    matching = group.groupby("method")["control"].first()[accuracy.columns]
    gains = accuracy - accuracy.reindex(columns=matching).to_numpy()
    gains = gains.groupby("target").mean().reindex(targets)
    gains = gains.drop(columns=list(in_claims), errors="ignore").dropna(axis=1)
    if gains.empty:
        continue
    gains = gains[gains.mean().sort_values(ascending=False).index]
    rivals = claims.against_erm(group, gains.columns).drop(columns="Interval covers")
    rivals["Seeds"] = accuracy.groupby("target").count().min()[gains.columns].to_numpy()
    table(rivals)
    ahead, behind = (rivals.query("Verdict == @word").Method for word in ("supported", "reversed"))
    say(
        f"At {budget}, of these {len(rivals)} methods, {listing(ahead) if len(ahead) else 'none'}",
        "can be said to beat ERM, and",
        f"{listing(behind) if len(behind) else 'none'} can be said to lose to it.",
    )

    size = 7.5, 1.1 + 0.28 * len(rivals)
    figure, axes = plt.subplots(1, len(targets), figsize=size, sharex=True, sharey=True)
    for ax, (target, own) in zip(axes, gains.iterrows(), strict=True):
        ax.axvspan(-luck, luck, color="#eceef1", lw=0, zorder=0)
        ax.axvline(0, c=plots.GREY, lw=1, zorder=1)
        ax.scatter(own, own.index, c=own.index.map(plots.method_colour), zorder=2)
        ax.set(title=target, ylim=(len(own) - 0.5, -0.5))
    caption = "Points gained over its ERM. With one seed, luck alone can reach the band's edge."
    figure.supxlabel(caption, size=10)
    plt.show()

# %% [markdown]
# ## On a frozen DINOv2
#
# DINOv2-small is a vision transformer, pretrained without labels. Here each method trains only a
# small adapter, on its features of one clean view. With nothing to augment, `dascl` is `erm+cl`
# under another name. `erm+aug`, `mmld` and `dascl++` do not apply.
#
# **These rows do not compare with ResNet-18's.** DINOv2's web-scale pretraining has probably seen
# all four styles, and all four targets' scores were in view while the adapter was designed.

# %%
table(claims.scores(frozen := groups["pacs", "dinov2-small", "laptop"]))
table(claims.brief(claims.verdicts(frozen)))

# %% [markdown]
# ## On a frozen SigLIP
#
# SigLIP-base is a vision transformer that learnt to match pictures with captions. It gets the same
# adapter. A pilot of this backbone saw a sample of all four targets.
#
# **These rows do not compare with ResNet-18's either.** They measure what the web's pictures of
# dogs and guitars have taught the backbone, in every style, and hardly a move to an unseen one.

# %%
table(claims.scores(groups["pacs", "siglip-base", "laptop"]))

# %% [markdown]
# ## Did the domains move closer?
#
# Both papers explain their gains by features in which the domains look alike. The **A-distance**
# measures that: it is 0 when a linear classifier cannot tell two domains apart, and 2 when it never
# errs. We draw equally many images of each class, so that class shares give nothing away. These
# are one seed's features at 2 epochs, of images that no network trained on.

# %% alt="The A-distance between each pair of domains, for ERM, DASCL and DDMN"
distances = pd.read_csv(PUBLISHED / "pacs-a-distances.csv")
distances["pair"] = distances["pair"].str.removesuffix(" *").str.replace("_painting", "")
pairs, compared = sorted(distances["pair"].unique()), list(distances["method"].unique())
figure, axes = plt.subplots(1, len(targets), figsize=(7.5, 3.3), sharex=True, sharey=True)
for ax, (target, own) in zip(axes, distances.groupby("target"), strict=False):
    for pair in own.loc[own["kind"] == "to the target", "pair"].unique():
        ax.axhspan(pairs.index(pair) - 0.45, pairs.index(pair) + 0.45, color="#eceef1", lw=0)
    for place, (method, marker) in enumerate(zip(compared, "sod", strict=True)):
        rows = own[own["method"] == method]
        heights = rows["pair"].map(pairs.index) + 0.24 * (place - 1)
        colour = plots.method_colour(method)
        ax.scatter(rows["Class-balanced"], heights, 22, colour, marker=marker, label=method)
    ax.set(title=f"without {target}", xlim=(0, 2.1), xlabel="A-distance")
axes[0].set_yticks(range(len(pairs)), pairs)
axes[0].set_ylim(len(pairs) - 0.5, -0.5)
keys, names = axes[0].get_legend_handles_labels()
keys, names = [*keys, axes[0].patches[0]], [*names, "pairs with the unseen target"]
figure.legend(keys, names, loc="outside lower center", ncols=4)
plt.show()

means = distances.pivot_table("Class-balanced", "method", "kind", sort=False)
means = means.rename(columns=str.capitalize).rename_axis(index="Method", columns=None)
means["Average"] = distances.groupby("method")["Class-balanced"].mean()
table(means.reset_index(), 3)
by_pair = distances.pivot(index=["target", "pair"], columns="method", values="Class-balanced")
fall = by_pair["erm"] - by_pair["dascl"]
lead = t_interval(fall.groupby("target").mean())  # the pairs of one fold share their networks
say(
    "DASCL's Fig. 6, drawn for AlexNet, claims lower distances than ERM's. Here the distance is",
    f"lower for {(fall > 0).sum()} of {len(fall)} pairs, and by {lead.mean:.2f} on average (95%",
    f"interval over the four folds, {lead.low:.2g} to {lead.high:.2g}). By the rule of every other",
    f"claim, that is {claims.rule(lead)}.",
)
say(
    "With DASCL's features, a linear classifier still names the domain of",
    f"{50 + 25 * by_pair['dascl'].mean():.0f}% of a pair's images, where guessing gets 50%.",
    f"DDMN's distances average {by_pair['ddmn'].mean():.2f} against ERM's",
    f"{by_pair['erm'].mean():.2f}. Its features are narrower, which by itself leaves a domain",
    "less room to show.",
)

# %% [markdown]
# **t-SNE** flattens the same features to a plane. If the papers' story held, the classes would form
# clean clusters in the upper row, and each cluster would be a thorough mix of domains in the lower
# one. First we leave out photo, as DASCL's own figures do.

# %% alt="t-SNE with photo left out, coloured by class and by domain"
points = pd.read_csv(PUBLISHED / "pacs-t-sne.csv")
classes = sorted(points["class"].unique())
plots.t_sne(points[points["target"] == "photo"], classes, targets, "photo")
plt.show()

# %% [markdown]
# And here sketch, the one domain without colour, is left out.

# %% alt="t-SNE with sketch left out, coloured by class and by domain"
plots.t_sne(points[points["target"] == "sketch"], classes, targets, "sketch")
plt.show()

# %% [markdown]
# ## Does GNNDM's search help?
#
# GNNDM replaces each target feature by the nearest one that a generator of source features, a
# variational autoencoder (VAE), can make. Its paper reports only the whole pipeline. Here the same
# seed's features at 2 epochs stay fixed, and only their use varies. A prediction is **fixed** if
# the classifier alone had it wrong and the variant has it right, and **broken** the other way
# round. The intervals cover only the test images. [The lesson](05_vae_nns.ipynb) tries more
# variants.

# %% alt="What each use of the same features gains over the classifier alone"
search = pd.read_csv(PUBLISHED / "pacs-search-ablation.csv").set_index("Variant")
table(search.drop(columns=["Gain", "Low", "High"]).reset_index(), 2)
gains = {name: Interval(*row) for name, row in search[["Gain", "Low", "High"]][1:].iterrows()}
colours = {name: plots.method_colour("gnndm") for name in gains if name.startswith("Search")}
plots.leads(gains, "Points gained over the classifier alone, with 95% interval", colours)
plt.show()
[full] = search.index[search.index.str.endswith("(gnndm)")]
say(
    f"The search {in_words(gains[full])}. It fixes {search.loc[full, 'Fixed']:,} predictions and",
    f"breaks {search.loc[full, 'Broken']:,}. The nearest class mean, which needs no generator,",
    f"{in_words(gains['Nearest class mean'])}.",
)

# %% [markdown]
# ## Limits
#
# - No run consults its target. But **we saw targets' scores while settling the 2-epoch recipes**,
#   which flatters those scores. Sketch was the development target, and art painting prompted one
#   change. The realism test was settled on source validation, but with pilots on sketch in view.
#   The recipes of GNNDM and `dascl++` were chosen by training on two domains and scoring samples of
#   the other two, after earlier recipes' scores on every target had been seen. SWAD got its paper's
#   learning rate after we had seen it do badly with ERM's. Nothing in DASCL's 30-epoch protocol was
#   tuned.
# - **The 30-epoch runs have one seed.** A verdict on one seed is provisional: it assumes that its
#   methods vary as much as the others do. For the search against its own classifier, which share a
#   network, that is far too cautious.
# - The runs come from several processors, in float32 and in bfloat16. That moves a score about as
#   much as another seed does, and is part of the spread.
# - Equal budgets suit some methods better than others. GNNDM's features learn from pairs alone, and
#   its authors' code trains them for 200 epochs or more.
# - We have not run AlexNet, VLCS or the three-hospital chest X-ray benchmark, so the papers' claims
#   about those are untested.

# %%
say(
    f"This page rests on {len(runs)} runs:",
    listing(f"{count} on {device}" for device, count in runs["device"].value_counts().items())
    + ".",
)

# %% [markdown]
# ## Check it yourself
#
# This reruns one row, and `--data` may also be your own copy of PACS. A score repeats exactly only
# on a like processor with as many threads. Elsewhere, it moves as it would with another seed.
#
# ```sh
# dgutils run compare --data pacs --set backbone=resnet18 --set profile=laptop \
#     --set methods=dascl --set targets=sketch --set seeds=0
# ```
#
# With a GPU, `dgutils run pacs --set profile=paper` puts the same claims to the papers' own
# protocol. To learn how the methods work, take [the tour](00_domains.ipynb).
