"""Choosing a device, and what a process reports about itself."""

import subprocess
import sys

import pytest
import torch
from pretend_gpu import pretending
from samples import small

from dgutils import UserError
from dgutils.network.runtime import choose_device, seeded


@pytest.fixture(params=["cuda", "mps"])
def broken(request, monkeypatch):
    """A GPU that is listed, and on which a convolution fails. It counts the tries."""
    with pretending(request.param) as gpu:
        gpu.tries = 0

        def refuse(name, *_):
            if name == "conv2d":
                gpu.tries += 1
                raise RuntimeError("no kernel image is available\nA page of advice.")

        monkeypatch.setattr(gpu, "check_operation", refuse)
        yield gpu


def test_auto_falls_back_to_the_cpu_and_says_so_once(pictures, new_home, broken):
    new_home()
    with pytest.warns(UserWarning, match="no kernel image is available. Using cpu") as heard:
        run = small(pictures, device="auto", steps=2, optimizer="lars").run("erm", "c")
    assert run.record["device"].startswith("cpu") and len(heard) == broken.tries == 1


def test_a_named_gpu_that_cannot_be_used_is_refused_with_the_cause(broken):
    assert choose_device("cpu") == torch.device("cpu") and broken.tries == 0
    with pytest.raises(UserError, match="no kernel image is available. Set device=cpu"):
        choose_device(broken.device.type)


def test_seeding_a_run_on_the_cpu_leaves_the_gpus_alone(monkeypatch):
    monkeypatch.setattr(torch.cuda, "manual_seed_all", lambda _: pytest.fail("A GPU was seeded."))
    with seeded(5, torch.device("cpu")):
        assert torch.rand(3).equal(torch.rand(3, generator=torch.Generator().manual_seed(5)))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands a peak down")
@pytest.mark.slow
def test_peak_memory_is_not_the_parent_s():
    child = "from dgutils.network.runtime import peak_memory_gb; print(peak_memory_gb())"
    parent = "import subprocess, sys; held = b'x' * 1_500_000_000; subprocess.run(sys.argv[1:])"
    command = [sys.executable, "-c", parent, sys.executable, "-c", child]
    assert 0 < float(subprocess.check_output(command)) < 1.4
