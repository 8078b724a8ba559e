"""Backbones, their pretrained weights, the layers on top, and fast kernels for the CPU."""

from dgutils.network.network import Network

__all__ = ["Network"]
