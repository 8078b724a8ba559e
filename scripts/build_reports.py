"""Rebuild the pages in reports/ and the README's results. It opens no data set but digits."""

import argparse
import re
import shutil
import tempfile
from base64 import b64decode
from collections.abc import Collection, Iterator, Sequence
from dataclasses import replace
from html import unescape
from itertools import count
from pathlib import Path
from xml.etree import ElementTree

from nbformat import NotebookNode

from dgutils import claims
from dgutils.batch import kernel, report
from dgutils.batch.exports import linked_files
from dgutils.batch.files import PageBatch, read_batch
from dgutils.batch.page import tags
from dgutils.batch.runner import run_batch
from dgutils.data.home import write_atomically
from dgutils.data.results import PUBLISHED, ROOT, read_results

REPORTS = ROOT / "reports"
BATCHES = {"pacs": "pacs-report", "tour": "tour"}
WRITTEN = r"(?s)(?<=<!-- `make publish` writes from here -->\n\n).*(?=\n\n<!-- to here -->)"
FOOTER = "*`make publish` writes this page, from [its notebook](../notebooks/pacs_report.py).*"


def markdown_table(rows: Sequence[Sequence[str]]) -> str:
    head, *body = rows
    return "\n".join(f"| {' | '.join(row)} |" for row in (head, ["---"] * len(head), *body))


def headline() -> str:
    """The README's results: how the PACS report opens, and then every method's average."""
    answer = (REPORTS / "README.md").read_text(encoding="utf-8").partition("## In short\n\n")[2]
    runs = read_results(PUBLISHED / "pacs.csv").query("profile == 'laptop' and variant == ''")
    rows = [["Backbone", "Average accuracy at `laptop`, best first (seeds)"]]
    for (_, backbone, _), group in claims.groups(runs).items():
        scores = claims.scores(group).query("Average != '–'")
        means = scores["Average"].str.split().str[0].astype(float).sort_values(ascending=False)
        named = (f"`{scores.Method[at]}` {mean} ({scores.Seeds[at]})" for at, mean in means.items())
        rows.append([backbone, ", ".join(named)])
    return "\n\n".join([*answer.split("\n\n")[:3], markdown_table(rows)])


def build(batch: PageBatch, folder: Path) -> None:
    """The old report stays until the new one is whole."""
    with tempfile.TemporaryDirectory() as scratch:
        if not run_batch(batch, Path(scratch).resolve()):
            raise SystemExit(1)
        publish(Path(scratch), folder)


def publish(built: Path, folder: Path) -> None:
    """Copy the pages and every file that they link to. That leaves out models and logs."""
    pages = sorted(built.glob("*.html"))
    linked = {name for page in pages for name in linked_files(page) if not name.startswith("../")}
    files = {name: (built / name).read_bytes() for name in linked | {page.name for page in pages}}
    shutil.rmtree(folder, ignore_errors=True)
    for name, content in files.items():
        write_atomically(folder / name, content)


def refresh(batch: PageBatch, notebooks: Collection[Path], folder: Path) -> None:
    """Rebuild some pages of a published report, and what its index quotes of them."""
    with tempfile.TemporaryDirectory() as scratch:
        copy = Path(shutil.copytree(folder, Path(scratch, "report"))).resolve()
        jobs = [job for job in batch.jobs if job.path in notebooks]
        outcomes = [kernel.execute(job, copy) for job in jobs]
        for outcome in outcomes:
            if outcome.error:
                raise SystemExit(outcome.error)
            report.write_page(copy, batch, outcome, batch.jobs)
        report.requote(copy, batch, outcomes)
        publish(copy, folder)


def beside(batch: PageBatch, other: PageBatch, folder: str) -> PageBatch:
    """With its links to the other's pages leading into that folder."""
    return replace(batch, elsewhere={job.path.stem: f"{folder}/{job.page}" for job in other.jobs})


def as_markdown(notebook: NotebookNode, figures: Path) -> Iterator[str]:
    """The prose, findings, tables and figures of an executed notebook, without its code."""
    numbers = count(1)

    def picture(png: str, alt: str) -> str:
        (file := figures / f"pacs-{next(numbers)}.png").write_bytes(b64decode(png))
        return f"![{alt}]({figures.name}/{file.name})"

    for cell in notebook.cells:
        if cell.cell_type == "markdown":
            yield re.sub(r"\]\((\w+)\.ipynb[^)]*", r"](../notebooks/\1.ipynb", cell.source)
        elif "exercise" in tags(cell):
            yield f"```python\n{cell.source}\n```"
        for data in (output.data for output in cell.get("outputs", ()) if "data" in output):
            html = data.get("text/html", "")
            if "image/png" in data:
                yield picture(data["image/png"], cell.metadata.get("alt", "A figure"))
            elif frame := re.search(r' checked>.*?base64,(.*?)" alt="(.*?)"', html):  # a control
                yield picture(frame[1], unescape(frame[2]))
            elif "<table" in html:
                rows = ElementTree.fromstring(html).iter("tr")
                yield markdown_table([[item.text or "" for item in row] for row in rows])
            elif "text/plain" in data and 'class="check' not in html:
                yield data["text/plain"]


def summary(figures: Path) -> str:
    """The PACS report in Markdown. Its figures replace the folder's."""
    with tempfile.TemporaryDirectory() as scratch:
        outcome = kernel.execute(read_batch(BATCHES["pacs"], {}).jobs[0], Path(scratch))
    if outcome.error:
        raise SystemExit(outcome.error)
    shutil.rmtree(figures, ignore_errors=True)
    figures.mkdir()
    return "\n\n".join([*as_markdown(outcome.notebook, figures), FOOTER]) + "\n"


def write_markdown() -> None:
    (REPORTS / "README.md").write_text(summary(REPORTS / "figures"), encoding="utf-8")
    text = (ROOT / "README.md").read_text(encoding="utf-8")
    text = re.sub(WRITTEN, lambda _: headline(), text)
    (ROOT / "README.md").write_text(text, encoding="utf-8")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("only", nargs="?", choices=BATCHES, help="one report (default: both)")
    only = parser.parse_args().only
    pacs, tour = (read_batch(BATCHES[name], {}) for name in ("pacs", "tour"))
    if only != "tour":
        build(beside(pacs, tour, "../tour"), REPORTS / "pacs")
        write_markdown()
    if only == "pacs":
        refresh(tour, [job.path for job in pacs.jobs], REPORTS / "tour")
    else:
        build(tour, REPORTS / "tour")
