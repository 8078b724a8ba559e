"""What a paper prints of a comparison: the scores, and each method's lead over ERM."""

import re
from collections.abc import Collection, Sequence
from pathlib import Path
from statistics import fmean, stdev
from typing import NamedTuple

from dgutils.analysis.arms import arm_name, lender_of
from dgutils.analysis.score_tables import METRICS, Comparison, Line
from dgutils.analysis.table_files import write_table
from dgutils.settings.search_plan import SELECTIONS

__all__: list[str] = []

ON_LEADS = (
    "Each lead is over the ERM that is trained as the method is, and is paired over the targets "
    "and seeds that both have run. Its interval is of 95%. "
    "A lead is supported, or reversed, if its p-value is below 0.05 after Holm's correction. "
    "Detectable is the least true lead that these runs would support four times in five. "
    "Means are the method's and ERM's, over those runs."
)
PROFILES = {
    "smoke": "The smoke profile only proves that the code runs: its scores mean nothing.",
    "laptop": "Training is reduced (the laptop profile).",
}


class Written(NamedTuple):
    files: list[Path]  # the LaTeX of the scores, and of the leads if there are any
    leads: list[list[str]]  # with their head


def write_tables(
    groups: Sequence[Comparison], folder: Path, second_stages: Collection[str], name: str
) -> list[Written]:
    written, by_key = [], {(each.data, each.backbone, each.profile): each for each in groups}
    for key, group in by_key.items():
        own = name if len(groups) == 1 else f"{name}-{group.data}-{group.backbone}-{group.profile}"
        rows, bold = _scores(group)
        files = [write_table(rows, folder, own, _caption(group), bold)]
        if leads := against_erm(group, second_stages, by_key.get(lender_of(key), group)):
            caption = f"{METRICS[group.metric]} against ERM on {group.data}, in points. {ON_LEADS}"
            files.append(write_table(leads, folder, f"{own}-against-erm", caption))
        written.append(Written(files, leads))
    return written


def _scores(group: Comparison) -> tuple[list[list[str | None]], set[tuple[int, int]]]:
    """The rows, and the place of each column's best."""
    head = ["Method", *group.targets, *["Average"] * (len(group.targets) > 1)]
    scores = [[*line.cells, line.averages][: len(head) - 1] for line in group.lines]
    bold = set()
    for across, column in enumerate(zip(*scores, strict=True), 1):
        means = {down: round(fmean(each), 1) for down, each in enumerate(column, 1) if each}
        if len(means) > 1:  # a score that has no rival has won nothing
            bold |= {(down, across) for down in means if means[down] == max(means.values())}
    names = (arm_name(line.method, line.variant) for line in group.lines)
    body = [[name, *map(_with_error, row)] for name, row in zip(names, scores, strict=True)]
    return [list(head), *body], bold


def _with_error(scores: Sequence[float]) -> str | None:
    if len(scores) < 2:
        return f"{scores[0]:.1f}" if scores else None
    return f"{fmean(scores):.1f} ± {stdev(scores) / len(scores) ** 0.5:.1f}"


def _caption(group: Comparison) -> str:
    counts = sorted({len(cell) for line in group.lines for cell in line.cells if cell})
    seeds = " to ".join(map(str, dict.fromkeys(counts[:1] + counts[-1:])))
    spread = "from 1 seed" if counts == [1] else f"as the mean ± standard error over {seeds} seeds"
    rules = dict.fromkeys(_selection(run.get("search") or "") for run in group.runs)
    shared = re.sub(r"(; )?\b(trials|selection)=[\w-]+", "", group.shared).strip("; ")
    sentences = [
        f"{METRICS[group.metric]} (%) on each held-out domain of {group.data}, with",
        f"{group.backbone}{f' and {shared}' * bool(shared)}, {spread}.",
        "The best in each column is bold.",
        *(rules if len(rules) == 1 else (f"For some rows: {rule}" for rule in rules)),
        "Source validation chose each checkpoint, or else the last was kept.",
        "Picking among a method's rows here would select on the target." * group.has_variants,
        PROFILES.get(group.profile, ""),
        "Two of the four domains are generated." * (group.data == "digits"),
        "The images are generated." * (group.data == "shortcut"),
    ]
    return " ".join(filter(None, sentences))


def _selection(search: str) -> str:
    if not (found := re.search(r"(\d+); selection=([\w-]+)(; search_seed=\d+)?$", search)):
        return "Settings were fixed, with no search."
    return (
        f"For each method and target, the best of {found[1]} trials was chosen by "
        f"{SELECTIONS[found[2]]}, and trained again with fresh seeds."
    )


def against_erm(
    group: Comparison, second_stages: Collection[str], lender: Comparison
) -> list[list[str]]:
    """Each line against its matching ERM, at the settings nearest its own. Empty without ERMs."""
    pairs = [(line, erm) for line in group.lines if (erm := _baseline(line, group.lines))]
    present = {line.method for line in group.lines}
    unmatched = [line for line in group.lines if "erm" in present and line.control not in present]
    if not pairs and not unmatched:
        return []
    import pandas as pd  # a batch that has nothing to compare does not wait for these

    from dgutils.analysis.leads import judged_together, measured, with_seed_variance

    runs, lent = (
        pd.DataFrame(run | {"arm": arm_name(run["method"], run["variant"])} for run in each.runs)
        for each in (group, lender)
    )
    runs = runs.assign(variant=f"metric={group.metric}")  # the lines' names have lost it
    runs = with_seed_variance(runs, second_stages, lent)
    leads = {}
    for line, erm in pairs:
        ours, theirs = (arm_name(each.method, each.variant) for each in (line, erm))
        if lead := measured(runs, ours, theirs):
            leads[ours] = lead
    rows = judged_together(leads)
    for line in unmatched:
        cells = {"Method": arm_name(line.method, line.variant), "Verdict": f"needs {line.control}"}
        rows.append([cells.get(column, "–") for column in rows[0]])
    return rows if rows[1:] else []


def _baseline(line: Line, lines: Sequence[Line]) -> Line | None:
    def changes(each: Line) -> set[str]:
        return set(filter(None, each.variant.split("; ")))

    erms = [each for each in lines if each.method == line.control and each is not line]
    nearest = [each for each in erms if changes(each) <= changes(line)]
    if len(erms) == 1 and line.method != "erm":
        return erms[0]
    return max(nearest, key=lambda each: len(changes(each)), default=None)
