"""The one training loop. It is handed sources, and never the target."""

import math
import time
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path
from typing import Any, NoReturn

import numpy as np
import torch
from torch import Tensor

from dgutils import augment
from dgutils.data import progress
from dgutils.errors import Diverged
from dgutils.network import Network
from dgutils.network.backbones import Adapter
from dgutils.network.runtime import (
    keep_freed_memory,
    mixed_precision,
    repeatable,
    seeded,
    training_dtype,
)
from dgutils.settings import Settings
from dgutils.sources import Sources
from dgutils.training import divergence
from dgutils.training.averaging import Weights, copy_weights, swapped_in, update_mean
from dgutils.training.checkpoint import Checkpoint
from dgutils.training.feeding import Batch, Feed
from dgutils.training.optimizers import descend, make_optimizer

__all__: list[str] = []

FEWEST_TO_SELECT_ON = 5  # validation images of each class

Loss = Callable[[Any, Batch, Any], Tensor]  # of the method's own network and settings


@dataclass(frozen=True)
class History:
    losses: list[float]  # one for each step
    checked_steps: list[int]
    val_scores: list[float]  # one for each checked step
    selected_step: int
    selection: str  # "source validation", why the last step was kept, or the method's rule
    images_per_second: float  # of the training steps, augmentation included
    seconds: float = 0.0  # of all of `fit`, before and after any interruption


@dataclass
class _Progress:
    losses: Tensor
    step: int = 0
    seconds: float = 0.0  # in steps
    all_seconds: float = 0.0
    longest_stride: float = 0.0
    val_scores: list[float] = field(default_factory=list)
    selected_step: int = 0
    kept: dict[int, Weights] = field(default_factory=dict)
    mean: Weights = field(default_factory=dict)  # of the steps that are averaged, so far


