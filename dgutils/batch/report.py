"""Writes a batch's folder: a page for each notebook, index.html and results.csv."""

import os
import re
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from datetime import date
from functools import partial
from html import escape
from pathlib import Path

from filelock import FileLock, Timeout
from jinja2 import Environment, PackageLoader, StrictUndefined
from nbformat import NotebookNode
from nbformat.v4 import new_markdown_cell

from dgutils._version import __version__
from dgutils.analysis.arms import COMPARABLE
from dgutils.analysis.paper_tables import ON_LEADS, write_tables
from dgutils.analysis.score_tables import comparisons, summary
from dgutils.batch.exports import FOLDER, Exports, with_files
from dgutils.batch.files import PageBatch
from dgutils.batch.jobs import Job
from dgutils.batch.method_outlines import outlines
from dgutils.batch.notebook_files import declared
from dgutils.batch.page import Page, question_of, tags, title_of
from dgutils.batch.printed import without_local_paths
from dgutils.data.home import write_atomically
from dgutils.data.progress import duration
from dgutils.data.results import DETAILS, TRIALS, ResultRow, write_csv
from dgutils.errors import UserError

__all__: list[str] = []

SIGNATURE = b'<meta name="generator" content="dgutils'
LOCK = ".writing"


@dataclass(frozen=True)
class Outcome:
    job: Job
    notebook: NotebookNode  # executed, as far as it got
    error: str  # empty if it ran to its end
    seconds: float
    rows: Sequence[ResultRow] = ()  # the runs that it asked for
    trials: Sequence[ResultRow] = ()
    files: Sequence[str] = ()  # that its code names, and wrote into the report
    has_images: bool = False  # whether its figures have a place for the data's images


@contextmanager
def claimed(out: Path, batch: PageBatch) -> Iterator[None]:
    """Hold a folder that can be written, has no other writer, and has only a report to lose."""
    tables = ["results.csv", "details.csv"] + ["trials.csv"] * any(job.search for job in batch.jobs)
    for name in ("index.html", *tables, *(job.page for job in batch.jobs)):
        proof = out / ("index.html" if name.endswith(".csv") else name)
        if (out / name).exists() and not (proof.is_file() and SIGNATURE in proof.read_bytes()):
            raise UserError(f"{out / name} is not part of a report. Move it, or change --out.")
    if (out / FOLDER).is_file():
        raise UserError(f"{out / FOLDER} is not part of a report. Move it, or change --out.")
    if any(job.model and (out / job.model).exists() for job in batch.jobs):
        from dgutils.model.files import check_replaceable  # which loads torch

        for job in (job for job in batch.jobs if job.model):
            check_replaceable(out / job.model)
    try:
        out.mkdir(parents=True, exist_ok=True)
        held = FileLock(out / LOCK, blocking=False).acquire()
    except Timeout:
        raise UserError(f"Another batch is writing to {out}. Wait, or change --out.") from None
    except OSError as error:
        reason = "it is a file" if out.is_file() else error.strerror
        raise UserError(f"Cannot write the report to {out}: {reason}.") from None
    with held:
        try:
            yield
        finally:
            with suppress(OSError):  # Windows refuses, and there filelock deletes it
                (out / LOCK).unlink()


def write_page(out: Path, batch: PageBatch, outcome: Outcome, linked: Sequence[Job]) -> None:
    job = outcome.job
    page = Page(job.path.parent, _addresses(batch, linked), exports := Exports(out, job.page))
    for cell in outcome.notebook.cells:
        page.add(cell)
    position = [other.page for other in linked].index(job.page)
    following = linked[position + 1 : position + 2]
    is_of_one = len(job.plan.methods) == 1 and declared(job.notebook).get("methods", ...) is not ...
    html = _TEMPLATES["page"].render(
        batch=batch,
        outcome=outcome,
        page=page,
        following=following,
        methods=_explainer([job])(job.plan.methods[0]) if is_of_one else {},
        files=[file for file in outcome.files if f'href="{file}"' not in "".join(page.blocks)],
    )
    exports.write(_without_own_paths(html, out, [job]))


def _without_own_paths(html: str, out: Path, jobs: Sequence[Job]) -> str:
    """Messages and printed output may say where the data or the report lies."""
    folders = {path.parent for path in (out, *(p for job in jobs for p in job.own_paths))}
    for folder in sorted(folders, key=lambda path: -len(path.parts)):
        if len(folder.parts) > 1:
            html = re.sub(rf"(?<![\w/+]){re.escape(escape(f'{folder}{os.sep}'))}", "…/", html)
    return html


def _addresses(batch: PageBatch, linked: Sequence[Job]) -> dict[str, str]:
    return batch.elsewhere | {job.path.stem: job.page for job in reversed(linked)}


def _explainer(jobs: Sequence[Job]) -> Callable[[str], dict[str, str]]:
    """It gives a few words on each of our methods that a text is the first to name."""
    theirs = {name.casefold() for job in jobs for name in job.own_methods}
    left = {name: each.summary for name, each in outlines().items() if name not in theirs}

    def explain(text: str) -> dict[str, str]:
        words = re.findall(r"[\w+]+", text.casefold().replace("v-rex", "vrex"))
        return {word: meaning for word in words if (meaning := left.pop(word, ""))}

    return explain


