"""Rough training times, from a network's arithmetic and this machine's matrix-multiply rate."""

import time
from collections.abc import Iterator
from functools import cache

import numpy as np
import torch
from torch.utils.flop_counter import FlopCounterMode

from dgutils.backbones import Backbone
from dgutils.batch import Batch
from dgutils.experiment import Study
from dgutils.feeding import training_size
from dgutils.linear import linear
from dgutils.methods import METHODS
from dgutils.parameters import declared
from dgutils.plan import Plan
from dgutils.runtime import choose_device
from dgutils.settings import DERIVED_POLICIES, Settings
from dgutils.training import planned_steps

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


def run_seconds(settings: Settings, method: str, n_sources: int, n_target: int) -> float:
    """One run, apart from the realism test and a frozen backbone's features."""
    n_validation = n_sources * settings.val_fraction
    steps, checks = planned_steps(settings, round(n_sources - n_validation))
    recipe = METHODS.get(method, METHODS["erm"])
    if recipe.builds_on:
        return SECONDS_A_RUN + settings.vae_steps * SECONDS_A_STEP / 4
    if settings.frozen:
        return SECONDS_A_RUN + steps * SECONDS_A_STEP / 2
    inferring, training = _operations(settings.backbone, settings.size, settings.frozen_stages)
    area = np.mean([(training_size(settings, part / 3) / settings.size) ** 2 for part in range(3)])
    images = steps * settings.batch_size * float(area) * training / inferring
    images += (len(checks) + 1) * n_validation + n_target + n_sources * bool(recipe.finish)
    return SECONDS_A_RUN + steps * SECONDS_A_STEP + inference_seconds(settings, images)


def realism_seconds(settings: Settings, n_sources: int, with_reference: bool) -> float:
    """The realism test, which the runs on one set of sources share. Its reference is ERM's run."""
    images = min(settings.realism_images, n_sources * settings.val_fraction)
    sweeps = inference_seconds(settings, TRIES_IN_A_REALISM_TEST * images)
    if settings.frozen:  # its folds share most of their sweeps
        return sweeps / 3
    own_run = with_reference or settings.reference_share < 1
    return sweeps + own_run * settings.reference_share * run_seconds(settings, "erm", n_sources, 0)


def _lacks_reference(plan: Plan) -> bool:
    return "erm" not in plan.methods or 0 not in plan.seeds


def plan_seconds(plan: Plan, sizes: dict[str, int]) -> float:
    """Every run of a plan from a cold start, given the number of images in each domain."""
    settings, total = plan.settings_for(), sum(sizes.values())
    seconds = 0.0
    if settings.frozen:
        augmented = sum(min(size, settings.augmented_images) for size in sizes.values())
        seconds += inference_seconds(settings, total + settings.views * augmented * len(sizes))
    for size in (sizes[target] for target in plan.targets or sizes):
        if any(_derives(plan, method) for method in plan.methods):
            seconds += realism_seconds(settings, total - size, _lacks_reference(plan))
        for method in plan.methods:
            each = run_seconds(plan.settings_for(method), method, total - size, size)
            seconds += each * len(plan.seeds)
    return seconds


def _derives(plan: Plan, method: str) -> bool:
    settings = plan.settings_for(method)
    policy = METHODS[method].policy if settings.policy == "auto" else settings.policy
    return policy in DERIVED_POLICIES and not (settings.frozen and not settings.views)


def work_left(batch: Batch) -> Iterator[tuple[str, float]]:
    """The runs that a batch's parameters name and the store lacks, each with its seconds."""
    studies: dict[str, Study] = {}
    seen: set[object] = set()

    def is_new(*key: object) -> bool:
        return not (repr(key) in seen or seen.add(repr(key)))  # type: ignore[func-returns-value]

    for job in batch.jobs:
        if "methods" not in declared(job.notebook):
            continue
        plan = job.plan
        key = repr((plan.data, plan.backbone, plan.profile, plan.settings))
        if key not in studies:
            studies[key] = Study(
                plan.data, plan.backbone, plan.profile, "erm", settings=plan.settings
            )
        study = studies[key]
        domains = {name: study.images(name) for name in study.data.domain_names}
        for name, images in domains.items():
            if (
                images.cache
                and not (folder := images.cache.folder(images)).is_dir()
                and is_new(folder)
            ):
                yield f"features of {name}", inference_seconds(study.settings, len(images))
        known = [METHODS[method] for method in plan.methods if method in METHODS]
        methods = [name for m in known for name in (m.builds_on, m.name) if name]
        changes = ", ".join(f"{name}={value}" for name, value in plan.settings.items())
        for target in plan.targets or domains:
            n_target = len(domains[target])
            n_sources = sum(map(len, domains.values())) - n_target
            for seed, method in ((seed, method) for seed in plan.seeds for method in methods):
                if study.is_stored(method, target, seed) or not is_new(key, method, target, seed):
                    continue
                settings = plan.settings_for(method)
                if (
                    _derives(plan, method)
                    and not study.is_derived(target)
                    and is_new(plan.data, plan.backbone, target)
                ):
                    lacks = _lacks_reference(plan) and not study.is_stored("erm", target, 0)
                    seconds = realism_seconds(study.settings, n_sources, lacks)
                    yield f"realism test → {target}", seconds
                name = f"{method} → {target}, seed {seed}" + f" ({changes})" * bool(changes)
                yield name, run_seconds(settings, method, n_sources, n_target)
