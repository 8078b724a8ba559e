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
# # One search
#
# **Which settings suit a method, when the target may not be asked?** The `search` batch executes
# this page once for each method and target, and compares the methods in its index.
#
# *Running time on two cores: half a minute on digits for each method and target. Trials that are
# already stored are loaded instead.*
#
# A comparison is fair only if every method gets the same chance to be tuned, and honest only if the
# target has no say in the tuning. So each method gets the same number of **trials**. The first is
# its default, and the others are drawn at random: a learning rate, a weight decay, and the method's
# own options. Anything that you put in `settings` is held fixed.
#
# | `selection` | A trial's score | Runs for each trial |
# |---|---|---|
# | `validation` | On held-out images of the sources | One |
# | `leave-one-source-out` | On each source in turn, trained on the others | Several |

# %% tags=["parameters"]
data = "digits"  # a known name, a folder or a manifest
backbone = "auto"
profile = "laptop"  # or "smoke", or "paper"
methods = ["coral"]
targets = "all"
seeds = [0, 1, 2]  # for the chosen trial
settings = {}  # any other setting, such as {"steps": 500}
trials = 8
selection = "validation"  # or "leave-one-source-out"
search_seed = 0  # another draws other trials

# %%
import matplotlib.pyplot as plt
import pandas as pd
from matplotlib.ticker import NullFormatter

from dgutils import Study, notebook, plots
from dgutils.notebook import listing, say, table

notebook.setup()
study = Study(data, backbone, profile, methods, targets, seeds, settings)
notebook.introduce(study)

# %% tags=["show"]
tried, results = study.search(trials, selection, search_seed)

# %% [markdown]
# ## The trials
#
# Every score here is from the sources. Each panel shows the same trials against one setting, and
# the ring marks the best. If a panel has no trend, that setting may matter little within its
# range, or the trials may be too few to show it. If the best lies at an edge, the range may be too
# narrow.


# %% alt="The score of each trial on the sources, against each setting that the search varied"
def draw(values, own, method):
    _, axes = plt.subplots(1, values.shape[1], figsize=(7.5, 2.5), sharey=True, squeeze=False)
    colour, scores, best = plots.method_colour(method), own["val_score"], own["chosen"]
    for ax, (name, column) in zip(axes[0], values.items(), strict=True):
        numbers = pd.to_numeric(column, errors="coerce")  # a default of "auto" has no place
        column = numbers if numbers[1:].notna().all() else column.map(plots.plain)
        if column is numbers and column.min() > 0 and column.max() > 8 * column.min():
            ax.set_xscale("log")
            ax.xaxis.set_minor_formatter(NullFormatter())
        elif column is numbers:
            ax.locator_params("x", nbins=2)
        ax.plot(column[1:], scores[1:], "o", color=colour, label="drawn")
        ax.plot(column[:1], scores[:1], "s", color="black", label="default")
        ax.plot(column[best], scores[best], "o", color="black", fillstyle="none", markersize=13)
        ax.set_xlabel(plots.plain(name))
        ax.margins(0.12)
    axes[0, 0].set_ylabel("Score on the sources")
    axes[0, 0].set_yticks([tick for tick in ax.get_yticks()[1:-1] if 0 <= tick <= 100])
    plt.figlegend(*ax.get_legend_handles_labels(), loc="outside upper center", ncols=2)
    plt.show()


for (target, method), own in tried.groupby(["target", "method"], sort=False):
    own, changes = own.set_index("trial"), study.trial_settings(method, trials, search_seed)
    values, best = pd.DataFrame(changes, own.index), int(own["chosen"].idxmax())
    scores, failed = own["val_score"], own.index[own["val_score"].isna()]
    say(
        f"For {method}, with {target} unseen, trial {best} is chosen, at {scores[best]:.1f}.",
        f"It is the first of {tied} that tie." if (tied := sum(scores == scores[best])) > 1 else "",
        f"The default scores {scores[0]:.1f}." if best and 0 not in failed else "",
        "That is the default." * (best == 0),
        f"Diverged, and so not stored: trial {listing(failed)}." if len(failed) else "",
    )
    if values.shape[1]:
        draw(values, own, method)
    marks = own["chosen"].map({True: "✓", False: ""})
    shown = pd.DataFrame({"Score": scores, "Chosen": marks}).join(values.astype(str))
    table(shown.rename_axis("Trial").reset_index())

# %% [markdown]
# ## The chosen trial, on the target
#
# The best of several scores is partly luck, and some of that luck belongs to the trial's seed. So
# the chosen settings are trained again, with seeds that no trial used. Only these runs meet the
# target.

# %%
names = {"val_score": "Source validation", "accuracy": "Accuracy on the target"}
shown = results[["method", "target", "seed", *names]].rename(columns=names)
table(shown.rename(columns=lambda name: name.capitalize()))

# %% [markdown]
# ## Limits
#
# - The spread over seeds leaves out the luck of the search itself. To see that, change
#   `search_seed`.
# - Validation on the sources favours what fits the sources, and so a light penalty. Leaving a
#   source out rehearses a shift, but with one domain fewer to learn from.
# - Trials that differ by a few validation images are level, and the choice among them is chance.
