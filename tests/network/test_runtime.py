"""What a process reports about itself."""

import subprocess
import sys

import pytest


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux hands a peak down")
@pytest.mark.slow
def test_peak_memory_is_not_the_parent_s():
    child = "from dgutils.network.runtime import peak_memory_gb; print(peak_memory_gb())"
    parent = "import subprocess, sys; held = b'x' * 1_500_000_000; subprocess.run(sys.argv[1:])"
    command = [sys.executable, "-c", parent, sys.executable, "-c", child]
    assert 0 < float(subprocess.check_output(command)) < 1.4
