"""Small inputs that several test files share."""

import os
import shutil
import subprocess
import zipfile
from pathlib import Path

import numpy as np
import pytest
import torch
from PIL import Image

from dgutils import Study

SHARED = Path(__file__).parents[2] / "shared" / "data"
BASELINES = ("coral", "dann", "groupdro", "irm", "vrex", "mixup", "mixstyle", "swad", "mmld")


def unzip(name, folder):
    if not (SHARED / name).exists():
        pytest.skip(f"{name} is not here")
    zipfile.ZipFile(SHARED / name).extractall(folder)


def draw(root, domains="abc", classes=("across", "down", "dots"), each=20, seed=0):
    """Learnable images: a class is a pattern, and a domain is a tint."""
    random = np.random.default_rng(seed)
    stripes = np.tile(np.arange(32) // 4 % 2, (32, 1))
    for domain in domains:
        tint = random.uniform(0.6, 1, 3)
        for name, pattern in zip(classes, (stripes.T, stripes, stripes * stripes.T), strict=False):
            (root / domain / name).mkdir(parents=True, exist_ok=True)
            for index in range(each):
                pixels = 180 * pattern[..., None] * tint + random.uniform(0, 70, (32, 32, 3))
                Image.fromarray(pixels.astype(np.uint8)).save(root / domain / name / f"{index}.png")
    return root


def scene(random):
    """Smooth blotches, unlike any others."""
    coarse = random.integers(0, 256, (6, 6, 3), np.uint8)
    return Image.fromarray(coarse).resize((48, 48), Image.Resampling.BICUBIC)


def small(data, **settings):
    """A study that trains in a fraction of a second, over several epochs."""
    quick = {"steps": 14, "vae_steps": 60, "val_fraction": 0.25, "precision": "float32"}
    quick |= {"optimizer": "adamw", "lr": 3e-3, "device": "cpu"}
    return Study(data, "small-cnn", "smoke", "erm", settings=quick | settings)


def compiled(table):
    """The words that pdfLaTeX prints for a table's file."""
    if not shutil.which("pdflatex") and not os.environ.get("CI"):
        pytest.skip("needs pdflatex and pdftotext")
    start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
    table.with_name("paper.tex").write_text(rf"{start}\input{{{table.name}}}\end{{document}}")
    options = {"cwd": table.parent, "check": True, "stdin": subprocess.DEVNULL}
    subprocess.run(["pdflatex", "-halt-on-error", "paper.tex"], **options)
    subprocess.run(["pdftotext", "-layout", "paper.pdf"], **options)
    return " ".join(table.with_name("paper.txt").read_text("utf-8").split())


def same_weights(first, second):
    first, second = first.state_dict(), second.state_dict()
    return first.keys() == second.keys() and all(torch.equal(first[k], second[k]) for k in first)


def assert_goes_beyond(policy, baseline):
    """Each of the baseline's operations at least as strong and as often, and something more."""
    for name, (magnitude, probability) in baseline.items():
        assert policy[name][0] >= magnitude and policy[name][1] >= probability
    assert policy.keys() > baseline.keys()
