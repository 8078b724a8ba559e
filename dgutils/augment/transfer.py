"""How a step's indices, pixels and random numbers get from the CPU to the device."""

import torch
from torch import Tensor

__all__: list[str] = []


def sent(values: Tensor, device: torch.device, dtype: torch.dtype | None = None) -> Tensor:
    """Only CUDA is not waited for: MPS may read the values after they have been freed.

    They are converted first, since MPS has no float64.
    """
    return values.to(dtype or values.dtype).to(device, non_blocking=device.type == "cuda")
