"""Runs a batch's jobs, in turn, side by side or on Slurm, and keeps its report up to date."""

import os
import subprocess
import sys
import time
from collections.abc import Generator, Sequence
from concurrent.futures import ThreadPoolExecutor, as_completed, wait
from contextlib import closing
from dataclasses import replace
from functools import partial
from itertools import cycle, islice
from pathlib import Path
from queue import SimpleQueue
from shutil import get_terminal_size, which

from nbformat.v4 import new_notebook

from dgutils.batch import cluster, kernel, report
from dgutils.batch.files import PageBatch
from dgutils.batch.jobs import Job
from dgutils.batch.report import Outcome
from dgutils.data.progress import duration
from dgutils.data.results import once_each

__all__: list[str] = []

SECONDS_BETWEEN_LOG_LINES = 30
LARGEST_ARRAY = 1000  # that Slurm allows by default
Outcomes = Generator[Outcome, None, None]


def run_batch(batch: PageBatch, out: Path, at_once: int = 1, executor: str = "local") -> bool:
    """Write the report to `out`, and say whether every notebook ran to its end."""
    if executor == "slurm":
        cluster.check_present()
    with report.claimed(out, batch):
        return _run(batch, out, at_once, executor)


def _run(batch: PageBatch, out: Path, at_once: int, executor: str) -> bool:
    models, copies = _models(out, batch), set(out.glob("model*-earlier-*"))
    if batch.unused:
        print(f"No notebook of this batch takes {', '.join(batch.unused)}.", file=sys.stderr)
    ended: dict[str, Outcome] = {}

    def write_index() -> list[str]:
        done = [ended[job.page] for job in batch.jobs if job.page in ended]
        rows = once_each(row for outcome in done for row in outcome.rows)
        return report.write_index(out, batch, done, rows)

    summing_up = write_index()
    try:
        ahead, progress = _trials_ahead(batch, out, at_once, executor), _Progress(len(batch.jobs))
        with closing(_outcomes(batch, out, at_once, executor, progress)) as outcomes:
            for outcome in outcomes:
                for trial in outcome.trials:
                    trial["trained"] |= (outcome.job.page, trial["trial"]) in ahead
                if outcome.error and outcome.job.model in dict(models & _models(out, batch)):
                    note = (
                        f"The model in {outcome.job.model}/ is from an earlier run, and is intact."
                    )
                    outcome = replace(outcome, error=f"{outcome.error}\n{note}")
                ended[outcome.job.page] = outcome
                summing_up = write_index()
                report.write_page(out, batch, outcome, batch.jobs)
                progress.finish(outcome)
                if outcome.error.startswith(kernel.INTERRUPTED):
                    raise KeyboardInterrupt
    except KeyboardInterrupt:
        written = [job for job in batch.jobs if job.page in ended]
        for outcome in ended.values():  # so that no page links to one that was never written
            report.write_page(out, batch, outcome, written)
        write_index()
        raise
    finally:
        print(f"Report: {out / 'index.html'}")
    print(*summing_up, sep="\n")
    for copy in sorted(set(out.glob("model*-earlier-*")) - copies):
        print(f"The model that was there before is now in {copy}.")
    if failed := [job.describe() for job in batch.jobs if ended[job.page].error]:
        print(f"Failed: {'; '.join(failed)}.", file=sys.stderr)
    return not failed


def _models(out: Path, batch: PageBatch) -> set[tuple[str, int]]:
    """Each page's model that exists, with the time of its export."""
    cards = {job.model: out / job.model / "model.json" for job in batch.jobs if job.model}
    return {(name, card.stat().st_mtime_ns) for name, card in cards.items() if card.is_file()}


def _trials_ahead(batch: PageBatch, out: Path, at_once: int, executor: str) -> set[tuple[str, int]]:
    """Where there is room for more jobs than pages, spread the searches' trials over it.

    Returns those that were trained. One that failed is left for its page to try, and to report.
    """
    searching = [job for job in batch.jobs if job.search and not job.summary]
    room = LARGEST_ARRAY if executor == "slurm" and at_once == 1 else at_once
    each, jobs = room // max(len(searching), 1), []
    for job in searching:
        if job.search and (shares := min(each, job.search.trials)) > 1:
            jobs += [replace(job, share=f"{first}/{shares}") for first in range(shares)]
    trained: set[tuple[str, int]] = set()
    progress = _Progress(len(jobs))
    with closing(
        _outcomes(replace(batch, jobs=jobs), out, at_once, executor, progress)
    ) as outcomes:
        for outcome in outcomes:
            progress.finish(replace(outcome, error="") if outcome.trials else outcome)
            trained |= {(outcome.job.page, t["trial"]) for t in outcome.trials if t["trained"]}
    return trained