def fit(
    network: Network,
    sources: Sources,
    loss: Loss,
    policy: augment.Policy,
    settings: Settings,
    seed: int = 0,
    *,
    label: str = "training",
    checkpoint: Path | None = None,
    snapshots: list[Weights] | None = None,
) -> History:
    """Train `network` in place, and leave it with the weights that source validation chose.

    With a `checkpoint` file, it goes on from the last epoch saved there: on the same CPU, to
    the same result. A run that diverges or collapses raises a `UserError`.
    With `weight_averaging`, the candidates are the running means of the weights.
    `snapshots` is filled with the weights of every step that was validated.
    """
    keep_freed_memory()
    began = time.perf_counter()
    device, settings = network.device, sources.resolve(settings)
    steps, checked_steps = planned_steps(settings, len(sources.train))
    per_epoch = len(sources.train) // settings.batch_size
    unaveraged = steps - math.ceil(settings.weight_averaging * steps)
    # A checkpoint from before the averaging, or before the method takes effect, is no candidate.
    too_early = max(unaveraged if settings.weight_averaging else 0, network.lead_in * steps)
    candidates = [step for step in checked_steps if step > too_early] or [steps]
    feed, selection = Feed(network, sources.train, policy, settings), _selection_rule(sources)
    if feed.views is not None and isinstance(network.backbone.adapter, Adapter):
        network.backbone.adapter.centre_on(feed.views[0])
    optimizer, schedule = make_optimizer(network, settings, steps)
    # In float16, which is all that older GPUs have, small gradients vanish.
    scaler = torch.amp.GradScaler(enabled=training_dtype(device, settings.precision) == torch.half)
    saved = Checkpoint(checkpoint, network, optimizer, schedule, scaler)
    done = _Progress(**saved.restore() or {"losses": torch.zeros(steps, device=device)})
    began -= done.all_seconds

    def stop(sign: str) -> NoReturn:
        if checkpoint:
            checkpoint.unlink(missing_ok=True)
        raise Diverged(
            f"Training diverged by step {done.step}: {sign}. Nothing was stored. "
            f"Try an lr below {settings.lr:g}, or less weight on any added loss."
        )

    def check_weights(before: list[Tensor], since: int) -> None:
        stride = divergence.stride(before, divergence.weights(optimizer), done.step - since)
        done.longest_stride = max(done.longest_stride, stride)
        if stride > divergence.HOPELESS or not divergence.is_finite(optimizer):
            stop("its weights or gradients blew up")

    def validate() -> None:
        probabilities, labels = network.validate(sources), sources.validation.labels
        if not np.isfinite(probabilities).all():
            stop("its predictions are not numbers")
        sign = divergence.ruin(
            probabilities, labels, settings.metric, steps, done.longest_stride, network.may_collapse
        )
        if sign and done.step == steps:  # until then, it may recover
            stop(sign)
        done.val_scores.append(sources.score(settings.metric, probabilities))
        rivals = done.val_scores[checked_steps.index(candidates[0]) :]
        if selection != "source validation" or not rivals or rivals[-1] >= max(rivals):
            done.selected_step = done.step
        done.kept[done.step] = copy_weights(network)
        if snapshots is None:
            done.kept = {done.selected_step: done.kept[done.selected_step]}
        network.train()

    bar = progress.bar(
        desc=label, total=steps, initial=done.step, unit="step", mininterval=2, leave=False
    )
    with bar, repeatable(device, settings.precision):
        for first in range(done.step, steps, per_epoch):
            # Each epoch has its own seed, so that resuming needs no saved random state.
            order_seed, model_seed = np.random.SeedSequence([seed, first]).generate_state(2)
            epoch = range(first, min(first + per_epoch, steps))
            with seeded(int(model_seed), device):
                network.before_epoch(sources, first / steps)
                network.train()
                before = [values.clone() for values in divergence.weights(optimizer)]
                started = time.perf_counter()
                for batch in feed.epoch(epoch, steps, int(order_seed)):
                    with mixed_precision(device, settings.precision):
                        value = loss(network, batch, settings)
                    descend(value, optimizer, scaler, partial(network.before_step, batch.progress))
                    schedule.step()
                    done.losses[done.step] = value.detach()
                    done.step += 1
                    network.after_step(done.step / steps)
                    if done.step > unaveraged:
                        update_mean(done.mean, network, done.step - unaveraged)
                    bar.update()
                    pausing = done.step in (epoch.stop, *checked_steps)
                    # On another device, looking at a loss would stall it.
                    if (pausing or device.type == "cpu") and not done.losses.isfinite().all():
                        stop("its loss is not a number")
                    done.seconds += time.perf_counter() - started
                    if pausing:
                        check_weights(before, first)
                    if done.step in checked_steps:
                        with swapped_in(done.mean, network):
                            validate()
                    started = time.perf_counter()
            done.all_seconds = time.perf_counter() - began
            saved.save(vars(done))
    with seeded(seed, device), repeatable(device, settings.precision):
        own_rule = None if done.mean else network.select_weights(sources)
    if own_rule:
        if not divergence.is_finite(optimizer):
            stop("the weights that it selected are not numbers")
        selection, done.selected_step = own_rule, steps
    else:
        network.load_state_dict(done.kept[done.selected_step], strict=False)
    if done.mean:
        selection = f"the mean of {done.selected_step - unaveraged:,} steps; {selection}"
    network.eval()
    if snapshots is not None:
        snapshots.extend(done.kept.values())
    return History(
        losses=done.losses.tolist(),
        checked_steps=checked_steps,
        val_scores=done.val_scores,
        selected_step=done.selected_step,
        selection=selection,
        images_per_second=steps * settings.batch_size / done.seconds,
        seconds=time.perf_counter() - began,
    )


def planned_steps(settings: Settings, n_train: int) -> tuple[int, list[int]]:
    """How many steps a run takes, and after which of them it is validated."""
    per_epoch = max(1, n_train // settings.batch_size)
    steps = settings.steps or settings.epochs * per_epoch
    count = min(steps, settings.evaluations or max(1, steps // per_epoch))
    return steps, [steps * (index + 1) // count for index in range(count)]


def _selection_rule(sources: Sources) -> str:
    counts = np.bincount(sources.validation.labels, minlength=sources.n_classes)
    if counts[np.unique(sources.train.labels)].min() >= FEWEST_TO_SELECT_ON:
        return "source validation"
    return f"last step, since a class has fewer than {FEWEST_TO_SELECT_ON} validation images"
