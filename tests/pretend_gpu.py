"""A GPU for machines that have none: the CPU's arithmetic, under CUDA's or MPS's rules.

A tensor is on it if its storage is marked, so that views and parameters follow by themselves.
It then reports that device, and the library takes the branches that it would take there.
No backend is registered, and nothing outlasts the `with` block.
"""

import traceback
from contextlib import ExitStack, contextmanager
from unittest.mock import patch

import torch
import torch._dynamo  # optimisers import it late, and it must not find the stand-ins
from torch import Tensor
from torch.optim.optimizer import register_optimizer_step_post_hook
from torch.overrides import TorchFunctionMode

from dgutils.network import runtime

CPU = torch.device("cpu")
# These need a value, or the size of their result, from the device.
READS = {"item", "tolist", "__bool__", "__float__", "__int__", "__index__", "__format__", "equal"}
READS |= {"nonzero", "unique", "bincount", "masked_select", "allclose"}
# These touch no values.
UNCHECKED = {"__set__", "_has_compatible_shallow_copy_type", "_parse_to", "dim", "size", "__len__"}


def tensors_in(*values):
    for value in values:
        if isinstance(value, Tensor):
            yield value
        elif isinstance(value, list | tuple):
            yield from tensors_in(*value)


def is_marked(tensor):
    return hasattr(tensor.untyped_storage(), "on_gpu")


def marked(result):
    for tensor in tensors_in(result):
        tensor.untyped_storage().on_gpu = True
    return result


def is_channels_last(tensor):
    return not tensor.is_contiguous() and tensor.is_contiguous(memory_format=torch.channels_last)


class Generator(torch.Generator):
    def __new__(cls, device=CPU):
        generator = super().__new__(cls)
        generator.on_gpu = torch.device(device) != CPU
        return generator


