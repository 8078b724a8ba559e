"""ResNet's layers in C, for the `paper` rows on a CPU.

They need Linux and gcc. Results differ from PyTorch's only in rounding.
Prediction takes PyTorch's way.
"""

from torch import nn
from torchvision.models.resnet import BasicBlock, ResNet

from c_layers.convolutions import Convolution, suits
from c_layers.normalisation import Block, Residual


def accelerate(network: nn.Module) -> None:
    for layer in network.modules():
        if type(layer) is nn.Conv2d and suits(layer):
            layer.__class__ = Convolution
        elif type(layer) in (BasicBlock, ResNet):
            layer.__class__ = Block if type(layer) is BasicBlock else Residual
