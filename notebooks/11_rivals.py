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
# # Eight rivals, and the price of peeking
#
# **When does each standard method beat ERM, and how much does choosing on the target flatter it?**
#
# *Running time on two cores: about a minute on digits.*
#
# The sources alone cannot say how the target will differ from them. So every method that hopes to
# beat ordinary training (empirical risk minimisation, or ERM) has to *assume* something about that
# difference. In part one we meet eight standard methods, and give each a small world where its
# assumption holds and another where it does not.
#
# Each method also has settings, and somebody must choose them. In part two we choose them the wrong
# way on purpose, on the study's own images, and measure how much better that makes a result look.
#
# *In Jupyter, after changing a parameter or any code above the exercises, choose Run ▸ Run All
# Cells. Finished runs are loaded, not trained again.*

# %% tags=["parameters"]
# Part one reads only the profile.
data = "digits"  # a known name, a folder or a manifest
backbone = "auto"
profile = "laptop"  # or "smoke", or "paper"
methods = ["erm"]  # this page uses the first
targets = "all"  # likewise
seeds = [0]  # likewise, with the next whole number as a fresh seed
settings = {}  # any other setting, such as {"steps": 500}

# %%
from dataclasses import dataclass
from functools import cache
from itertools import combinations

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
from matplotlib.lines import Line2D

from dgutils import Study, UserError, notebook, plots, worlds
from dgutils.methods import coral, dann, groupdro, irm, mixstyle, mixup, swad, vrex
from dgutils.notebook import listing, say, show_source, table

notebook.setup()
study = Study(data, backbone, profile, methods, targets, seeds, settings)

# %% [markdown]
# ## Part one: small worlds
#
# A **world** is a list of domains, of which the last is the target. A domain is a cloud of
# generated points in two classes. Across the page runs the **signal**, which goes with the class in
# the same way everywhere. Up the page runs a **cue**, which may go with the class in the sources
# and then let us down, as the background of a photograph does.


# %% tags=["show"]
@dataclass(frozen=True)
class Domain:
    n: int = 500
    share: float = 0.5  # of class 1
    gap: float = 1.0  # the signal puts the classes at ±gap,
    noise: float = 0.5  # give or take this much,
    stripes: int = 1  # and repeats this many times
    cue: float = 0.0  # the cue puts them at ±cue,
    blur: float = 0.25  # give or take this much,
    agrees: float = 1.0  # the right way up for this share of the points
    shift: float = 0.0  # moves both classes up
    wrong: float = 0.0  # the share of labels that are flipped
    turn: float = 0.0  # of the whole cloud, in degrees anticlockwise

    def draw(self, rng):
        labels = rng.random(self.n) < self.share
        sign = np.where(labels, 1, -1)
        stripe = 4 * rng.integers(self.stripes, size=self.n) - 2 * (self.stripes - 1)
        across = rng.normal(self.gap * (sign + stripe), self.noise)
        way_up = np.where(rng.random(self.n) < self.agrees, 1, -1)
        up = rng.normal(self.shift + self.cue * sign * way_up, self.blur)
        turned = (across + 1j * up) * np.exp(1j * np.radians(self.turn))
        return np.c_[turned.real, turned.imag], labels ^ (rng.random(self.n) < self.wrong)


# %% [markdown]
# `worlds.train` fits a tiny network to such points, with the same method code and training loop
# that the other pages use on images. In each contest ERM gets its rival's points, sampler, steps
# and learning rate, so that only the rival's own idea separates them. Each score is a mean over
# three seeds, which change both the points and the training. (The smoke profile takes one. Two
# worlds, in which luck matters most, have their own number.) These runs take a moment each, and are
# not stored.
#
# **We built these worlds with their targets in view**, and adjusted them, and some of the methods'
# settings, until each showed its assumption clearly. They explain the methods. They are no evidence
# about real data.

# %%
SEEDS = range(1 if profile == "smoke" else 3)
QUICK = {"steps": 70, "lr": 0.03}
NAMES = {"coral": "CORAL", "dann": "DANN", "groupdro": "GroupDRO", "irm": "IRM", "vrex": "V-REx"}
NAMES |= {"mixup": "Mixup", "mixstyle": "MixStyle", "swad": "SWAD"}
CLASS_COLOURS = np.array(["#F2B880", "#B5B1E0"])
WORLDS, outcomes = {}, {}


