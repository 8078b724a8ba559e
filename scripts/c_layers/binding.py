"""Compiles the C for this processor, and calls it."""

import ctypes
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

LAST = torch.channels_last


@cache
def library() -> ctypes.CDLL:
    with TemporaryDirectory() as folder:
        sources, built = Path(__file__).parent.glob("*.c"), f"{folder}/layers.so"
        flags = "-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"
        subprocess.run(["gcc", *flags, *sources, "-o", built], check=True)
        return ctypes.CDLL(built)


def panel() -> int:
    """How many output channels one product makes, which depends on the processor's registers."""
    return ctypes.c_long.in_dll(library(), "panel").value


def run(name: str, *arguments: Tensor | int | None) -> None:
    """Tensors go as their addresses, and the number of threads goes last."""
    addresses = (each.data_ptr() if isinstance(each, Tensor) else each or 0 for each in arguments)
    getattr(library(), name)(*map(ctypes.c_long, (*addresses, torch.get_num_threads())))


def is_plain(maps: Tensor, channels: int) -> bool:
    """Whether these are what the C takes: square float32 maps, in training."""
    fits = maps.numel() > 0 and maps.shape[1:] == (channels, *[maps.shape[-1]] * 2)
    training = torch.is_grad_enabled() and not torch.is_autocast_enabled("cpu")
    return fits and training and maps.is_cpu and maps.dtype == torch.float32
