"""Rough training times, from a network's arithmetic and this machine's matrix-multiply rate."""

import time
from collections.abc import Callable, Iterable, Iterator
from functools import cache
from itertools import product
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from dgutils.batch.jobs import Job
from dgutils.batch.notebook_files import declared
from dgutils.data import Domains, load_domains
from dgutils.experiment.identity import RunSpec
from dgutils.experiment.reference import derivation_file
from dgutils.methods import BUILT_IN
from dgutils.methods.method import Method
from dgutils.network.backbones import Backbone
from dgutils.network.linear import linear
from dgutils.network.runtime import choose_device
from dgutils.settings import Settings
from dgutils.sources import frozen
from dgutils.training.feeding import training_size
from dgutils.training.loop import planned_steps

__all__: list[str] = []

EFFICIENCY = 0.6  # of the matrix-multiply rate
SECONDS_A_STEP, SECONDS_A_RUN = 0.012, 2.0  # whatever the network
TRIES_IN_A_REALISM_TEST = 35


@cache
@torch.no_grad()
def matmul_rate(device: torch.device) -> float:
    """Float32 operations a second."""
    matrix = torch.randn((side := 1536 if device.type == "cpu" else 4096), side, device=device)
    seconds = []
    for _ in range(5):
        started = time.perf_counter()
        float(linear(matrix, matrix)[0, 0])  # reading it waits for a GPU
        seconds.append(time.perf_counter() - started)
    return 2 * side**3 / min(seconds)


@cache
def _operations(backbone: str, size: int, frozen_stages: int) -> tuple[int, int]:
    """For one image: to infer, and to train."""
    with torch.device("meta"):  # shapes only
        network = Backbone(Settings(backbone=backbone, size=size, frozen_stages=frozen_stages))
        with FlopCounterMode(display=False) as counter:
            features = network.eval()(torch.empty(1, 3, size, size))
            inferring = counter.get_total_flops()
            features.sum().backward()
    return inferring, counter.get_total_flops()


def inference_seconds(settings: Settings, images: float) -> float:
    rate = EFFICIENCY * matmul_rate(choose_device(settings.device))
    return images * _operations(settings.backbone, settings.size, settings.frozen_stages)[0] / rate


def run_seconds(spec: RunSpec) -> float:
    """One run, apart from what it builds on."""
    settings, n_train, n_validation = (
        spec.settings,
        len(spec.sources.train),
        len(spec.sources.validation),
    )
    steps, checks = planned_steps(settings, n_train)
    if spec.base:
        return SECONDS_A_RUN + settings.vae_steps * SECONDS_A_STEP / 4
    if settings.frozen:
        return SECONDS_A_RUN + steps * SECONDS_A_STEP / 2
    inferring, training = _operations(settings.backbone, settings.size, settings.frozen_stages)
    area = np.mean([(training_size(settings, part / 3) / settings.size) ** 2 for part in range(3)])
    images = steps * settings.batch_size * float(area) * training / inferring
    images += (len(checks) + 1) * n_validation + n_train * bool(spec.method.finish)
    images += len(spec.images(spec.target)) if spec.target else 0
    return SECONDS_A_RUN + steps * SECONDS_A_STEP + inference_seconds(settings, images)


class Work(NamedTuple):
    name: str
    seconds: float


def work_left(jobs: Iterable[Job], cold_on: Domains | None = None) -> list[Work]:
    """What the jobs' parameters name and the store lacks.

    With `cold_on`, all that they would take on those images, were the store empty.
    """
    left: dict[Path, Work] = {}
    load = cache(load_domains)

    def is_due(place: Path) -> bool:
        return place not in left and (cold_on is not None or not place.exists())

    for job in jobs:
        if "methods" not in declared(job.notebook):
            continue
        plan, settings = job.plan, job.plan.settings_for()
        data = cold_on or load(plan.data, settings.size, skip_unreadable=settings.skip_unreadable)
        for target, seed, name in product(
            plan.targets or data.domain_names, plan.seeds, plan.methods
        ):
            if name in job.own_methods:  # its id depends on code that only the notebook has
                method = Method(name=name, revision=job.page)
            else:
                method = BUILT_IN[name]
            for place, work in _steps(RunSpec(data, plan, method, target, seed), is_due):
                left[place] = work
    return list(left.values())


def _steps(spec: RunSpec, is_due: Callable[[Path], bool]) -> Iterator[tuple[Path, Work]]:
    """A run if it is due, after whatever it needs. Each comes with its place in the store."""
    if not is_due(spec.folder):
        return
    settings = spec.settings
    for domain in spec.data.domain_names if settings.frozen else ():
        if is_due(place := frozen.folder(images := spec.images(domain))):
            yield place, Work(f"features of {domain}", inference_seconds(settings, len(images)))
    if spec.derives_policy and is_due(place := derivation_file(spec.derivation_identity)):
        yield from _steps(spec.reference, is_due)
        yield place, Work(f"realism test → {spec.target}", _realism_seconds(spec))
    if settings.frozen and settings.views and settings.policy != "none":
        # A derived policy differs from target to target, and a fixed one serves them all.
        whose = spec.derivation_identity if spec.derives_policy else None
        for domain in (name for name in spec.data.domain_names if name != spec.target):
            images = spec.images(domain).sample(settings.augmented_images)
            if is_due(place := frozen.folder(images, settings.policy, settings.views, whose)):
                seconds = inference_seconds(settings, settings.views * len(images))
                yield place, Work(f"augmented features of {domain}, if not cached", seconds)
    if spec.base:
        yield from _steps(spec.base, is_due)
    changes = ", ".join(f"{key}={value}" for key, value in spec.plan.settings.items())
    name = f"{spec.method.name} → {spec.target}, seed {spec.seed}" + f" ({changes})" * bool(changes)
    yield spec.folder, Work(name, run_seconds(spec))


def _realism_seconds(spec: RunSpec) -> float:
    images = min(spec.settings.realism_images, len(spec.sources.validation))
    sweeps = inference_seconds(spec.settings, TRIES_IN_A_REALISM_TEST * images)
    return sweeps / 3 if spec.settings.frozen else sweeps  # frozen folds share most of their sweeps