def drawn(world, seed):
    rng = np.random.default_rng(seed)
    return [domain.draw(rng) for domain in world]


@cache
def trained(method, world, seed, **changes):
    """A function from points to probabilities, and its accuracy on the target."""
    *sources, (unseen, truth) = drawn(world, seed)
    points, labels = (np.concatenate(part) for part in zip(*sources, strict=True))
    domains = np.repeat(range(len(sources)), [domain.n for domain in world[:-1]])
    predict = worlds.train(method, points, labels, domains, seed, **changes)
    return predict, 100 * np.mean(predict(unseen).argmax(axis=1) == truth)


def draw_world(figure, world, models, zoom):
    """A panel for each domain, and over them all the boundary of each model."""
    clouds = drawn(world, SEEDS[0])
    low, high = np.quantile(np.concatenate([points for points, _ in clouds]), [0.005, 0.995], 0)
    across = np.linspace(*(zoom or (low[0] - 0.3, high[0] + 0.3)), 60)
    up = np.linspace(low[1] - 0.3, high[1] + 0.3, 60)
    grid = np.stack(np.meshgrid(across, up), axis=-1)
    maps = [(look, predict(grid)[:, 1].reshape(60, 60)) for look, predict in models]
    margins = {"left": 0.03, "right": 0.995, "bottom": 0.13, "top": 0.87, "wspace": 0.04}
    axes = figure.subplots(1, len(world), gridspec_kw=margins)
    for number, (ax, (points, labels)) in enumerate(zip(axes, clouds, strict=True), start=1):
        colours = CLASS_COLOURS[labels[:250].astype(int)]
        ax.scatter(*points[:250].T, c=colours, s=9 if len(points) > 100 else 26, lw=0)
        for look, chances in maps:
            if chances.min() < 0.5 < chances.max():
                ax.contour(across, up, chances, [0.5], **look)
        is_target = number == len(world)
        ax.set(xticks=[], yticks=[], xlim=across[[0, -1]], ylim=up[[0, -1]])
        ax.set_xlabel("target (unseen)" if is_target else f"source {number}", fontsize=9)
        ax.spines[:].set(visible=True, color="black" if is_target else "#cccccc")
        if world[0].turn:
            ax.set_xlabel(f"{ax.get_xlabel()}: first pixel", fontsize=9)
            axes[0].set_ylabel("second pixel", fontsize=9)


def contest(method, win, fail, options=(), zoom=None, win_seeds=None, **shared):
    """Train ERM and a rival on two worlds. Both get `shared`, and only the rival `options`."""
    shared = {"sampler": "shuffled" if method in ("mixstyle", "swad") else "balanced"} | shared
    shared = QUICK | shared
    entrants = {"erm": shared, method: shared | dict(options)}
    rows = plt.figure(figsize=(7.5, 5), dpi=84, layout="none").subfigures(2, 1)
    for row, aim, name in notebook.counted(
        zip(rows, ("win", "fail"), (win, fail), strict=True), "world"
    ):
        seeds = range(win_seeds) if win_seeds and aim == "win" else SEEDS
        world, models, keys, scores = tuple(WORLDS[name]), [], [], []
        for entrant, changes in entrants.items():
            runs = [trained(entrant, world, seed, **changes) for seed in notebook.counted(seeds)]
            scores.append(np.mean([accuracy for _, accuracy in runs]).round(1))
            colour, dashes = plots.method_colour(entrant), "--" if entrant == "erm" else "-"
            look = {"colors": colour, "linestyles": dashes, "linewidths": 1.2 + (dashes == "-") / 2}
            models += [(look, predict) for predict, _ in runs[:3]]
            label = f"{NAMES.get(entrant, 'ERM')} {scores[-1]:.1f}%"
            keys.append(Line2D([], [], color=colour, ls=dashes, label=label))
        draw_world(row, world, models, zoom)
        row.suptitle(f"{name}: built to {aim}", x=0.03, ha="left", fontsize=10.5, weight="bold")
        row.legend(handles=keys, loc="upper right", ncols=2, borderaxespad=0, fontsize=10)
        outcomes[method, aim] = [NAMES[method], name, aim, *scores]
    plt.show()
    say("Both worlds are generated.", verdict(method, "win"), verdict(method, "fail"))


