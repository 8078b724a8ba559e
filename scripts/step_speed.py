"""Time ResNet-18's passes on a CPU, with and without Winograd's convolution and torch.compile."""

import json
import time
from collections.abc import Callable

import torch
import torch.nn.functional as F

from dgutils.benchmarks import interleaved
from dgutils.network import Network, winograd
from dgutils.network.runtime import keep_freed_memory, mixed_precision, training_dtype
from dgutils.settings import Settings

CPU, BATCH, ROUNDS = torch.device("cpu"), 32, 5
SHAPES = {"laptop": {"size": 144, "frozen_stages": 2, "frozen_statistics": True}, "paper": {}}


def rival(shape: str, way: str) -> Callable[[], float]:
    settings = Settings(weights="random", **SHAPES[shape])
    network = Network(settings, 7).place(CPU).train()
    for layer in network.modules():
        if type(layer) is winograd.Convolution and "Winograd" not in way:
            layer.__class__ = torch.nn.Conv2d
    if "compiled" in way:
        network.backbone.body.compile(dynamic=False)
    images, labels = torch.rand(BATCH, 3, settings.size, settings.size), torch.arange(BATCH) % 7

    def images_per_second() -> float:
        started = time.perf_counter()
        with mixed_precision(CPU, "float32" if "float32" in way else "auto"):
            loss = F.cross_entropy(network(images), labels)
        network.zero_grad()
        loss.backward()
        return round(BATCH / (time.perf_counter() - started), 2)

    return images_per_second


if __name__ == "__main__":
    keep_freed_memory()
    ways = ["float32", "float32, Winograd", "float32, compiled"]
    ways += ["bfloat16", "bfloat16, compiled"] * (training_dtype(CPU) == torch.bfloat16)
    rates = {s: interleaved({way: rival(s, way) for way in ways}, ROUNDS) for s in SHAPES}
    about = {"torch": torch.__version__, "threads": torch.get_num_threads()}
    print(json.dumps(about | {"images_per_second": rates}))
