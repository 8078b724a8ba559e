import os
import re
import shutil
import subprocess
import sys
import sysconfig
import tomllib
import venv
from pathlib import Path

import pytest
import yaml

import dgutils

ROOT = Path(__file__).parents[1]
PROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]
CONDA_NAMES = {"pytorch": "torch", "matplotlib-base": "matplotlib"}


def run(*command, **options):
    process = subprocess.run(command, capture_output=True, text=True, **options)
    assert process.returncode == 0, process.stdout + process.stderr
    return process.stdout


def test_the_conda_environment_agrees_with_pyproject():
    environment = yaml.safe_load((ROOT / "environment.yml").read_text())
    *conda, pip = environment["dependencies"]
    listed = {re.sub(r"^[\w-]+", lambda m: CONDA_NAMES.get(m[0], m[0]), item) for item in conda}
    wanted = {*PROJECT["dependencies"], *PROJECT["optional-dependencies"]["lab"]}
    tools = {f"python{PROJECT['requires-python']}", "pip", "--editable ."}
    assert listed | set(pip["pip"]) == wanted | tools
    assert environment["channels"] == ["conda-forge", "nodefaults"]
    assert PROJECT["version"] == dgutils.__version__


@pytest.mark.skipif(sys.platform == "win32", reason="assumes the POSIX layout of a venv")
@pytest.mark.slow
def test_a_wheel_built_from_the_sdist_works_outside_the_checkout(tmp_path):
    run(sys.executable, "-m", "build", "--no-isolation", "--outdir", tmp_path, ROOT)
    venv.create(tmp_path / "venv", symlinks=True)
    python, command = (tmp_path / "venv" / "bin" / name for name in ("python", "dgutils"))
    wheel = next(tmp_path.glob("*.whl"))
    run(sys.executable, "-m", "pip", "--python", python, "install", "--no-deps", wheel)
    # Borrow the dependencies. The .pth files in their folder, which lead here, are not read.
    packages = next(tmp_path.glob("venv/lib/*/site-packages"))
    (packages / "borrowed.pth").write_text(sysconfig.get_path("purelib"))

    run(command, "init", "mine", cwd=tmp_path)
    for pattern in ("*.py", "*.ipynb", "batches/*.yaml"):
        copied = {path.name for path in (tmp_path / "mine").glob(pattern)}
        assert copied == {path.name for path in (ROOT / "notebooks").glob(pattern)}

    # The shipped batch runs the installed notebook, and the copied batch the copied one.
    batches = {
        "compare": packages / "dgutils/notebooks",
        "mine/batches/compare.yaml": tmp_path / "mine",
    }
    for batch, folder in batches.items():
        (folder / "one_run.ipynb").unlink(missing_ok=True)
        (folder / "one_run.py").write_text(
            '# %% tags=["parameters"]\nmethods = "erm"\ntargets = "all"\nseeds = 0\n'
            "import dgutils, os\nprint(os.getcwd(), dgutils.__file__)"
        )
        run(command, "run", batch, "--set", "methods=erm", "--set", "targets=mnist", cwd=tmp_path)
        page = (tmp_path / "out/compare/one_run-erm-mnist-seed-0.html").read_text(encoding="utf-8")
        assert f"{folder} {packages / 'dgutils/__init__.py'}" in page


@pytest.mark.skipif(not shutil.which("make"), reason="needs make")
def test_make_installs_once_and_again_only_when_it_must(tmp_path):
    shutil.copy(ROOT / "Makefile", tmp_path)
    (tmp_path / "pyproject.toml").write_text("one")
    # A stand-in for Python, which fails at the step that FAIL names.
    (tmp_path / "python").write_text(
        '#!/bin/sh\ncase "$*" in *"$FAIL"*) exit 1;; *pip*) echo "pip ran";;\n'
        '*venv*) mkdir -p .venv/bin; cp "$0" .venv/bin/python;; esac\n'
    )
    (tmp_path / "python").chmod(0o755)

    def make(fail="nothing"):
        environment = {"PATH": os.environ["PATH"], "FAIL": fail, "PYTHON": "./python"}
        options = {"cwd": tmp_path, "env": environment, "capture_output": True, "text": True}
        process = subprocess.run(["make", "test"], **options)
        return process.returncode == 0, "pip ran" in process.stdout, process.stderr

    assert "needs Python 3.11" in make(fail="version_info")[2]
    assert make(fail="pip")[:2] == (False, False)
    assert make()[:2] == (True, True)
    assert make()[:2] == (True, False)
    (tmp_path / "pyproject.toml").write_text("two")
    assert make()[:2] == (True, True)
