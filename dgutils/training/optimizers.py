"""The optimisers and learning-rate schedules that the profiles name."""

import math
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.optim import SGD, AdamW, Optimizer
from torch.optim.lr_scheduler import LambdaLR

from dgutils.network import Network
from dgutils.settings import Settings

__all__: list[str] = []

LARS_TRUST = 1e-3
WARM_UP = 0.15  # the share of the steps over which the rate rises
STEP_DOWN = 24 / 30  # DASCL divides its rate by ten after 24 of 30 epochs


def rate_factor(schedule: str, step: int, steps: int) -> float:
    if schedule == "step":
        return 1.0 if step < round(STEP_DOWN * steps) else 0.1
    warm = math.ceil(WARM_UP * steps)
    if schedule != "constant" and step < warm:
        return (step + 1) / warm
    if schedule == "one-cycle":
        return (1 + math.cos(math.pi * (step + 1 - warm) / (steps + 1 - warm))) / 2
    return 1.0


def make_optimizer(network: Network, settings: Settings, steps: int) -> tuple[Optimizer, LambdaLR]:
    trained = [(name, p) for name, p in network.named_parameters() if p.requires_grad]
    groups = [
        {"params": [p for name, p in trained if name.startswith("backbone.")], "lr": settings.lr},
        {
            "params": [p for name, p in trained if not name.startswith("backbone.")],
            "lr": settings.lr * settings.head_lr_factor,
        },
    ]
    decay = settings.weight_decay
    optimizer: Optimizer
    if settings.optimizer == "adamw":
        optimizer = AdamW(groups, weight_decay=decay, fused=True)
    elif settings.optimizer == "sgd":
        optimizer = SGD(groups, momentum=0.9, nesterov=True, weight_decay=decay, fused=True)
        # Left to itself, it keeps uninitialised memory here if the scaler skips its first step.
        for _, weight in trained:
            optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)
    else:
        # The scaler waits for the device before it steps an optimiser that is not fused.
        optimizer = SGD(groups, fused=trained[0][1].is_cuda or None)
        optimizer.register_step_pre_hook(lambda sgd, *_: _scale_by_layer(sgd, decay))
    return optimizer, LambdaLR(optimizer, lambda step: rate_factor(settings.schedule, step, steps))


def descend(
    loss: Tensor,
    optimizer: Optimizer,
    scaler: torch.amp.GradScaler,
    before_step: Callable[[], None] = lambda: None,
) -> None:
    """One step, or none if a gradient overflows in float16."""
    optimizer.zero_grad()
    scaler.scale(loss).backward()
    scaler.unscale_(optimizer)  # a fused step would do it only after LARS has added the decay
    before_step()
    scaler.step(optimizer)
    scaler.update()


@torch.no_grad()
def _scale_by_layer(optimizer: Any, decay: float) -> None:
    """LARS: scale each layer's gradient to a fixed share of the length of its weights."""
    for group in optimizer.param_groups:
        for weight in group["params"]:
            if weight.grad is not None:
                length = weight.norm()
                weight.grad.add_(weight, alpha=decay)
                ratio = LARS_TRUST * length / weight.grad.norm().clamp(min=1e-12)
                weight.grad.mul_(torch.where(length > 0, ratio, 1))
