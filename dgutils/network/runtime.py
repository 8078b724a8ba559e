"""The device, its precision and the memory allocator."""

import ctypes
import platform
import re
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from pathlib import Path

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
    name = {"auto": present[0], "cuda": "cuda:0"}.get(name, name)
    if name not in present:
        raise UserError(f"This machine has no device {name}. It has: {', '.join(present)}.")
    if name.startswith("cuda"):
        torch.backends.cudnn.benchmark = True  # every batch has one of a few shapes
    return torch.device(name)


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
        return torch.autocast("cpu", enabled=False)
    return torch.autocast(device.type, dtype)


@contextmanager
def seeded(seed: int, device: torch.device) -> Iterator[None]:
    """Seed initial weights and dropout, and leave the caller's random numbers as they were."""
    with torch.random.fork_rng(devices=[device] if device.type == "cuda" else []):
        torch.manual_seed(seed)
        yield