def _outcomes(
    batch: PageBatch, out: Path, at_once: int, executor: str, progress: "_Progress"
) -> Outcomes:
    spread = [job for job in batch.jobs if not job.summary]
    if executor == "slurm":
        work = partial(kernel.execute, out=out)
        limit = at_once if at_once > 1 else len(spread)
        with closing(cluster.run_array(work, spread, batch.slurm, out / "slurm", limit)) as array:
            for job, outcome, trouble in array:
                yield Outcome(job, new_notebook(), trouble, 0) if trouble else outcome
    elif at_once > 1:
        yield from _side_by_side(spread, out, min(at_once, max(len(spread), 1)))
    else:
        spread = []
    for job in batch.jobs[len(spread) :]:
        progress.begin(job)
        yield kernel.execute(job, out, tell=progress.update)


def _side_by_side(jobs: Sequence[Job], out: Path, at_once: int) -> Outcomes:
    free: SimpleQueue[dict[str, str]] = SimpleQueue()
    for share in hardware_shares(at_once):
        free.put(share)

    def work(job: Job) -> Outcome:
        share = free.get()
        try:
            return kernel.execute(job, out, share)
        finally:
            free.put(share)

    with ThreadPoolExecutor(at_once) as pool:
        futures = [pool.submit(work, job) for job in jobs]
        try:
            yield from (future.result() for future in as_completed(futures))
        finally:
            # Again and again, since a kernel may be starting just now.
            while running := [f for f in futures if not (f.cancel() or f.done())]:
                for process in list(kernel.RUNNING):
                    process.kill()
                wait(running, timeout=0.2)


def hardware_shares(count: int) -> list[dict[str, str]]:
    """For each of `count` kernels, an even share of the cores and, in turn, one of the GPUs."""
    cores = len(os.sched_getaffinity(0)) if sys.platform == "linux" else os.cpu_count() or 1
    share = {"OMP_NUM_THREADS": os.environ.get("OMP_NUM_THREADS", str(max(1, cores // count)))}
    gpus = os.environ.get("CUDA_VISIBLE_DEVICES")
    if gpus is None and which("nvidia-smi"):
        query = ["nvidia-smi", "--query-gpu=uuid", "--format=csv,noheader"]
        listed = subprocess.run(query, capture_output=True, text=True).stdout.split()
        gpus = ",".join(name for name in listed if name.startswith("GPU-"))
    if not gpus:
        return [share] * count
    return [share | {"CUDA_VISIBLE_DEVICES": gpu} for gpu in islice(cycle(gpus.split(",")), count)]


class _Progress:
    """One line that is redrawn on a terminal, and an occasional new line in a log."""

    def __init__(self, total: int) -> None:
        self.total, self.name = total, ""
        self.gaps: list[float] = []  # between one page's end and the next
        self.last = self.shown = time.monotonic()

    def begin(self, job: Job) -> None:
        self.name = f"[{len(self.gaps) + 1}/{self.total}] {job.describe()}"
        self._show(self.name)

    def update(self, detail: str) -> None:
        if sys.stderr.isatty() or time.monotonic() - self.shown >= SECONDS_BETWEEN_LOG_LINES:
            self._show(f"{self.name}: {detail}{self._left() * (not detail.endswith(' left'))}")

    def finish(self, outcome: Outcome) -> None:
        self.gaps.append(time.monotonic() - self.last)
        self.last += self.gaps[-1]
        self._show("")
        state = f"{'FAILED after' if outcome.error else 'done in'} {duration(outcome.seconds)}"
        line = f"[{len(self.gaps)}/{self.total}] {outcome.job.describe()}: {state}{self._left()}"
        print(line, *([outcome.error] if outcome.error else []), sep="\n    ", file=sys.stderr)

    def _left(self) -> str:
        # The latest pages say most: a resumed batch opens with runs that come from the store.
        recent = self.gaps[-8:]
        usual = sum(recent) / max(len(recent), 1)
        left = usual * (self.total - len(self.gaps)) - min(usual, time.monotonic() - self.last)
        return f"; about {duration(left)} left" if left > 0 else ""

    def _show(self, line: str) -> None:
        self.shown = time.monotonic()
        if sys.stderr.isatty():
            print(f"\r\x1b[K{line[: get_terminal_size().columns - 1]}", end="", file=sys.stderr)
            sys.stderr.flush()
        elif line:
            print(line, file=sys.stderr)
