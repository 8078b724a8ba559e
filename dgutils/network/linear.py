"""Float32 inference through oneDNN on x86. PyTorch's default, MKL, is slow on AMD processors."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

__all__: list[str] = []

_X86 = torch.backends.cpu.get_cpu_capability().startswith("AVX")


def linear(inputs: Tensor, weight: Tensor, bias: Tensor | None = None) -> Tensor:
    """`F.linear`, to rounding."""
    plain = inputs.is_cpu and inputs.dtype == torch.float32 and not torch.is_autocast_enabled("cpu")
    if plain and not torch.is_grad_enabled() and _X86 and torch.backends.mkldnn.is_available():
        # The operator that torch.compile emits. It has no backward pass.
        return torch.ops.mkldnn._linear_pointwise(inputs, weight, bias, "none", [], "")
    return F.linear(inputs, weight, bias)


class Linear(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return linear(inputs, self.weight, self.bias)


def accelerate(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Linear:
            layer.__class__ = Linear