def verdict(method, aim):
    rival, world, _, erm, own = outcomes[method, aim]
    lead = f"{abs(own - erm):.1f} points {'ahead of' if own > erm else 'behind'}"
    lead = lead if abs(own - erm) >= 3 else "within 3 points of"
    return f"In “{world}”, {rival} scores {own:.1f}%, {lead} ERM."


# %% [markdown]
# Each figure below has a row for each world and a panel for each domain. The two colours of point
# are the two classes. The points are some of the first seed's, and the lines are the decision
# boundaries of up to three seeds. An upright line reads only the signal, and a level one only the
# cue. The percentages are accuracies on the target.
#
# In the equations, $f$ is the backbone, $h$ the classifier and $\ell$ the cross-entropy. $R_d$ is
# the **risk** of source $d$, which is its mean loss, and $R$ is the mean over the sources.
#
# ### CORAL: match the features' moments
#
# Sun and Saenko, *Deep CORAL: Correlation Alignment for Deep Domain Adaptation* (2016).
#
# **It assumes** that whatever makes the sources look different is irrelevant to the class. So CORAL
# asks the $k$ features to have the same mean $\mu$ and covariance $C$ in every source:
#
# $$L = R + \lambda \operatorname*{mean}_{d < e} \left( \frac{\lVert \mu_d - \mu_e \rVert^2}{k}
# + \frac{\lVert C_d - C_e \rVert^2}{k^2} \right)$$

# %%
show_source(coral.loss, coral.moment_gap)

# %% [markdown]
# - **Drifting cue.** The cue helps within each source, but its level drifts from one to the next,
#   and in the target it says nothing. Features that read it differ between the sources, so the
#   penalty pushes the network off it.
# - **Uneven classes.** Each source is nearly all one class. Now the class *is* what makes the
#   sources look different, and features can only match by forgetting it.
#
# We raise $\lambda$ from its default of 1 to 1,000. A network can dodge a light penalty by making
# all its features small.

# %% tags=["show"] alt="CORAL's and ERM's boundaries, with a drifting cue and uneven classes"
WORLDS["Drifting cue"] = [
    Domain(noise=0.9, cue=0.7, shift=-0.7),
    Domain(noise=0.9, cue=0.7, shift=0.7),
    Domain(noise=0.9, shift=1.4),
]
WORLDS["Uneven classes"] = [Domain(share=share, blur=0.7) for share in (0.05, 0.95, 0.5)]
contest("coral", "Drifting cue", "Uneven classes", {"weight": 1000})

# %% [markdown]
# ### DANN: fool a critic
#
# Ganin and others, *Domain-Adversarial Training of Neural Networks* (2016).
#
# **It assumes** what CORAL does, but does not stop at two moments. In DANN a second network, the
# **critic** $c$, learns to name each point's source $d$ from its features. The backbone gets the
# critic's gradient reversed, and so learns to hide the source:
#
# $$\min_{f, h} \max_c \; R - \lambda\, \mathbb{E}\, \ell\big(c(f(x)), d\big)$$

# %%
show_source(dann.loss, dann.reverse_gradient)

# %% [markdown]
# The same assumption calls for the same two worlds. We raise $\lambda$ from 1 to 10.
#
# - **Drifting cue.** The cue gives the source away, so hiding the source means relying on it less.
# - **Uneven classes.** The class gives the source away, so hiding the source means hiding the
#   class.

# %% tags=["show"] alt="DANN's and ERM's boundaries, with a drifting cue and uneven classes"
contest("dann", "Drifting cue", "Uneven classes", {"weight": 10})

# %% [markdown]
# ### GroupDRO: attend to the worst source
#
# Sagawa, Koh, Hashimoto and Liang, *Distributionally Robust Neural Networks for Group Shifts*
# (2020). DRO stands for distributionally robust optimisation.
#
# **It assumes** that the source with the highest risk is the one with most to teach. GroupDRO keeps
# a weight $q_d$ for each source, and at every step moves weight towards those that are doing badly.
# In the long run that minimises the worst risk:
#
# $$L = \sum_d q_d R_d, \qquad q_d \leftarrow \frac{q_d\, e^{\eta R_d}}{\sum_e q_e\, e^{\eta R_e}}$$

