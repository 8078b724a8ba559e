"""Compiles the C for this processor, and calls it."""

import ctypes
import subprocess
from functools import cache
from pathlib import Path
from tempfile import TemporaryDirectory

import torch
from torch import Tensor

from dgutils.network.runtime import training_dtype

LAST = torch.channels_last


@cache
def library(dtype: torch.dtype) -> ctypes.CDLL:
    with TemporaryDirectory() as folder:
        sources, built = Path(__file__).parent.glob("*.c"), f"{folder}/layers.so"
        flags = ["-O3", "-march=native", "-fopenmp", "-shared", "-fPIC"]
        flags += ["-DBFLOAT16"] if dtype == torch.bfloat16 else []
        subprocess.run(["gcc", *flags, *sources, "-o", built], check=True)
        return ctypes.CDLL(built)


def panel() -> int:
    """How many output channels one product makes, which depends on the processor's registers."""
    return ctypes.c_long.in_dll(library(torch.float32), "panel").value


def run(name: str, maps: Tensor, *arguments: Tensor | int | None) -> None:
    """Tensors go as their addresses, and the number of threads goes last."""
    addresses = (each.data_ptr() if isinstance(each, Tensor) else each or 0 for each in arguments)
    numbers = maps.data_ptr(), *addresses, torch.get_num_threads()
    getattr(library(maps.dtype), name)(*map(ctypes.c_long, numbers))


def is_plain(maps: Tensor, channels: int) -> bool:
    """Whether these are what the C takes: square maps in training, of the type that it uses."""
    fits = maps.numel() > 0 and maps.shape[1:] == (channels, *[maps.shape[-1]] * 2)
    if torch.is_autocast_enabled("cpu"):
        usual = maps.dtype == training_dtype(maps.device) == torch.bfloat16
    else:
        usual = maps.dtype == torch.float32
    return fits and usual and torch.is_grad_enabled() and maps.is_cpu
