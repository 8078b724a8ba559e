"""The timings behind 10_speed. Rivals take turns, so that a busy moment slows them all."""

import json
import os
import platform
import subprocess
import sys
import time
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from statistics import median
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from PIL import Image

from dgutils import augment
from dgutils.batch.forecast import matmul_rate
from dgutils.data import Domains, results
from dgutils.errors import UserError
from dgutils.experiment import Study
from dgutils.methods.method import cross_entropy
from dgutils.network.runtime import device_name, mixed_precision
from dgutils.training import fit
from dgutils.training.optimizers import make_optimizer

__all__: list[str] = []

FORMAT = 1
Timings = dict[str, list[float]]


def interleaved(rivals: Mapping[str, Callable[[], float]], rounds: int) -> Timings:
    """What each rival returns in each round, after one round to warm up."""
    measured = [{name: rival() for name, rival in rivals.items()} for _ in range(rounds + 1)]
    return {name: [each[name] for each in measured[1:]] for name in rivals}


def machine(study: Study) -> dict[str, Any]:
    return {
        "device": device_name(study.device, study.settings.precision),
        "processor": f"{platform.machine()}, {torch.backends.cpu.get_cpu_capability()}",
        "torch": torch.__version__,
        "matmul_gflops": round(matmul_rate(study.device) / 1e9),
    }


def training_rates(study: Study, steps: int) -> dict[str, Callable[[], float]]:
    """Two rivals in images a second: the whole of `fit`, and the bare step on a ready batch."""
    sources, network = study.sources(None), study.untrained("erm")
    sources = replace(sources, validation=sources.validation.sample(2))
    short = {"steps": steps, "evaluations": 1, "start_size": None, "metric": "accuracy"}
    settings = sources.resolve(study.settings.model_copy(update=short))
    policy = augment.FIXED_POLICIES["conservative"]
    ready = sources.train.sample(settings.batch_size)
    images = ready.batch(device=study.device)
    labels = torch.as_tensor(ready.labels, device=study.device)
    optimizer = make_optimizer(network, settings, steps)[0]

    def bare() -> float:
        network.train()
        started = time.perf_counter()
        for _ in range(steps):
            with mixed_precision(study.device, settings.precision):
                loss = F.cross_entropy(network(images), labels)
            optimizer.zero_grad()
            loss.backward()
            optimizer.step()
        loss.item()  # waits for a GPU
        return steps * len(images) / (time.perf_counter() - started)

    def ours() -> float:
        return fit(network, sources, cross_entropy, policy, settings).images_per_second

    return {"ours": ours, "bare_step": bare}