# %%
show_source(groupdro.loss)

# %% [markdown]
# - **One dissenter.** The cue is almost perfect in two sources, useless in the third, and mostly
#   wrong in the target. A network that trusts it does worst on the third, which gains weight.
# - **Swapped labels.** Somebody has swapped the two labels in one source. ERM can outvote that
#   source, while GroupDRO keeps adding to its weight until it cancels the other two.
#
# We raise $\eta$ from 0.01 to 0.08.

# %% tags=["show"] alt="GroupDRO's and ERM's boundaries, with a dissenter and swapped labels"
WORLDS["One dissenter"] = [Domain(noise=1, cue=1, agrees=p) for p in (0.99, 0.99, 0.5, 0.1)]
WORLDS["Swapped labels"] = [Domain(blur=0.5, wrong=wrong) for wrong in (0, 0, 1, 0)]
contest("groupdro", "One dissenter", "Swapped labels", {"eta": 0.08})

# %% [markdown]
# ### IRM: one classifier that suits every source
#
# Arjovsky, Bottou, Gulrajani and Lopez-Paz, *Invariant Risk Minimization* (2019).
#
# **It assumes** that a feature worth trusting is *equally* reliable in every source. If so, no
# source would gain by making the network more confident, or less. IRM multiplies the logits by a
# number $w$, and penalises the slope of each source's risk at $w = 1$:
#
# $$L = R + \lambda \operatorname*{mean}_d \left( \frac{\partial R_d}{\partial w} \Big|_{w = 1}
# \right)^2$$

# %%
show_source(irm.loss, irm.squared_slope)

# %% [markdown]
# - **Fading cue.** The cue is right 99% of the time in one source and 80% in the other, but
#   only 10% in the target. No one level of trust in it suits both sources, which is the warning
#   that IRM listens for.
# - **One noisy source.** Here it is the signal whose reliability varies, while the cue is right 85%
#   of the time in every source. The same test now counts against the signal, and favours a cue that
#   will fail in the target.
#
# We raise $\lambda$ from 0.3 to 100.

# %% tags=["show"] alt="IRM's and ERM's boundaries, with a fading cue and a noisy source"
WORLDS["Fading cue"] = [Domain(noise=1, cue=1, agrees=p) for p in (0.99, 0.8, 0.1)]
WORLDS["One noisy source"] = [
    *(Domain(noise=noise, cue=1, agrees=0.85) for noise in (0.3, 0.3, 2)),
    Domain(noise=0.3, cue=1, agrees=0.2),
]
contest("irm", "Fading cue", "One noisy source", {"weight": 100})

# %% [markdown]
# ### V-REx: make the risks equal
#
# Krueger and others, *Out-of-Distribution Generalization via Risk Extrapolation* (2021). The V
# stands for variance.
#
# **It assumes** that the task is equally hard in every source, so that unequal risks betray a cue.
# A risk that changes a little between the sources may change a lot beyond them. V-REx penalises the
# variance:
#
# $$L = R + \lambda \operatorname{Var}(R_1, \dots, R_D)$$

# %%
show_source(vrex.loss)

# %% [markdown]
# - **Fading cue.** Trusting the cue makes one source easier than the other. The signal serves both
#   alike.
# - **One noisy source.** One source really is harder. The risks can still be made equal, by giving
#   up the signal for the cue.
#
# We raise $\lambda$ from 10 to 100.

# %% tags=["show"] alt="V-REx's and ERM's boundaries, with a fading cue and a noisy source"
contest("vrex", "Fading cue", "One noisy source", {"weight": 100})

# %% [markdown]
# ### Mixup: fill the space between
#
# Zhang, Cisse, Dauphin and Lopez-Paz, *mixup: Beyond Empirical Risk Minimization* (2018).
#
# **It assumes** that a blend of two points deserves the same blend of their labels. Mixup trains on
# such blends, here of points from different sources:
#
# $$L = \mathbb{E} \big[ t\, \ell(p, y_i) + (1 - t)\, \ell(p, y_j) \big], \qquad
# p = h\big(f(t x_i + (1 - t) x_j)\big), \quad t \sim \operatorname{Beta}(\alpha, \alpha)$$

# %%
show_source(mixup.blended_loss, mixup.partners_of)