def write_index(
    out: Path, batch: PageBatch, done: Sequence[Outcome], rows: Sequence[ResultRow]
) -> list[str]:
    """Returns the lines with which to sum it up."""
    ended = {outcome.job.page for outcome in done}
    waiting = [job for job in batch.jobs if job.page not in ended]
    failed = [outcome for outcome in done if outcome.error]
    unfinished = [outcome.job for outcome in failed] + waiting
    owed = [job.plan for job in unfinished if "methods" in declared(job.notebook)]
    groups = comparisons(rows, owed)
    trials = [trial for outcome in done for trial in outcome.trials]
    second_stages = [name for name, outline in outlines().items() if outline.builds_on]
    # Leads that were shown as they grew would invite stopping when one looks good.
    written = [] if waiting else write_tables(groups, out, second_stages, "methods-compared")
    exports, ours = Exports(out, "index.html"), [outcome.job for outcome in done]
    about = Page(batch.folder, _addresses(batch, ours), exports)
    about.add(new_markdown_cell(batch.about))
    html = _TEMPLATES["index"].render(
        batch=batch,
        about="".join(about.blocks),
        explain=_explainer(batch.jobs),
        boxed=partial(with_files, exports=None),
        exported=partial(with_files, exports=None if waiting else exports),
        done=done,
        failed=failed,
        waiting=waiting,
        comparisons=groups,
        written=written,
        counts=(counts := run_counts(rows, trials)),
        trials=trials,
        answer=(answer := _answer(done[0]) if len(batch.jobs) == len(done) == 1 else []),
    )
    exports.write(_without_own_paths(html, out, batch.jobs))
    if rows or (out / "results.csv").exists():
        write_csv(rows, out / "results.csv")
        write_csv(rows, out / "details.csv", DETAILS)
    if trials or any(job.search for job in batch.jobs):
        others = (key for key in (*COMPARABLE, "selection") if len({t[key] for t in trials}) > 1)
        write_csv(trials, out / "trials.csv", (*TRIALS, *others))
    return [
        *(f"Table: {each.files[0]}" for each in written),
        *[counts] * bool(rows or not answer),
        *answer,
    ]


def requote(out: Path, batch: PageBatch, outcomes: Sequence[Outcome]) -> None:
    """Bring an index up to date with some pages that ran again, and that add no runs to it."""
    html = (out / "index.html").read_text(encoding="utf-8")
    for outcome in outcomes:
        before, opening, rest = html.partition(f'<li data-page="{outcome.job.page}">')
        if not opening:
            raise UserError(f"The report in {out} has no {outcome.job.page}. Build all of it.")
        explain = _explainer(batch.jobs)
        explain(" ".join(re.findall("<b>(.*?)</b>", before)))
        entry = _TEMPLATES["notes"].module.entry(outcome, explain)  # type: ignore[attr-defined]
        html = before + str(entry).strip() + rest.partition("</li>")[2]
    write_atomically(out / "index.html", html.encode(errors="replace"))


def _answer(outcome: Outcome) -> list[str]:
    """The findings of the cells that are tagged `answer`."""
    cells = [
        cell for cell in outcome.notebook.cells if "answer" in tags(cell) and not outcome.error
    ]
    shown = (output.get("data", {}) for cell in cells for output in cell.get("outputs", ()))
    return [data["text/plain"] for data in shown if 'class="finding"' in data.get("text/html", "")]


def run_counts(rows: Sequence[ResultRow], trials: Sequence[ResultRow]) -> str:
    def counted(kind: str, each: Sequence[ResultRow]) -> str:
        trained = sum(row["trained"] for row in each)
        return f"{kind}: {trained} trained, {len(each) - trained} from the store."

    return f"{counted('Trials', trials)} " * bool(trials) + counted("Runs", rows)


def _facts(job: Job) -> dict[str, str]:
    """The data, backbone and profile, where the notebook takes them. Paths stay private."""
    known = declared(job.notebook) | job.parameters
    if job.parameters.keys() >= {"model", "images"}:  # a finished model has its own
        return {}
    keys = [key for key in ("data", "backbone", "profile") if known.get(key, ...) is not ...]
    return {key: Path(getattr(job.plan, key)).name for key in keys}


_JINJA = Environment(
    loader=PackageLoader("dgutils.batch"),
    autoescape=True,
    undefined=StrictUndefined,
    auto_reload=False,
    trim_blocks=True,
    lstrip_blocks=True,
)
_JINJA.globals |= {
    "version": __version__,
    "today": date.today,
    "summary": summary,
    "on_leads": ON_LEADS,
}
_JINJA.filters |= {
    "duration": duration,
    "without_local_paths": without_local_paths,
    "facts": _facts,
    "findings": _answer,
    "question": lambda job: question_of(job.notebook),
    "heading": lambda job: title_of(job.notebook) or job.path.stem,
}
_TEMPLATES = {Path(name).stem: _JINJA.get_template(name) for name in _JINJA.list_templates()}
