"""Leaving one domain out. Only this package holds a target's labels, to score a run."""

from dgutils.experiment.rehearsal import Rehearsal
from dgutils.experiment.study import Study

__all__ = ["Rehearsal", "Study"]
