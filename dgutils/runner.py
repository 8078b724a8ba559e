"""Executes a batch's jobs through papermill, one kernel at a time."""

import os
import re
import sys
import tempfile
import time
from copy import deepcopy
from pathlib import Path
from shutil import get_terminal_size
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell
from papermill.engines import papermill_engines
from papermill.parameterize import parameterize_notebook

from dgutils import report, results
from dgutils.batch import Batch, Job
from dgutils.page import ANSI, PROGRESS_BAR, tags
from dgutils.report import Outcome

__all__: list[str] = []

INTERRUPTED = "It was interrupted."
SECONDS_BETWEEN_LOG_LINES = 30


def run_batch(batch: Batch, out: Path) -> bool:
    """Write the report to `out`, and say whether every notebook ran to its end."""
    report.claim(out, batch)
    if batch.unused:
        print(f"No notebook of this batch takes {', '.join(batch.unused)}.", file=sys.stderr)
    done: list[Outcome] = []
    with tempfile.TemporaryDirectory() as scratch:
        log = Path(scratch, "runs.jsonl")
        log.touch()
        try:
            for job in batch.jobs:
                progress = _Progress(batch, done)
                done.append(outcome := _execute(job, log, progress))
                report.write_index(out, batch, done, results.read_log(log))
                report.write_page(out, batch, outcome, batch.jobs)
                progress.finish(outcome)
                if outcome.error == INTERRUPTED:
                    raise KeyboardInterrupt
        except KeyboardInterrupt:
            for outcome in done:  # so that no page links to one that was never written
                report.write_page(out, batch, outcome, batch.jobs[: len(done)])
            report.write_index(out, batch, done, results.read_log(log))
            raise
        finally:
            print(f"Report: {out / 'index.html'}")
        print(report.run_counts(results.read_log(log)))
    if failed := [outcome.job.describe() for outcome in done if outcome.error]:
        print(f"Failed: {'; '.join(failed)}.", file=sys.stderr)
    return not failed


class _Progress:
    """One line that is redrawn on a terminal, and an occasional new line in a log."""

    def __init__(self, batch: Batch, done: list[Outcome]) -> None:
        self.name = f"[{len(done) + 1}/{len(batch.jobs)}] {batch.jobs[len(done)].describe()}"
        self.after = len(batch.jobs) - len(done) - 1
        self.earlier = [outcome.seconds for outcome in done if not outcome.error]
        self.start = self.shown = time.monotonic()
        self._show(self.name)

    def write(self, text: str) -> None:
        """papermill calls this with the kernel's stderr, where training draws its bar."""
        bars = [line for line in text.splitlines() if PROGRESS_BAR.search(line)]
        if bars:
            self.update(" ".join(re.sub(r"\|.*\|", " ", ANSI.sub("", bars[-1])).split()))

    def flush(self) -> None:
        pass

    def update(self, detail: str) -> None:
        if sys.stderr.isatty() or time.monotonic() - self.shown >= SECONDS_BETWEEN_LOG_LINES:
            self.shown = time.monotonic()
            self._show(f"{self.name}: {detail}{self._left(self.shown - self.start)}")

    def finish(self, outcome: Outcome) -> None:
        self.earlier += [] if outcome.error else [outcome.seconds]
        state = "FAILED after" if outcome.error else "done in"
        self._show("")
        line = f"{self.name}: {state} {report.duration(outcome.seconds)}{self._left(None)}"
        print(line, *([outcome.error] if outcome.error else []), sep="\n    ", file=sys.stderr)

    def _left(self, elapsed: float | None) -> str:
        # The latest pages say most: a resumed batch opens with runs that come from the store.
        recent = self.earlier[-4:]
        usual = sum(recent) / max(len(recent), 1)
        left = usual * self.after + (0 if elapsed is None else max(usual - elapsed, 0))
        return f"; about {report.duration(left)} left" if left else ""

    def _show(self, line: str) -> None:
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line[: get_terminal_size().columns - 1]}", end="", file=sys.stderr)
            sys.stderr.flush()
        elif line:
            print(line, file=sys.stderr)


def _execute(job: Job, log: Path, progress: _Progress) -> Outcome:
    class OwnKernel(AsyncKernelManager):
        transport_encryption = "auto"  # type: ignore[assignment]

        async def start_kernel(self, **options: Any) -> None:
            # With no folders to search, "python3" is this interpreter.
            self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
            ours = {results.LOG_VARIABLE: str(log), "MPLBACKEND": "inline"}
            await super().start_kernel(**options, cwd=str(job.path.parent), env=os.environ | ours)

    notebook = _prepared(job)
    # papermill takes sys.exit(0) for success. Only a notebook that got to its end runs this cell.
    notebook.cells.append(marker := new_code_cell("pass"))
    reached: list[NotebookNode] = []

    def starting(cell: NotebookNode, cell_index: int) -> None:
        reached.append(cell)
        progress.update(f"cell {cell_index + 1} of {len(notebook.cells)}")

    try:
        papermill_engines.execute_notebook_with_engine(
            None,
            notebook,
            kernel_name="python3",
            kernel_manager_class=OwnKernel,
            progress_bar=False,
            start_timeout=300,
            stderr_file=progress,
            on_cell_start=starting,
        )
        error = "" if marker.execution_count else _last_error(notebook)
    except DeadKernelError:
        error = "The kernel died. The usual cause is too little memory."
    except RuntimeError as failure:
        error = f"The kernel could not be run: {failure}"
    except KeyboardInterrupt:
        error = INTERRUPTED
    notebook.cells = [cell for cell in reached if cell is not marker]
    return Outcome(job, notebook, error, time.monotonic() - progress.start)


def _prepared(job: Job) -> NotebookNode:
    notebook = deepcopy(job.notebook)
    notebook.metadata.papermill = {}
    # A notebook that papermill saved still holds the parameters of that run.
    notebook.cells = [cell for cell in notebook.cells if "injected-parameters" not in tags(cell)]
    for cell in notebook.cells:
        cell.metadata.setdefault("tags", [])
    if not job.parameters:
        return notebook
    return parameterize_notebook(notebook, job.parameters, kernel_name="python3", language="python")


def _last_error(notebook: NotebookNode) -> str:
    outputs = [output for cell in notebook.cells for output in cell.get("outputs", ())]
    errors = [output for output in outputs if output.output_type == "error"]
    if not errors or errors[-1].ename == "SystemExit":
        return "The notebook exited before its last cell."
    return f"{errors[-1].ename}: {errors[-1].evalue}"