# %% [markdown]
# - **Few, careless labels.** Each source has 40 points, and about a quarter of their labels are
#   wrong. ERM can bend around each mistake. Blends of the other points cover the mistakes, and
#   mostly carry the right label.
# - **Stripes.** Halfway between two neighbouring stripes of one class lies a stripe of the other,
#   so many blends carry the wrong label.
#
# We raise $\alpha$ from 0.2 to 4, so that most blends are near the middle. Both methods get a few
# more steps, which gives ERM time to learn the stripes. The first world always gets three seeds.

# %% tags=["show"] alt="Mixup's and ERM's boundaries, with careless labels and with stripes"
WORLDS["Few, careless labels"] = [
    *(Domain(n=40, noise=0.4, blur=0.7, shift=shift, wrong=0.25) for shift in (-0.5, 0.5)),
    Domain(noise=0.4, blur=0.7),
]
WORLDS["Stripes"] = [
    Domain(gap=0.35, noise=0.09, stripes=3, blur=0.5, shift=shift) for shift in (-0.5, 0.5, 0)
]
contest("mixup", "Few, careless labels", "Stripes", {"alpha": 4}, win_seeds=3, steps=100, lr=0.04)

# %% [markdown]
# ### MixStyle: borrow another image's style
#
# Zhou, Yang, Qiao and Xiang, *Domain Generalization with MixStyle* (2021).
#
# **It assumes** that the mean $\mu$ and spread $\sigma$ of an early layer's channels are *style*,
# and say nothing about the class. MixStyle moves them towards those of another image $j$, and keeps
# the label:
#
# $$z_i \leftarrow \big(t \sigma_i + (1 - t) \sigma_j\big) \frac{z_i - \mu_i}{\sigma_i}
# + t \mu_i + (1 - t) \mu_j, \qquad t \sim \operatorname{Beta}(\alpha, \alpha)$$

# %%
show_source(mixstyle.mix_style)

# %% [markdown]
# Our network sees a point as a grey image of two pixels. Its style is their mean and spread, and
# all that is left as content is which pixel is brighter. We turn these two worlds by 45°, so that
# brightness runs along the rising diagonal.
#
# - **Brightness misleads.** The class is which pixel is brighter, and overall brightness is the
#   cue. Swapping styles makes the cue unreliable, and leaves the signal's sign alone.
# - **Brightness matters.** The class is overall brightness, as it may be in a scan. Now swapping
#   styles spoils the signal, and leaves the cue's sign alone.

# %% tags=["show"] alt="MixStyle's and ERM's boundaries, with brightness as cue and as class"
WORLDS["Brightness misleads"] = [Domain(cue=cue, blur=0.5, turn=-45) for cue in (1.5, 2, -1.5)]
WORLDS["Brightness matters"] = [
    Domain(noise=0.4, cue=0.7, agrees=p, turn=45) for p in (0.95, 0.85, 0.1)
]
contest("mixstyle", "Brightness misleads", "Brightness matters")

# %% [markdown]
# ### SWAD: average the weights
#
# Cha and others, *SWAD: Domain Generalization by Seeking Flat Minima* (2021). The name stands for
# stochastic weight averaging, densely.
#
# **It assumes** that the target's best weights lie close to the sources', so that the safest place
# is the middle of a wide valley of the loss. At a constant learning rate the weights $\theta$ keep
# wandering about that valley. SWAD averages them over the steps, $a$ to $b$, during which the
# validation loss stays low:
#
# $$\bar\theta = \frac{1}{b - a + 1} \sum_{s = a}^{b} \theta_s$$

# %%
show_source(swad.valley)

# %% [markdown]
# - **Narrow margin.** The target's classes lie very close to the boundary. A wobble that source
#   validation barely notices is costly there, and averaging steadies it.
# - **Steady cue.** The cue is right throughout the sources, and reversed in the target. The whole
#   valley trusts it, so its middle does too. Averaging has nothing to add.
#
# To make the weights wander, both methods get a high and constant rate, and more steps. Both are
# validated ten times, and ERM keeps its best checkpoint. That can be a lucky one, so the first
# world gets six seeds. The figure shows only the middle of each cloud.

