"""Which rows of results can be compared, and what tells them apart."""

import re
from collections.abc import Mapping, Sequence
from math import isnan
from typing import Any

__all__: list[str] = []

COMPARABLE = ("data", "backbone", "profile")
IN_ACCURACY = ("pacs", "vlcs", "office-home", "office-31")  # as their papers' tables are


def arm_name(method: str, variant: str) -> str:
    return f"{method} ({variant})" if variant else method


def arm_variant(run: Mapping[str, Any]) -> str:
    """A search chooses other settings for each target, and its runs are one arm all the same."""
    return search if isinstance(search := run.get("search"), str) and search else run["variant"]


def lender_of(key: tuple[str, str, str]) -> tuple[str, str, str]:
    """Long runs with one seed borrow their spread over seeds from the short ones."""
    data, backbone, profile = key
    return data, backbone, "laptop" if profile == "paper" else profile


def metric_of(runs: Sequence[Mapping[str, Any]]) -> str:
    """The metric by which to compare these runs: the one that chose their checkpoints."""
    used = {run.get("metric") for run in runs if run["data"].casefold() not in IN_ACCURACY}
    used |= {name for run in runs for name in re.findall(r"\bmetric=(\w+)", run["variant"])}
    areas = [run.get("auc") for run in runs]
    if "auc" in used and all(area is not None and not isnan(area) for area in areas):
        return "auc"
    return "balanced_accuracy" if used & {"auc", "balanced_accuracy"} else "accuracy"


def split_variants(variants: Sequence[str]) -> tuple[list[str], str]:
    """What each variant has of its own, and the settings that they all share."""
    parts = [variant.split("; ") for variant in variants]
    shared = [part for part in parts[0] if all(part in each for each in parts)]
    own = ["; ".join(part for part in each if part not in shared) for each in parts]
    return own, "; ".join(shared)
