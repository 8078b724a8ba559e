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
    """One method's lead over another, in points of `metric`, with its 95% interval.

    The interval covers the held-out images, by group, and the seeds if there are several.
    """
    from dgutils.analysis.stats import difference
    from dgutils.data.contributions import contributions
    from dgutils.experiment import Rehearsal

    values, groups = [], []
    for target in study.members() if isinstance(study, Rehearsal) else study.targets:
        if isinstance(study, Rehearsal):
            own = study.members()[target]
            labels, units = study.labels[own], study.units[own]
            arms = [list(study.probabilities[name][:, own]) for name in (method, over)]
        else:
            runs = [[study.run(name, target, s) for s in study.seeds] for name in (method, over)]
            first = runs[0][0].arrays
            labels, units = first["target_labels"], study.data.units[first["target_rows"]]
            arms = [[run.arrays["target_probabilities"] for run in seeds] for seeds in runs]
        ours, theirs = ([contributions(metric, p, labels) for p in seeds] for seeds in arms)
        values.append(np.subtract(ours, theirs))
        groups.append(units)
    return difference(values, groups).interval()


def contenders(study: "Study", rehearsal: "Rehearsal") -> list[str]:
    """The methods that are not clearly behind the best. The first is the one to ship."""
    best = rehearsal.scores().mean(axis=1).idxmax()
    leads = {name: gain(rehearsal, name, best, rehearsal.metric) for name in study.methods}
    level = [name for name, lead in leads.items() if not lead.high < 0]
    return sorted(level, key=lambda name: not study.is_plain(name))  # a stable sort