# %% tags=["show"] alt="SWAD's and ERM's boundaries, with a narrow margin and a steady cue"
WORLDS["Narrow margin"] = [
    *(Domain(n=5000, noise=1, blur=0.6, shift=shift) for shift in (-1, 1)),
    Domain(gap=0.08, noise=0.02, blur=1.2),
]
WORLDS["Steady cue"] = [Domain(gap=0.5, cue=1, agrees=p) for p in (1, 1, 0)]
restless = {"schedule": "constant", "lr": 0.05, "batch_size": 64, "steps": 200, "evaluations": 10}
contest("swad", "Narrow margin", "Steady cue", zoom=(-1, 1), win_seeds=6, **restless)

# %% [markdown]
# ### All sixteen contests
#
# These are accuracies on the generated targets, where guessing scores 50%.

# %%
summary = pd.DataFrame(outcomes.values(), columns=["Method", "World", "Built to", "ERM", "Rival"])
notebook.save_table(summary, "small-worlds")
lead = (summary["Rival"] - summary["ERM"]).round(1)
table(summary.assign(Lead=lead)[["Method", "Lead", "Built to", "World", "ERM", "Rival"]])

# %% [markdown]
# ## Part two: choosing on the target
#
# In part one we looked at each target, and changed things until we liked the score. On real data
# that habit is easy to fall into: try some settings, and report the best. How much does it add?
#
# A search tries several settings, each of which is a **trial**. The honest rule keeps the trial
# that does best on source validation. The *peeking* rule keeps the one that does best on the
# target. To compare them, we must score every trial on the target. To save time, where the profile
# sets a number of steps, each trial takes half of them.
#
# **That makes this a diagnostic, and never a result.** Its runs are marked `hindsight`, so that a
# report does not mix them with real results. The real search, `dgutils run search`, never scores a
# trial on the target: it chooses first, and then scores only its choice.

# %%
notebook.introduce(study)

# %% tags=["show"]
method, target, first_seed = study.methods[0], study.targets[0], study.seeds[0]
trials = study.trial_settings(method, 3 if profile == "smoke" else 6)  # the first is the default
fixed = {"hindsight": True}
if study.settings.steps and "steps" not in study.changes:
    fixed["steps"] = study.settings.steps // 2
two_seeds = (first_seed, first_seed + 1)

runs, failures = {}, {}
for number, changes in notebook.counted(enumerate(trials, start=1), "trial"):
    try:
        runs[number] = [study.run(method, target, seed, **fixed | changes) for seed in two_seeds]
    except UserError as error:
        failures[number] = error
if not runs:
    raise failures[1]


# %% alt="Each trial's score on the target, in order of source validation, for two seeds"
def scored(name):
    """A row for each seed, and a column for each trial."""
    return np.array([[run.record["scores"][name] for run in pair] for pair in runs.values()]).T


judged_by = study.sources(target).resolve(study.settings).metric
metric = "accuracy" if None in scored(judged_by) else judged_by  # one class alone has no AUC
words = {"accuracy": "accuracy", "balanced_accuracy": "balanced accuracy", "auc": "AUC"}
on_validation, on_target, numbers = scored("val_score"), scored(metric), list(runs)
HONEST, PEEKING = plots.PALETTE[0], plots.PALETTE[5]

figure, axes = plt.subplots(1, 2, figsize=(7.5, 3.6), sharey=True)
for ax, seed, seen, unseen in zip(axes, two_seeds, on_validation, on_target, strict=True):
    order = np.argsort(-seen, kind="stable")
    heights, peek = unseen[order], list(order).index(unseen.argmax())
    ax.axhline(heights[0], color=HONEST, lw=1, ls="--")
    ax.vlines(peek, heights[0], heights[peek], color=PEEKING, lw=2)
    ax.plot(heights, "o", color=plots.GREY)
    marks = ax.plot(peek, heights[peek], "s", color=PEEKING, ms=12, label="chosen by peeking")
    marks += ax.plot(0, heights[0], "o", color=HONEST, ms=9, label="chosen on validation")
    added = f"+{heights[peek].round(1) - heights[0].round(1):.1f}"
    ax.annotate(added, (peek, heights[peek]), (0, 10), textcoords="offset points", ha="center")
    ax.set_xticks(range(len(order)), [f"{numbers[at]}\n{seen[at]:.1f}" for at in order])
    ax.set(title=f"Seed {seed}", xlabel="Trial and its validation score, best first")
    ax.set_facecolor("#f4f5f7")
    ax.margins(0.12, 0.22)
