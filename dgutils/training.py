"""The one training loop. It is handed sources, and never the target."""

import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor
from tqdm import tqdm

from dgutils import augment
from dgutils.errors import UserError
from dgutils.network import Network
from dgutils.optimizers import make_optimizer
from dgutils.runtime import keep_freed_memory, mixed_precision, needs_loss_scaling
from dgutils.scores import score
from dgutils.settings import Settings
from dgutils.sources import Sources

__all__ = ["Batch", "History", "fit"]

FEWEST_TO_SELECT_ON = 5  # validation images of each class


@dataclass(frozen=True)
class Batch:
    images: Tensor  # augmented
    labels: Tensor
    domains: Tensor
    progress: float  # the share of training that is done


Loss = Callable[[Network, Batch, Settings], Tensor]


@dataclass(frozen=True)
class History:
    losses: list[float]  # one for each step
    checked_steps: list[int]
    val_scores: list[float]  # one for each checked step
    selected_step: int
    selection: str  # "source validation", or why the last step was kept
    images_per_second: float  # of the training steps, augmentation included


def fit(
    network: Network,
    sources: Sources,
    loss: Loss,
    policy: augment.Policy,
    settings: Settings,
    seed: int = 0,
    label: str = "training",
) -> History:
    """Train `network` in place, and leave it with the weights that source validation chose."""
    keep_freed_memory()
    device, generator = network.device, torch.Generator().manual_seed(seed)
    settings = sources.resolve(settings)
    steps, checked_steps = planned_steps(settings, len(sources.train))
    batches = _batches(sources, policy, settings.batch_size, steps, device, generator)
    optimizer, schedule = make_optimizer(network, settings, steps)
    scaler = torch.amp.GradScaler(enabled=needs_loss_scaling(device))
    selection = _selection_rule(sources)

    losses = torch.zeros(steps, device=device)
    val_scores: list[float] = []
    seconds, done = 0.0, 0
    with tqdm(total=steps, desc=label, unit="step", mininterval=2, leave=False) as bar:
        for checked_step in checked_steps:
            network.train()
            started = time.perf_counter()
            for step in range(done, checked_step):
                batch = next(batches)
                with mixed_precision(device):
                    value = loss(network, batch, settings)
                optimizer.zero_grad()
                scaler.scale(value).backward()
                scaler.step(optimizer)
                scaler.update()
                schedule.step()
                losses[step] = value.detach()
                if device.type == "cpu":  # elsewhere, looking would stall the device
                    _check_losses(losses[: step + 1], settings)
                bar.update()
            _check_losses(losses[:checked_step], settings)
            seconds, done = seconds + time.perf_counter() - started, checked_step

            probabilities = network.validate(sources)
            if not np.isfinite(probabilities).all():
                raise _diverged(done, settings)
            val_scores.append(score(settings.metric, probabilities, sources.validation.labels))
            if selection != "source validation" or val_scores[-1] >= max(val_scores):
                selected_step = done
                best = {key: tensor.clone() for key, tensor in network.state_dict().items()}
    network.load_state_dict(best)
    network.eval()
    speed = steps * settings.batch_size / seconds
    return History(losses.tolist(), checked_steps, val_scores, selected_step, selection, speed)


def planned_steps(settings: Settings, n_train: int) -> tuple[int, list[int]]:
    """How many steps a run takes, and after which of them it is validated."""
    per_epoch = max(1, n_train // settings.batch_size)
    steps = settings.steps or settings.epochs * per_epoch
    count = min(steps, settings.evaluations or max(1, steps // per_epoch))
    return steps, [steps * (index + 1) // count for index in range(count)]


def _batches(
    sources: Sources,
    policy: augment.Policy,
    size: int,
    steps: int,
    device: torch.device,
    generator: torch.Generator,
) -> Iterator[Batch]:
    """Full batches only: a remainder, which could be one image, waits for the next shuffle."""
    train = sources.train.resident_on(device)
    per_epoch = len(train) // size
    for step in range(steps):
        if step % per_epoch == 0:
            order = torch.randperm(len(train), generator=generator).numpy()
        which = order[step % per_epoch * size :][:size]
        labels, domains = (
            torch.as_tensor(column[which]).to(device, non_blocking=True)
            for column in (train.labels, train.domains)
        )
        images = augment.apply(train.batch(which, device), policy, generator)
        yield Batch(images, labels, domains, step / steps)


def _selection_rule(sources: Sources) -> str:
    counts = np.bincount(sources.validation.labels, minlength=sources.n_classes)
    if counts[np.unique(sources.train.labels)].min() >= FEWEST_TO_SELECT_ON:
        return "source validation"
    return f"last step, since a class has fewer than {FEWEST_TO_SELECT_ON} validation images"


def _check_losses(losses: Tensor, settings: Settings) -> None:
    # Batch normalisation can keep a ruined network's loss finite, so huge counts too.
    if not losses.max() < 1000 * (1 + losses[0].abs()):
        raise _diverged(len(losses), settings)


def _diverged(step: int, settings: Settings) -> UserError:
    return UserError(
        f"Training diverged by step {step}; nothing was stored. Try an lr below {settings.lr:g}."
    )
