"""Train the PACS runs that are not published yet, and publish each one as it ends.

It can be killed at any moment, and goes on from the last epoch. Several can share one store.
"""

import argparse
import os
import subprocess
import sys
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from itertools import product
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from publish_results import FILE, key, publish, publish_policies, rows

from dgutils import Study
from dgutils.batch.runner import hardware_shares
from dgutils.data.home import home, locked
from dgutils.data.results import ResultRow
from dgutils.errors import UserError
from dgutils.methods import BUILT_IN
from dgutils.settings.run_plan import read_plan
from dgutils.settings.schema import variant

TARGETS = ("art_painting", "cartoon", "photo", "sketch")
SEEDS = (0, 1, 2)
HEADLINE, SEARCHING = ("erm", "dascl"), ("ddmn", "gnndm")  # the second of each needs the first
CONTROL = ("erm+control",)
WITH_EVERY_SEED = (HEADLINE, ("erm+aug",), ("dascl++",))
AT_FULL_LENGTH = (HEADLINE, SEARCHING, ("dascl++",), CONTROL)
BASELINES = ("irm", "erm+constant", "groupdro", "mixup", "vrex")
BASELINES += ("coral", "dann", "swad", "mixstyle", "erm+balanced")
ON_FROZEN = ("erm", "erm+cl", "dascl", *SEARCHING)
ABLATIONS = (
    ("dascl", {"policy": "strong"}),
    ("dascl", {"policy": "weak"}),
    ("dascl", {"projector": 128}),
    ("dascl", {"projector": 512}),
    ("erm+aug", {"policy": "strong"}),
)


@dataclass(frozen=True)
class Task:
    """Runs that share work, and so go to one process."""

    profile: str
    methods: Sequence[str]
    target: str
    seed: int = 0
    backbone: str = "resnet18"
    settings: dict[str, Any] = field(default_factory=dict)

    def row_key(self, method: str) -> tuple[str, ...]:
        plan = read_plan("pacs", self.backbone, self.profile, known_methods=BUILT_IN)
        used, usual = (plan.settings_for(BUILT_IN[method], **c) for c in (self.settings, {}))
        changed = variant(used, usual, set())
        return self.backbone, self.profile, method, changed, self.target, str(self.seed)

    def missing(self, published: Sequence[ResultRow]) -> list[str]:
        done = set(map(key, published))
        return [method for method in self.methods if self.row_key(method) not in done]


def tasks() -> Iterator[Task]:
    """Short runs come first, and among them those that say most about the papers."""
    for methods, seed, target in product((SEARCHING, *WITH_EVERY_SEED), SEEDS, TARGETS):
        yield Task("laptop", methods, target, seed)
    for method, target in product((*BASELINES, "erm+cl", "mmld"), TARGETS):
        yield Task("laptop", [method], target)
    yield from (Task("laptop", CONTROL, target, seed) for seed, target in product(SEEDS, TARGETS))
    for seed, target in product(SEEDS, TARGETS):
        yield Task("laptop", ON_FROZEN, target, seed, "dinov2-small")
        yield Task("laptop", ["erm"], target, seed, "siglip-base")
    for method, changes in ABLATIONS:
        yield Task("laptop", [method], "sketch", settings=changes)
    for methods, target in product(AT_FULL_LENGTH, TARGETS):
        yield Task("paper", methods, target)


def extra_tasks() -> Iterator[Task]:
    """For a GPU, or a processor with bfloat16."""
    for method, target in product(("erm+aug", "erm+cl"), TARGETS):
        yield Task("paper", [method], target)
    for seed, methods, target in product(SEEDS[1:], AT_FULL_LENGTH, TARGETS):
        yield Task("paper", methods, target, seed)


def train(task: Task, data: str, file: Path) -> None:
    for method in task.missing(rows(file)):
        choice = task.backbone, task.profile, [method], [task.target], [task.seed], task.settings
        study = Study(data, *choice)
        if study.data.name != "pacs":
            raise UserError(f"{data} is not PACS.")
        # Before the run: once they are published, no machine needs ERM's weights again.
        publish_policies(study, method, task.target, task.profile, file.parent)
        [row] = study.compare().to_dict("records")
        with locked("pacs-results"):
            publish([row], file)
        print("Published", *filter(None, key(row)), flush=True)


def work(queue: Sequence[Task], data: str, file: Path) -> None:
    """Take each task that no other process has taken."""
    for task in queue:
        claim = home() / "locks" / "-".join(task.row_key(task.methods[0]))
        with suppress(Timeout), FileLock(claim, blocking=False):
            train(task, data, file)


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="pacs", help="a copy of PACS (default: download it)")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, over GPUs or cores")
    parser.add_argument("--profile", choices=("laptop", "paper"), help="only this profile's runs")
    parser.add_argument("--extras", action="store_true", help="go on to the optional runs")
    parser.add_argument("--into", type=Path, default=FILE, help="another checkout's pacs.csv")
    parser.add_argument("--dry-run", action="store_true", help="list the missing rows")
    options = parser.parse_args()
    if options.jobs > 1 and not options.dry_run:
        command = [sys.executable, *sys.argv, "--jobs=1"]
        shares = hardware_shares(options.jobs)
        workers = [subprocess.Popen(command, env=os.environ | share) for share in shares]
        return max(abs(worker.wait()) for worker in workers)
    queue = [*tasks(), *(extra_tasks() if options.extras else ())]
    queue = [task for task in queue if options.profile in (None, task.profile)]
    published = rows(options.into)
    missing = [task.row_key(method) for task in queue for method in task.missing(published)]
    print(f"{len(published)} rows are published, and {len(missing)} are missing.", flush=True)
    if options.dry_run:
        print(*(" ".join(filter(None, name)) for name in missing), sep="\n")
    else:
        work(queue, options.data, options.into)
    return 0


if __name__ == "__main__":
    try:
        raise SystemExit(main())
    except BrokenPipeError:  # the reader, such as `head`, has had enough
        sys.stdout = None
    except UserError as error:
        raise SystemExit(error) from None