axes[0].set_ylabel(f"Target {words[metric]} (%)")
figure.legend(handles=marks[::-1], loc="outside upper center", ncols=2)
plt.show()
alike = (on_validation.argmax(axis=1) == on_target.argmax(axis=1)).sum()
say(
    f"These are {len(runs)} trials of {method}, with {target} as the target.",
    f"Trials left out because training diverged: {listing(failures)}." if failures else "",
    f"Source validation runs from {on_validation.min():.1f} to {on_validation.max():.1f}, and the",
    f"target from {on_target.min():.1f} to {on_target.max():.1f}. The two rules choose",
    (
        "different trials for both seeds.",
        "the same trial for one of the two seeds.",
        "the same trial for both seeds.",
    )[alike],
)

# %%
tried = pd.DataFrame(trials, index=pd.RangeIndex(1, len(trials) + 1, name="Trial"))
tried = tried.map(lambda value: "default" if pd.isna(value) else str(value))
targeted = pd.DataFrame(on_target.T, numbers, [f"Target, seed {seed}" for seed in two_seeds])
table(targeted.join(tried).rename_axis("Trial").reset_index())

# %% [markdown]
# ### More trials, more flattery
#
# Suppose that we had run only $k$ of these trials. We can take every set of $k$ in turn, apply a
# rule to it, and average what we would have reported. Peeking reports a maximum, so it tends to
# rise with $k$, even if the trials differ by nothing but luck.
#
# To tell luck from better settings, we also let one seed choose by peeking, and report the *other*
# seed's score for that trial. The two seeds take turns.


# %% tags=["show"]
def expected(choose_by, report, k):
    """What is reported for the best of k trials: the mean over all sets of k, and both seeds."""
    sets = [list(each) for each in combinations(range(len(runs)), k)]
    seeds = zip(choose_by, report, strict=True)
    return np.mean([score[some][by[some].argmax()] for by, score in seeds for some in sets])


counts = range(1, len(runs) + 1)
honest = [expected(on_validation, on_target, k) for k in counts]
peeked = [expected(on_target, on_target, k) for k in counts]
retrained = [expected(on_target, on_target[::-1], k) for k in counts]

# %% alt="Reported score by number of trials: chosen honestly, by peeking, and with a fresh seed"
figure, ax = plt.subplots()
ax.fill_between(counts, honest, peeked, color=PEEKING, alpha=0.1, lw=0)
ax.plot(counts, honest, "o-", color=HONEST, label="chosen on validation")
ax.plot(counts, peeked, "s-", color=PEEKING, label="chosen by peeking")
ax.plot(counts, retrained, "s--", color=PEEKING, mfc="white", label="peeking, then a fresh seed")
ax.set(xlabel="Number of trials", ylabel=f"Reported {words[metric]} (%)", xticks=counts)
ax.set_facecolor("#f4f5f7")
figure.legend(loc="outside upper center", ncols=3)
plt.show()
curves = {"On validation": honest, "Peeking": peeked, "Peeking, then a fresh seed": retrained}
table(pd.DataFrame({"Trials": counts} | curves))
say(
    f"One trial, taken at random, scores {honest[0]:.1f}, as a mean over both seeds.",
    f"With all {len(runs)},",
    f"choosing on validation reports {honest[-1]:.1f} and peeking {peeked[-1]:.1f}. With a fresh",
    f"seed, the settings that peeking chose score {retrained[-1]:.1f}.",
    "Here validation's choice does worse than a random one: it measures the sources, and nothing "
    "makes the target agree."
    if round(honest[-1], 1) < round(honest[0], 1)
    else "",
)

# %% [markdown]
# Any gain that survives a fresh seed is still no result. It was found with the target's labels,
# which nobody has before deploying a model.
#
# ## Findings