def search_rates(study: Study, rounds: int, looped: int = 8) -> tuple[Timings, float]:
    """Images a second for GNNDM's search, batched and one by one; and their largest difference."""
    run = study.run("gnndm", study.targets[0])
    network: Any = run.network()
    features, ends = torch.as_tensor(run.arrays["target_features"]), {}
    some = slice(None, None, max(1, len(features) // looped))

    def rate(name: str, parts: tuple[torch.Tensor, ...]) -> float:
        started = time.perf_counter()
        ends[name] = torch.cat([network.search(part).neighbours for part in parts]).cpu()
        return len(ends[name]) / (time.perf_counter() - started)

    rivals = {
        "batched": lambda: rate("batched", (features,)),
        "loop": lambda: rate("loop", features[some].split(1)),
    }
    timings = interleaved(rivals, rounds)
    return timings, float((1 - F.cosine_similarity(ends["batched"][some], ends["loop"])).max())


def full_size(study: Study, scratch: Path, rounds: int = 5) -> dict[str, Any]:
    """Everything in speed.json, on JPEG copies of the study's images. It needs an idle machine."""
    on_cpu, smoke = study.device.type == "cpu", study.profile == "smoke"
    size, batch_size, steps = (32, 8, 1) if smoke else (224, 64, 2) if on_cpu else (224, 128, 40)
    folder = _jpegs(study.data, scratch / "images", 2 * batch_size * steps, size)
    values = {"size": size, "batch_size": batch_size, "weights": "random"}
    shared = {key: getattr(study.settings, key) for key in ("device", "precision")}
    resnet = Study(folder, "resnet18", "paper", "erm", settings=values | shared)
    script = Path(__file__).with_name("stock_pipeline.py")
    command = [sys.executable, "-P", script, folder / "a", size, batch_size, study.device]
    pipes: Any = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with subprocess.Popen(list(map(str, command)), **pipes) as process:

        def stock(workers: int) -> float:
            assert process.stdin and process.stdout
            print(workers, file=process.stdin, flush=True)
            if not (line := process.stdout.readline()):
                raise UserError("The stock pipeline stopped. The usual cause is too little memory.")
            return float(line)

        stock(0)
        cores = os.cpu_count() or 1
        by_workers = {n: stock(n) for n in (0, 1, 2, 4, 8, 16, 32) if n <= cores}
        workers = max(by_workers, key=by_workers.__getitem__)
        rivals = {"stock": lambda: stock(workers), **training_rates(resnet, steps)}
        training = interleaved(rivals, rounds)
    searching, difference = search_rates(Study(profile=study.profile, settings=shared), rounds, 20)

    def ratio(timings: Timings, first: str, second: str) -> float:
        return round(median(np.divide(timings[first], timings[second]).tolist()), 3)

    return {
        "format": FORMAT,
        "train_speedup": ratio(training, "ours", "stock"),
        "share_of_limit": ratio(training, "ours", "bare_step"),
        "nns_speedup": ratio(searching, "batched", "loop"),
        "machine": machine(resnet),
        "profile": study.profile,
        "data": study.data.name,
        "size": size,
        "batch_size": batch_size,
        "training_images_per_second": training,
        "stock_by_workers": by_workers,
        "search_images_per_second": searching,
        "search_difference": difference,
        "rerun_seconds": _rerun(scratch, study.profile),
        "scale": _at_scale(folder, scratch, 200 if smoke else 100_000, min(size, 128)),
    }


def published() -> dict[str, Any]:
    """The stored full-size measurements."""
    return json.loads((results.PUBLISHED / "speed.json").read_bytes())


def _jpegs(data: Domains, folder: Path, count: int, size: int) -> Path:
    """Two domains of two classes each. A step takes as long whatever the labels mean."""
    for index, row in enumerate(np.linspace(0, len(data.labels) - 1, count).astype(int)):
        file = folder / "ab"[index % 2] / "xy"[index // 2 % 2] / f"{index}.jpg"
        file.parent.mkdir(parents=True, exist_ok=True)
        Image.fromarray(np.asarray(data.images[row])).resize((size, size)).save(file, quality=90)
    return folder


def _python(*arguments: object, home: Path | None = None) -> str:
    own = (results.LOG_VARIABLE, results.OUT_VARIABLE)
    environment = {key: value for key, value in os.environ.items() if key not in own}
    environment |= {"DGUTILS_HOME": str(home)} if home else {}
    command = [sys.executable, *map(str, arguments)]
    process = subprocess.run(command, env=environment, capture_output=True, text=True)
    if process.returncode:
        raise UserError(f"A benchmark failed: {process.stderr[-500:]}")
    return process.stdout


def _rerun(scratch: Path, profile: str) -> float:
    """The whole command, start-up included, for a notebook whose sixteen runs are stored."""
    (batch := scratch / "rerun.yaml").write_text("notebooks: [03_dascl]")
    for _ in range(2):
        started = time.perf_counter()
        _python("-m", "dgutils", "run", batch, f"--set=profile={profile}", "--out", scratch / "out")
    return round(time.perf_counter() - started, 1)


_AT_SCALE = """
import json, sys, time
from dgutils import Study, load_domains
from dgutils.network.runtime import peak_memory_gb
folder, size, found = sys.argv[1], int(sys.argv[2]), {}
def run():
    Study(folder, "small-cnn", settings={"size": size, "steps": 50}).run("erm", "0")
def load():
    load_domains(folder, size)
for name, work in {"cold_load": load, "warm_load": load, "run": run}.items():
    started = time.perf_counter()
    work()
    found[f"{name}_seconds"] = round(time.perf_counter() - started, 1)
print(json.dumps(found | {"peak_memory_gb": peak_memory_gb()}))
"""


def _at_scale(images: Path, scratch: Path, count: int, size: int) -> dict[str, Any]:
    """Loading and one short run, in a new process, on many links to the same few files."""
    files = sorted(images.glob("*/*/*.jpg"))
    for index in range(count):
        link = scratch / "many" / str(index % 4) / str(index // 4 % 7) / f"{index}.jpg"
        link.parent.mkdir(parents=True, exist_ok=True)
        link.hardlink_to(files[index % len(files)])
    found = json.loads(_python("-c", _AT_SCALE, scratch / "many", size, home=scratch / "home"))
    return {"images": count, "size": size, "cache_gb": round(3e-9 * count * size**2, 1), **found}
