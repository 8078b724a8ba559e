"""Train the PACS runs that are not published yet, and publish each one as it ends."""

import argparse
import multiprocessing
import os
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from functools import partial
from itertools import product
from typing import Any

from publish_results import FILE, key, publish, rows

from dgutils.errors import UserError
from dgutils.results import Row
from dgutils.runner import hardware_shares

TARGETS = ("art_painting", "cartoon", "photo", "sketch")
SEEDS = (0, 1, 2)
WITH_EVERY_SEED = (("erm",), ("dascl",), ("ddmn", "gnndm"))  # gnndm starts from ddmn's network
WITH_ONE_SEED = ("dascl++", "erm+aug", "erm+cl", "mmld")
ON_FROZEN = ("erm", "erm+cl", "dascl", "ddmn", "gnndm")
ABLATIONS = (
    ("dascl", {"policy": "strong"}),
    ("dascl", {"policy": "weak"}),
    ("dascl", {"projector": 128}),
    ("dascl", {"projector": 512}),
    ("erm+aug", {"policy": "strong"}),
)


@dataclass(frozen=True)
class Task:
    """Runs that share most of their work, and so go to one process."""

    methods: Sequence[str]
    targets: Sequence[str]
    seeds: Sequence[int] = (0,)
    backbone: str = "resnet18"
    settings: dict[str, Any] = field(default_factory=dict)

    def row_keys(self) -> Iterator[tuple[str, ...]]:
        variant = "; ".join(f"{name}={value}" for name, value in self.settings.items())
        for method, target, seed in product(self.methods, self.targets, self.seeds):
            yield self.backbone, "laptop", method, variant, target, str(seed)


def tasks() -> Iterator[Task]:
    """Seed 0 comes first, so that a queue that is stopped early leaves a whole table."""
    yield from (Task(methods, [target]) for methods in WITH_EVERY_SEED for target in TARGETS)
    yield Task(ON_FROZEN, TARGETS, SEEDS, "dinov2-small")
    yield from (Task([method], [target]) for method in WITH_ONE_SEED for target in TARGETS)
    yield from (Task([method], ["sketch"], settings=changes) for method, changes in ABLATIONS)
    for seed, methods, target in product(SEEDS[1:], WITH_EVERY_SEED, TARGETS):
        yield Task(methods, [target], [seed])


def left(published: Sequence[Row]) -> list[Task]:
    done = set(map(key, published))
    return [task for task in tasks() if not done.issuperset(task.row_keys())]


def train(data: str, task: Task) -> list[Row]:
    from dgutils import Study

    study = Study(data, profile="laptop", **vars(task))
    if study.data.name != "pacs":
        raise UserError(f"{data} is not PACS.")
    return study.compare().to_dict("records")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", default="pacs", help="a copy of PACS (default: download it)")
    parser.add_argument("--jobs", type=int, default=1, help="runs at once, sharing the cores")
    parser.add_argument("--dry-run", action="store_true", help="list the missing rows")
    options = parser.parse_args()
    published = rows(FILE)
    done, queue = set(map(key, published)), left(published)
    missing = [name for task in queue for name in task.row_keys() if name not in done]
    print(f"{len(published)} rows are published, and {len(missing)} are missing.")
    if options.dry_run:
        print(*(" ".join(filter(None, name)) for name in missing), sep="\n")
        return
    os.environ["OMP_NUM_THREADS"] = hardware_shares(options.jobs)[0]["OMP_NUM_THREADS"]
    with multiprocessing.get_context("spawn").Pool(options.jobs, maxtasksperchild=1) as pool:
        for trained in pool.imap_unordered(partial(train, options.data), queue):
            new = [row for row in trained if key(row) not in done]
            publish(new)
            for row in new:
                print(f"Published {' '.join(filter(None, key(row)))}: {row['accuracy']:.1f}")


if __name__ == "__main__":
    try:
        main()
    except UserError as error:
        raise SystemExit(error) from None
