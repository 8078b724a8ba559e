"""Rough training times, from a network's arithmetic and this machine's matrix-multiply rate."""

import math
import time
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from dgutils.batch.jobs import Job
from dgutils.batch.notebook_files import declared
from dgutils.data import Domains, load_domains
from dgutils.data.entries import some
from dgutils.experiment import rehearsal, search
from dgutils.experiment.identity import RunSpec, body_name
from dgutils.experiment.reference import derivation_file
from dgutils.methods import BUILT_IN
from dgutils.methods.method import Method
from dgutils.network.backbones import Backbone
from dgutils.network.linear import linear
from dgutils.network.runtime import choose_device
from dgutils.settings import Settings
from dgutils.settings.run_plan import chosen_targets
from dgutils.settings.search_plan import SearchPlan
from dgutils.sources import frozen
from dgutils.sources.split import domain_images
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


def _convolution_backward(outputs: Any, inputs: Any, weight: Any, *others: Any, **_: Any) -> int:
    """Each gradient costs what the convolution did. torch's own count overlooks the groups."""
    transposed, wanted = others[4], others[7]
    forward = 2 * math.prod(inputs if transposed else outputs) * math.prod(weight[1:])
    return forward * sum(wanted[:2])


@cache
def _operations(backbone: str, size: int, frozen_stages: int) -> tuple[int, int]:
    """For one image: to infer, and to train."""
    counts = {torch.ops.aten.convolution_backward: _convolution_backward}
    with torch.device("meta"):  # shapes only
        network = Backbone(Settings(backbone=backbone, size=size, frozen_stages=frozen_stages))
        with FlopCounterMode(display=False, custom_mapping=counts) as counter:
            features = network.eval()(torch.empty(1, 3, size, size))
            inferring = counter.get_total_flops()
            features.sum().backward()
    return inferring, counter.get_total_flops()


def inference_seconds(settings: Settings, images: float) -> float:
    rate = EFFICIENCY * matmul_rate(choose_device(settings.device))
    return images * _operations(settings.backbone, settings.size, settings.frozen_stages)[0] / rate


def run_seconds(spec: RunSpec, n_sources: int, n_target: int) -> float:
    """One run, apart from what it builds on."""
    settings = spec.settings
    n_validation = n_sources * settings.val_fraction
    steps, checks = planned_steps(settings, round(n_sources - n_validation))
    if spec.base:
        return SECONDS_A_RUN + settings.vae_steps * SECONDS_A_STEP / 4
    if settings.frozen:
        return SECONDS_A_RUN + steps * SECONDS_A_STEP / 2
    inferring, training = _operations(settings.backbone, settings.size, settings.frozen_stages)
    area = np.mean([(training_size(settings, part / 3) / settings.size) ** 2 for part in range(3)])
    images = steps * settings.batch_size * float(area) * training / inferring
    images += (len(checks) + 1) * n_validation + n_target + n_sources * bool(spec.method.finish)
    return SECONDS_A_RUN + steps * SECONDS_A_STEP + inference_seconds(settings, images)


def realism_seconds(settings: Settings, n_sources: int) -> float:
    images = min(settings.realism_images, n_sources * settings.val_fraction)
    sweeps = inference_seconds(settings, TRIES_IN_A_REALISM_TEST * images)
    return sweeps / 3 if settings.frozen else sweeps  # frozen folds share most of their sweeps


def work_left(jobs: Iterable[Job], cold_on: Domains | None = None) -> list[tuple[str, float]]:
    """What the jobs' parameters name and the store lacks, in order, each with its seconds.

    With `cold_on`, all that they would take on those images, were the store empty.
    """
    left: dict[object, tuple[str, float]] = {}
    load = cache(load_domains)

    def is_due(place: Path) -> bool:
        return place not in left and (cold_on is not None or not place.exists())

    def add(spec: RunSpec, sizes: dict[str, int]) -> None:
        """A run, after whatever it needs."""
        if not is_due(spec.folder):
            return
        used, target = spec.settings, spec.target or f"all of {some(spec.settings.sources, 5)}"
        sources = {name: sizes[name] for name in used.sources or sizes if name != target}
        n_sources = sum(sources.values())
        if spec.derives_policy and is_due(file := derivation_file(spec.derivation_identity)):
            add(spec.reference, sizes)
            left[file] = f"realism test → {target}", realism_seconds(used, n_sources)
        if used.frozen and used.views and used.policy != "none":
            # A derived policy differs from target to target, and a fixed one serves them all.
            policy = spec.derivation_identity if spec.derives_policy else None
            count = used.views * sum(min(n, used.augmented_images) for n in sources.values())
            key = repr((spec.data.fingerprint, used.backbone, used.policy, policy, used.views))
            left.setdefault(key, ("augmented views, unless cached", inference_seconds(used, count)))
        if spec.base:
            add(spec.base, sizes)
        changed = {**spec.plan.settings, **spec.tried}
        changes = ", ".join(f"{key}={value}" for key, value in changed.items())
        name = f"{spec.method.name} → {target}, seed {spec.seed}" + f" ({changes})" * bool(changes)
        left[spec.folder] = name, run_seconds(spec, n_sources, sizes.get(target, 0))

    def add_search(spec: RunSpec, asked: SearchPlan, sizes: dict[str, int]) -> None:
        seeds, trials = spec.plan.seeds, search.trials(spec, spec.plan.seeds, asked)
        runs = [run for trial in trials for run, _ in search.folds(trial, asked.selection)]
        for run in runs:
            add(run, sizes)
        if not any(run.folder in left for run in runs):
            best = search.choose(spec, seeds, asked)[1]
            for seed in seeds:
                add(replace(spec, seed=seed, tried=best), sizes)
            return
        seconds = max(left[run.folder][1] for run in runs if run.folder in left)
        for seed in seeds:
            name = f"{spec.method.name} → {spec.target}, seed {seed} (as the search chooses)"
            left[spec.folder, seed, asked] = name, seconds

    for job in (job for job in jobs if "methods" in declared(job.notebook)):
        plan, settings = job.plan, job.plan.settings_for()
        data = cold_on or load(plan.data, settings.size, skip_unreadable=settings.skip_unreadable)
        sizes, body = {}, body_name(settings)
        for domain in data.domain_names:
            sizes[domain] = len(images := domain_images(data, domain, settings, body))
            if body and is_due(folder := frozen.folder(images)):
                left[folder] = f"features of {domain}", inference_seconds(settings, len(images))
        seeds, targets = plan.seeds[:1] if job.search else plan.seeds, chosen_targets(plan, sizes)
        runs = [RunSpec(data, plan, BUILT_IN["erm"], target) for target in targets]
        if "most_folds" in (given := declared(job.notebook) | job.parameters):
            whole = replace(runs[0], target=None)
            runs = list(rehearsal.folds(whole, targets, given["most_folds"]).values())
        for run, seed, name in product(runs, seeds, plan.methods):
            # The id of a user's method depends on code that only its notebook has.
            own = Method(name=name, revision=job.page) if name in job.own_methods else None
            spec = replace(run, method=own or BUILT_IN[name], seed=seed)
            if job.search:
                add_search(spec, job.search, sizes)
            else:
                add(spec, sizes)
    return list(left.values())