class PretendGPU(TorchFunctionMode):
    def __init__(self, kind):
        super().__init__()
        self.device, self.is_mps = torch.device(kind, 0), kind == "mps"
        self.waits = []  # where the host would have stopped for the device
        self.steps = {}  # for each optimiser, how many waits there had been at each of its steps
        self.uploads = []  # in bytes
        self.convolutions = set()  # the arithmetic that each would have had

    def waits_between_steps(self):
        return {place for at in self.steps.values() for place in self.waits[at[0] : at[-1]]}

    def __torch_function__(self, function, types, args=(), kwargs=None):
        name, kwargs = function.__name__, dict(kwargs or {})
        if name == "__get__":
            return self.attribute(args[0], function.__self__.__name__, function(*args))
        if name in UNCHECKED:
            return function(*args, **kwargs)
        if name in ("to", "cpu"):
            return self.moved(args[0], *(args[1:] if name == "to" else [CPU]), **kwargs)
        if name in ("tensor", "as_tensor") and (device := kwargs.pop("device", None)):
            return self.moved(function(*args, **kwargs), device)
        if name == "copy_":
            self.transfer(args[1], is_marked(args[0]), kwargs.get("non_blocking"))
            return function(*args, **kwargs)
        tensors = list(tensors_in(args, list(kwargs.values())))
        on_gpu = any(map(is_marked, tensors))
        if on_gpu:
            self.check_places(name, args, tensors)
            self.check_operation(name, args, tensors)
        if kwargs.get("device") is not None:
            on_gpu = torch.device(kwargs["device"]).type == self.device.type
            kwargs["device"] = CPU if on_gpu else kwargs["device"]
        if kwargs.get("generator") and getattr(kwargs["generator"], "on_gpu", False) != on_gpu:
            raise RuntimeError(f"{name}: the generator is on another device")
        result = function(*args, **kwargs)
        return self.holding(result) if on_gpu else result

    def attribute(self, tensor, name, value):
        if not is_marked(tensor):
            return value
        own = {"device": self.device, "is_cpu": False, f"is_{self.device.type}": True}
        return own.get(name, marked(value))

    def holding(self, result):
        if self.is_mps and any(each.dtype == torch.float64 for each in tensors_in(result)):
            raise TypeError("MPS has no float64")
        return marked(result)

    def moved(self, tensor, *args, copy=False, **kwargs):
        device, dtype, non_blocking, layout = torch._C._nn._parse_to(*args, **kwargs)
        like = next(tensors_in(args), tensor if device is None else None)
        to_gpu = device.type == self.device.type if like is None else is_marked(like)
        crosses = self.transfer(tensor, to_gpu, non_blocking)
        layout = layout or torch.preserve_format
        result = tensor.to(dtype or tensor.dtype, copy=copy or crosses, memory_format=layout)
        if to_gpu and self.is_mps and crosses and result.is_floating_point():
            self.check_layout("to", [result])
        return self.holding(result) if to_gpu else result

    def transfer(self, source, to_gpu, non_blocking):
        if is_marked(source) == to_gpu:
            return False
        if non_blocking and self.is_mps:
            raise RuntimeError("MPS may garble a non-blocking copy")
        if not non_blocking:
            self.wait()
        if to_gpu:
            self.uploads.append(source.nbytes)
        return True

    def check_places(self, name, args, tensors):
        """A number may stay on the CPU. So may an index, at the price of a wait."""
        if name in ("__getitem__", "__setitem__") and is_marked(args[0]):
            indices = list(tensors_in(args[1]))
            if any(not is_marked(each) or each.dtype == torch.bool for each in indices):
                self.wait()
            tensors = list(tensors_in(args[2:]))
        if any(each.ndim and not is_marked(each) for each in tensors):
            raise RuntimeError(f"{name}: expected all tensors to be on the same device")

    def check_operation(self, name, args, tensors):
        if name in ("numpy", "__array__"):
            raise TypeError("NumPy cannot read a tensor on a GPU")
        if name in READS:
            self.wait()
        if name.startswith("_fused_"):
            lists = [each for each in args if isinstance(each, list) and each]
            for parts in zip(*lists, strict=True):
                if len({is_channels_last(each) for each in parts if each.ndim}) > 1:
                    raise RuntimeError(f"{name}: expected the same layout throughout")
        if name == "conv2d":
            cudnn = torch.backends.cudnn
            full = "tf32" if cudnn.conv.fp32_precision == "tf32" else "float32"
            kind = "half" if torch.is_autocast_enabled("cuda") else full
            self.convolutions.add((kind, cudnn.deterministic and not cudnn.benchmark))
        if self.is_mps and name != "contiguous":
            self.check_layout(name, tensors)
        if self.is_mps and name == "adaptive_avg_pool2d":
            sides = torch.tensor(args[0].shape[2:]), torch.tensor(args[1])
            if (sides[0] % sides[1]).any() and (sides[1] % sides[0]).any():
                raise RuntimeError("MPS pools only between sizes that divide")

    def check_layout(self, name, tensors):
        if any(map(is_channels_last, tensors)):
            raise RuntimeError(f"{name}: MPS may garble channels last")

    def wait(self):
        callers = traceback.walk_stack(None)
        ours = (
            f"{module}:{line}"
            for frame, line in callers
            if not (module := frame.f_globals["__name__"]).startswith(("torch", __name__))
        )
        self.waits.append(next(ours))


@contextmanager
def pretending(kind, bfloat16=True, free_bytes=2**32):
    """A machine with one GPU, "cuda" or "mps". Without bfloat16, it is an old card."""
    gpu, grouped = PretendGPU(kind), torch._C._group_tensors_by_device_and_dtype

    def grouped_on_gpu(*args):
        return {(gpu.device, dtype): group for (_, dtype), group in grouped(*args).items()}

    def stepped(optimizer, *_):
        gpu.steps.setdefault(optimizer, []).append(len(gpu.waits))

    stand_ins = {
        "torch.Generator": Generator,
        "torch._C._group_tensors_by_device_and_dtype": grouped_on_gpu,
        "torch.backends.mps.is_available": lambda: kind == "mps",
        "torch.cuda.device_count": lambda: int(kind == "cuda"),
        "torch.cuda.amp.common.amp_definitely_not_available": lambda: False,
        "torch.cuda.get_device_name": lambda _: "pretend",
        "torch.cuda.is_bf16_supported": lambda **_: bfloat16,
        "torch.cuda.mem_get_info": lambda _: (free_bytes, free_bytes),
        f"torch.{kind}.get_rng_state": lambda _: None,
        f"torch.{kind}.set_rng_state": lambda *_: None,
    }
    with ExitStack() as stack:
        for name, stand_in in stand_ins.items():
            stack.enter_context(patch(name, stand_in))
        stack.enter_context(register_optimizer_step_post_hook(stepped))
        stack.callback(forget_devices)
        forget_devices()
        yield stack.enter_context(gpu)


def forget_devices():
    """The library tries each device once in a process."""
    runtime._fault.cache_clear()
    runtime._first_usable.cache_clear()
