"""Executes one job through papermill, in a kernel of its own."""

import os
import re
import tempfile
import time
from collections.abc import Callable, Mapping
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace
from typing import Any

from jupyter_client.kernelspec import KernelSpecManager
from jupyter_client.manager import AsyncKernelManager
from nbclient.exceptions import DeadKernelError
from nbformat import NotebookNode
from nbformat.v4 import new_code_cell
from papermill.engines import papermill_engines
from papermill.parameterize import parameterize_notebook

from dgutils.analysis.table_files import ENDING_VARIABLE
from dgutils.batch import in_kernel
from dgutils.batch.jobs import Job
from dgutils.batch.page import tags
from dgutils.batch.printed import ANSI, PROGRESS_BAR
from dgutils.batch.report import Outcome
from dgutils.data import results

__all__: list[str] = []

INTERRUPTED = "It was interrupted."
RUNNING: set[Any] = set()  # the kernels' processes, so that another thread can stop them


def execute(
    job: Job,
    out: Path,
    environment: Mapping[str, str] = {},
    tell: Callable[[str], None] = lambda _: None,
) -> Outcome:
    """`tell` hears which cell is running, and how its training bar stands."""
    started = time.monotonic()
    processes: list[Any] = []
    busy: list[int] = []  # the cell that the kernel has not answered yet
    earlier = _named_files(job, out)

    class OwnKernel(AsyncKernelManager):
        transport_encryption = "auto"  # type: ignore[assignment]

        async def start_kernel(self, **options: Any) -> None:  # type: ignore[override]
            # With no folders to search, "python3" is this interpreter.
            self.kernel_spec_manager = KernelSpecManager(kernel_dirs=[])
            ours = {results.LOG_VARIABLE: str(log), results.OUT_VARIABLE: str(out)}
            ours |= {results.MODEL_VARIABLE: job.model, "MPLBACKEND": "inline", **environment}
            ours |= {results.SHARE_VARIABLE: job.share, ENDING_VARIABLE: job.ending}
            ours[results.HIDE_VARIABLE] = "" if job.shows_images else "1"
            await super().start_kernel(**options, cwd=str(job.path.parent), env=os.environ | ours)
            processes.append(self.provisioner.process)  # type: ignore[union-attr]
            RUNNING.update(processes)

        async def shutdown_kernel(self, now: bool = False, restart: bool = False) -> None:  # type: ignore[override]
            if now or busy:
                return await super().shutdown_kernel(now, restart)
            # That begins with SIGINT, which a kernel that is still ending its last cell reports.
            self.shutting_down = True
            await self.request_shutdown()
            await self.finish_shutdown()
            await self.cleanup_resources()

    notebook = _prepared(job)
    # papermill takes sys.exit(0) for success. Only a notebook that got to its end runs this cell.
    notebook.cells.append(marker := new_code_cell("pass"))
    reached: list[NotebookNode] = []

    def starting(cell: NotebookNode, cell_index: int) -> None:
        reached.append(cell)
        tell(f"cell {cell_index + 1} of {len(notebook.cells)}")

    def on_stderr(text: str) -> None:
        if bars := [line for line in text.splitlines() if PROGRESS_BAR.search(line)]:
            parts = ANSI.sub("", bars[-1]).split("|")
            tell(" ".join(f"{parts[0]} {parts[-1] if parts[1:] else ''}".split()))

    with tempfile.TemporaryDirectory() as scratch:
        (log := Path(scratch, "runs.jsonl")).touch()
        try:
            papermill_engines.execute_notebook_with_engine(
                None,
                notebook,
                kernel_name="python3",
                kernel_manager_class=OwnKernel,
                progress_bar=False,
                start_timeout=300,
                stderr_file=SimpleNamespace(write=on_stderr, flush=lambda: None),
                on_cell_start=starting,
                on_cell_execute=lambda cell, cell_index: busy.append(cell_index),
                on_cell_executed=lambda **_: busy.clear(),
                extra_arguments=[f"--IPKernelApp.extra_extensions={in_kernel.__name__}"],
            )
            error = "" if marker.execution_count else _last_error(notebook)
        except DeadKernelError:
            error = "The kernel died. The usual cause is too little memory."
        except RuntimeError as failure:
            error = f"The kernel could not be run: {failure}"
        except KeyboardInterrupt:
            error = INTERRUPTED
        finally:
            RUNNING.difference_update(processes)
        notebook.cells = [cell for cell in reached if cell is not marker]
        asked_for = results.read_log(log), results.read_trials(log)
        files = [
            file for file, stamp in _named_files(job, out).items() if stamp != earlier.get(file)
        ]
        seconds = time.monotonic() - started
        return Outcome(job, notebook, error, seconds, *asked_for, files, results.showed_images(log))


def _named_files(job: Job, out: Path) -> dict[str, int]:
    """The report's files that the notebook's code names, each with the time of its last change."""
    code = "\n".join(cell.source for cell in job.notebook.cells if cell.cell_type == "code")
    folders = ["", *re.findall(r"""output_folder\(\) / ["']([\w-]+)["']""", code)]
    names = re.findall(r"""["']((?:[\w-]{1,60}/){0,5}[\w-][\w .-]{0,60}\.\w{1,12})["']""", code)
    files = (Path(folder, name).as_posix() for folder in folders for name in names)
    return {file: (out / file).stat().st_mtime_ns for file in files if (out / file).is_file()}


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
