"""Work as a Slurm job array, through submitit."""

import re
import subprocess
import sys
import time
from collections.abc import Callable, Generator, Sequence
from pathlib import Path
from shutil import which
from typing import Annotated, Any, TypeVar

from pydantic import BaseModel, BeforeValidator, Field

from dgutils.errors import UserError

__all__: list[str] = []

SECONDS_BETWEEN_POLLS = 2, 30  # at first, and at most
MOST_TIME_OUTS = 10  # a job that runs out of time is requeued, and resumes from its last epoch
ENDED = {"COMPLETED", "CANCELLED", "FAILED", "TIMEOUT", "OUT_OF_MEMORY", "NODE_FAIL"}
ENDED |= {"PREEMPTED", "BOOT_FAIL", "DEADLINE"}
T = TypeVar("T")


def _minutes(text: object) -> int:
    """Slurm's own forms: M, M:S, H:M:S, D-H, D-H:M and D-H:M:S."""
    if not (match := re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", str(text).strip())):
        raise ValueError("give minutes, or a time such as 1:30:00")
    parts = [int(part) for part in match[2].split(":")]
    units = (3600, 60, 1) if match[1] or len(parts) == 3 else (60, 1)
    seconds = sum(part * unit for part, unit in zip(parts, units, strict=False))
    return int(match[1] or 0) * 1440 - -seconds // 60


Name = Annotated[str, Field(pattern=r"^[\w.,-]+$")]


class Slurm(BaseModel):
    """What each job of the array asks for. None leaves it to the cluster."""

    partition: Name | None = None
    account: Name | None = None
    time: Annotated[int, BeforeValidator(_minutes), Field(ge=3)] = 240
    gpus: Annotated[int, Field(ge=0)] = 0
    cpus: Annotated[int, Field(ge=1)] = 2
    memory_gb: Annotated[int, Field(ge=1)] | None = None


class _Requeued:
    """submitit requeues a callable that has `checkpoint` when it is pre-empted or out of time."""

    def __init__(self, work: Callable[[Any], Any]) -> None:
        self.work = work

    def __call__(self, item: Any) -> Any:
        return self.work(item)

    def checkpoint(self, item: Any) -> Any:
        from submitit.helpers import DelayedSubmission

        return DelayedSubmission(self, item)


def check_present() -> None:
    if missing := [name for name in ("sbatch", "srun", "squeue") if not which(name)]:
        raise UserError(f"--executor slurm needs Slurm's {missing[0]}, which is not on PATH.")


def run_array(
    work: Callable[[T], Any], items: Sequence[T], slurm: Slurm, logs: Path, at_once: int
) -> Generator[tuple[T, Any, str], None, None]:
    """Each item as its job ends, with its result or else the trouble. Closing cancels the rest."""
    import submitit

    if not items:
        return
    executor = submitit.SlurmExecutor(logs, max_num_timeout=MOST_TIME_OUTS)
    executor.update_parameters(
        job_name="dgutils",
        partition=slurm.partition,
        account=slurm.account,
        time=slurm.time,
        cpus_per_task=slurm.cpus,
        gres=f"gpu:{slurm.gpus}" if slurm.gpus else None,
        mem=f"{slurm.memory_gb}G" if slurm.memory_gb else None,
        array_parallelism=at_once,
        additional_parameters={"requeue": True},
    )
    try:
        jobs = executor.map_array(_Requeued(work), items)
    except submitit.core.utils.FailedJobError as error:
        raise UserError(f"Slurm refused the jobs: {error}") from None
    waiting = {job.job_id: (job, item) for job, item in zip(jobs, items, strict=True)}
    print(f"Submitted Slurm job {jobs[0].job_id.split('_')[0]}. Logs: {logs}", file=sys.stderr)
    started, (shortest, longest) = time.monotonic(), SECONDS_BETWEEN_POLLS
    try:
        while waiting:
            time.sleep(min(max(shortest, (time.monotonic() - started) / 20), longest))
            states = _states()
            for name in list(waiting) if states is not None else ():
                if (state := (states or {}).get(name, "")) in ENDED or not state:
                    job, item = waiting.pop(name)
                    yield item, *_collected(job, state)
    finally:
        if waiting:
            subprocess.run(["scancel", *waiting], check=False)


def _states() -> dict[str, str] | None:
    """From squeue, since many clusters keep no accounts for sacct. None if it does not answer."""
    command = ["squeue", "--me", "--noheader", "--array", "--states=all", "--format=%i %T"]
    answer = subprocess.run(command, capture_output=True, text=True)
    return None if answer.returncode else dict(map(str.split, answer.stdout.splitlines()))


def _collected(job: Any, state: str) -> tuple[Any, str]:
    from submitit.core.utils import pickle_load

    result = job.paths.result_pickle
    for _ in range(30 if state == "COMPLETED" else 0):  # a shared file system can lag
        if not result.exists():
            time.sleep(1)
    if state in ("COMPLETED", "") and result.exists():
        status, value = pickle_load(result)
        if status == "success":
            return value, ""
    ending = "was cancelled" if state == "CANCELLED" else f"ended with no result {state}".strip()
    return None, f"Slurm job {job.job_id} {ending}. Its log is in {job.paths.folder.name}/."