# %% tags=["answer"]
wins, fails = (lead[summary["Built to"] == aim] for aim in ("win", "fail"))
say(
    f"In generated worlds that were built to suit them, {(wins >= 3).sum()} of the {len(wins)}",
    f"rivals lead ERM by 3 points or more. In worlds built against them, {(fails <= -3).sum()}",
    f"trail it by that much, and the worst by {-fails.min():.1f}.",
)
flattery, kept = np.round([peeked[-1], retrained[-1]], 1) - honest[-1].round(1)
say(
    f"On {study.data.name}, with {target} as the target, peeking at {len(runs)} trials of {method}",
    f"reports {flattery:.1f} points more than choosing on validation. With a fresh seed, "
    + (f"its lead is {kept:.1f} points." if kept >= 0.05 else "none of that lead remains.")
    if flattery >= 0.05
    else "adds nothing this time to choosing on validation.",
    "This is a diagnostic, and not a result.",
)

# %% [markdown]
# ## Limits
#
# - A small world shows that a method *can* win or fail, and not how often it does. Real images may
#   meet several of these assumptions in part, and none in full.
# - SWAD's and Mixup's leads are averages. With a lucky seed, ERM can do as well or better.
# - ERM was not tuned in any world. It might catch up with Mixup by stopping early, or with SWAD by
#   letting its rate decay.
# - Part two rests on one method, one target, a few trials and two seeds, so its figures are rough.
#   The fresh seed is scored on the same target images, so the luck of those images remains.
#
# ## Two things to try

# %% [markdown]
# ### 1. How heavy must the penalty be?
#
# In a world like “Fading cue”, a classifier that reads the cue has risks of 0.01 and 0.20 in the
# two sources. One that reads the signal has 0.16 in both. V-REx prefers whichever has the lower
# $R + \lambda \operatorname{Var}(R_1, R_2)$. At what $\lambda$ does it change its mind?


# %% tags=["exercise"]
def tipping_weight(cue_risks, signal_risks):
    # Each is an array, with a risk for each source, and so has .mean() and .var().
    return ...


# %% tags=["check"]
cue_risks, signal_risks = np.array([0.01, 0.2]), np.array([0.16, 0.16])
if notebook.check(
    tipping_weight(cue_risks, signal_risks),
    0.055 / 0.095**2,
    "Set the two objectives equal, and solve for λ.",
):
    fainter = tipping_weight(np.array([0.1, 0.11]), signal_risks)
    say(
        f"It tips at λ = {tipping_weight(cue_risks, signal_risks):.1f}. If the cue's risks were",
        f"0.10 and 0.11, which have the same mean, it would take λ = {fainter:,.0f}.",
    )

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# def tipping_weight(cue_risks, signal_risks):
#     return (signal_risks.mean() - cue_risks.mean()) / (cue_risks.var() - signal_risks.var())
# ```
#
# The less the sources differ, the heavier the penalty has to be. Source validation will not ask for
# it, since on the sources the cue is the better classifier.
#
# </details>

# %% [markdown]
# ### 2. Build a world that blinds IRM
#
# IRM learns to distrust a cue by comparing the sources. Build two sources and a target in which
# that comparison has nothing to go on: the cue is mostly right in both sources, and mostly wrong in
# the target. Guess whether IRM will do better than a coin.

# %% tags=["exercise"]
# Three numbers from 0 to 1: how often the cue is right in each source, and then in the target.
cue_is_right = ...

# %% tags=["check"]
if notebook.check(
    cue_is_right,
    lambda p: len(p) == 3 and 1 >= p[0] == p[1] > 0.5 > p[2] >= 0,
    "Any difference between the sources is a warning. Leave none.",
):
    blinding = tuple(Domain(noise=1, cue=1, agrees=p) for p in cue_is_right)
    by_erm = trained("erm+balanced", blinding, 0, **QUICK)
    by_irm = trained("irm", blinding, 0, weight=100, **QUICK)
    say(f"On your target, with one seed, ERM scores {by_erm[1]:.0f}% and IRM {by_irm[1]:.0f}%.")

# %% [markdown] tags=["solution"]
# <details><summary>Solution</summary>
#
# ```python
# cue_is_right = [0.95, 0.95, 0.1]
# ```
#
# A cue that is equally reliable in every source passes IRM's test, just as the signal does. The
# sources must differ in the very thing that the target will change. If they do not, the knowledge
# has to come from elsewhere, as it does in [the last notebook](13_shortcut.ipynb).
#
# </details>

# %% [markdown]
# Next: [a model arrives at a new site](12_new_site.ipynb).
