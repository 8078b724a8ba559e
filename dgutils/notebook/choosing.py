"""How far one method leads another on held-out images, and which to ship."""

from typing import TYPE_CHECKING

import numpy as np

if TYPE_CHECKING:  # a notebook that trains nothing does not wait for torch
    from dgutils.analysis.stats import Interval
    from dgutils.experiment import Rehearsal, Study

__all__: list[str] = []


def gain(
    study: "Study | Rehearsal", method: str, over: str, metric: str = "accuracy"
) -> "Interval":
    """One method's lead over another, in points, with a paired bootstrap over target images."""
    from dgutils.analysis.stats import auc_interval, paired_bootstrap
    from dgutils.experiment import Rehearsal

    def stacked(name: str, part: str) -> list[np.ndarray]:
        if isinstance(study, Rehearsal):
            whole = study.labels[None] if part == "labels" else study.probabilities[name]
            return [whole[:, own] for own in study.members().values()]
        runs = ([study.run(name, target, seed) for seed in study.seeds] for target in study.targets)
        return [np.array([run.arrays[f"target_{part}"] for run in seeds]) for seeds in runs]

    labels = [seeds[0] for seeds in stacked(method, "labels")]
    ours, theirs = (stacked(name, "probabilities") for name in (method, over))
    if metric == "auc":
        scores = [each[..., 1] for each in ours], [each[..., 1] for each in theirs]
        return auc_interval([truth == 1 for truth in labels], *scores)
    strata = []
    for truth, first, second in zip(labels, ours, theirs, strict=True):
        lead = 100 * ((first.argmax(2) == truth).mean(0) - (second.argmax(2) == truth).mean(0))
        parts = [lead] if metric == "accuracy" else [lead[truth == c] for c in np.unique(truth)]
        strata.append(parts)
    # Each target counts the same, however many classes it has.
    share = sum(map(len, strata)) / len(strata)
    return paired_bootstrap(part * share / len(parts) for parts in strata for part in parts)


def contenders(study: "Study", rehearsal: "Rehearsal") -> list[str]:
    """The methods that are not clearly behind the best. The first is the one to ship."""
    best = rehearsal.scores().mean(axis=1).idxmax()
    leads = {name: gain(rehearsal, name, best, rehearsal.metric) for name in study.methods}
    level = [name for name, lead in leads.items() if not lead.high < 0]
    return sorted(level, key=lambda name: not study.is_plain(name))  # a stable sort
