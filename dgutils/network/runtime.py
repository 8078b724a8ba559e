"""The device, its precision and the memory allocator."""

import ctypes
import platform
import re
import sys
import warnings
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import cache
from pathlib import Path
from typing import Any

import torch

from dgutils.errors import UserError

__all__: list[str] = []

_M_TRIM_THRESHOLD, _M_MMAP_MAX = -1, -4  # from glibc's malloc.h


@cache
def keep_freed_memory() -> None:
    """Stop glibc from unmapping activations, which it would fault in afresh at every step.

    A call, unlike an environment variable, also reaches a kernel that is already running.
    """
    if platform.libc_ver()[0] == "glibc":
        libc = ctypes.CDLL(None)
        libc.mallopt(_M_MMAP_MAX, 0)
        libc.mallopt(_M_TRIM_THRESHOLD, 2**31 - 1)


def choose_device(name: str = "auto") -> torch.device:
    present = [f"cuda:{index}" for index in range(torch.cuda.device_count())]
    present += ["mps"] * torch.backends.mps.is_available() + ["cpu"]
    if name == "auto":
        return _first_usable(*present)
    name = "cuda:0" if name == "cuda" else name
    if name not in present:
        raise UserError(f"This machine has no device {name}. It has: {', '.join(present)}.")
    if fault := _fault(name):
        raise UserError(f"{fault} Set device=cpu, or install a torch that suits the GPU.")
    return torch.device(name)


@cache
def _first_usable(*names: str) -> torch.device:
    chosen = next(name for name in names if not _fault(name))
    if faults := [_fault(name) for name in names[: names.index(chosen)]]:
        warnings.warn(f"{faults[0]} Using {chosen} instead.", stacklevel=3)
    return torch.device(chosen)


@cache
def _fault(name: str) -> str:
    """Why a device cannot be used; empty if it can. torch lists a GPU that is too old for it."""
    if name == "cpu":
        return ""
    try:
        ones = torch.ones(1, 3, 8, 8, device=name)
        torch.conv2d(ones @ ones, ones).item()  # cuBLAS and cuDNN can each refuse a card
    except Exception as error:  # its kind depends on the driver and on torch's build
        cause = str(error).strip().partition("\n")[0].rstrip(".") or type(error).__name__
        return f"torch {torch.__version__} cannot use {name}: {cause}."
    return ""


def layout(device: torch.device) -> torch.memory_format:
    """The one that convolutions run fastest in, except on MPS, where it has given wrong values."""
    return torch.contiguous_format if device.type == "mps" else torch.channels_last


def device_name(device: torch.device, precision: str = "auto") -> str:
    kind = str(training_dtype(device, precision)).removeprefix("torch.")
    if device.type == "cpu":
        threads = torch.get_num_threads()
        return f"cpu ({threads} thread{'s' * (threads > 1)}, {kind})"
    return f"{torch.cuda.get_device_name(device) if device.type == 'cuda' else 'mps'} ({kind})"


def peak_memory_gb() -> float | None:
    """The most that this process has held so far, mapped files included."""
    if sys.platform == "win32":
        return None
    if sys.platform == "linux":  # where getrusage starts from the parent process's peak
        status = Path("/proc/self/status").read_text()
        if found := re.search(r"VmHWM:\s*(\d+)", status):
            return round(int(found[1]) * 1024 / 1e9, 2)
    import resource

    unit = 1 if sys.platform == "darwin" else 1024
    return round(resource.getrusage(resource.RUSAGE_SELF).ru_maxrss * unit / 1e9, 2)


def training_dtype(device: torch.device, precision: str = "auto") -> torch.dtype:
    """Half precision where the hardware has it. Emulated, it is far slower than float32."""
    if precision == "float32" or device.type == "mps":
        return torch.float32
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
        return torch.bfloat16 if native else torch.float16
    allowed = torch.backends.cpu.get_cpu_capability() == "AVX512"  # see ATEN_CPU_CAPABILITY
    return torch.bfloat16 if allowed and torch.cpu._is_avx512_bf16_supported() else torch.float32


def mixed_precision(device: torch.device, precision: str = "auto") -> torch.autocast:
    dtype = training_dtype(device, precision)
    if dtype == torch.float32:
        return torch.autocast(device.type, enabled=False)
    return torch.autocast(device.type, dtype)


@contextmanager
def repeatable(device: torch.device, precision: str = "float32") -> Iterator[None]:
    """On CUDA, the same convolutions every time, and no TF32 where float32 is asked for.

    The flags belong to the whole process, so they are put back.
    """
    flags: Any = torch.backends
    wanted: list[Any] = [(flags.cudnn, "benchmark", False), (flags.cudnn, "deterministic", True)]
    if precision == "float32":
        # From the general to the particular: one that inherits is left alone, and so still does.
        owners = flags, flags.cudnn, flags.cudnn.conv, flags.cuda.matmul
        wanted += [(owner, "fp32_precision", "ieee") for owner in owners]
    with ExitStack() as undo:
        for owner, name, value in wanted if device.type == "cuda" else ():
            if (before := getattr(owner, name)) != value:
                undo.callback(setattr, owner, name, before)
                setattr(owner, name, value)
        yield


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed initial weights and dropout, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng([] if device.type == "cpu" else [device], device_type=device.type):
        # torch.manual_seed also seeds every GPU, and takes a millisecond even if there is none.
        (torch.default_generator if device.type == "cpu" else torch).manual_seed(seed)
        yield
