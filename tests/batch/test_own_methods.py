"""Batches over a loss that the notebook registers."""

import re

import pytest

from dgutils.batch.files import read_batch
from dgutils.cli import main
from dgutils.data.home import home
from dgutils.data.results import read_results
from dgutils.methods import BUILT_IN
from dgutils.methods.method import Method

NOTEBOOK = """# %% tags=["parameters"]
data = "digits"
backbone = "small-cnn"
profile = "smoke"
methods = ["erm"]
targets = "c"
settings = {}
scale = 1.0

# %%
import torch.nn.functional as F
from dgutils import Study
from dgutils.methods import register

def loss(network, batch, settings):
    logits = scale * network(batch.images)
    return F.cross_entropy(logits, batch.labels, label_smoothing=settings.share)

register("mine", loss, options={"share": 0.1})
Study(data, backbone, profile, methods, targets, settings=settings).compare()
"""


@pytest.fixture
def run(tmp_path, pictures, new_home, capsys):
    new_home()
    (tmp_path / "train.py").write_text(NOTEBOOK)

    def run(entries, *arguments, status=0):
        (batch := tmp_path / "batch.yaml").write_text(f"notebooks: [{entries}]")
        command = ["run", str(batch), f"--data={pictures}", f"--out={tmp_path / 'out'}"]
        assert main([*command, "--set=methods=mine", *arguments]) == status
        return "".join(capsys.readouterr())

    return run


@pytest.mark.slow
def test_a_grid_over_an_option_or_a_parameter_trains_a_run_for_each_value(run, tmp_path):
    grids = (
        "{notebook: train, grid: {share: [0.1, 0.3]}}, {notebook: train, grid: {scale: [1.0, 2]}}"
    )
    assert "3 trained, 0 from the store" in run(grids)
    variants = read_results(tmp_path / "out" / "results.csv")["variant"]
    assert list(variants) == ["scale=1.0", "share=0.3; scale=1.0", "scale=2"]
    assert len({file.read_bytes() for file in home().glob("runs/*/weights.safetensors")}) == 3


def test_a_dry_run_lists_the_runs_of_a_users_method(run):
    output = run("{notebook: train, grid: {share: [0.1, 0.3]}}", "--dry-run")
    assert all(f"mine → c, seed 0 (share={share})" in output for share in (0.1, 0.3))
    assert "Left to compute: 2," in output and "whether a run of mine is stored" in output


def test_an_option_goes_only_to_the_notebook_that_owns_it(tmp_path):
    (tmp_path / "train.py").write_text(NOTEBOOK)
    (tmp_path / "other.py").write_text(NOTEBOOK.replace("share", "alpha"))
    (tmp_path / "batch.yaml").write_text("notebooks: [train, other, one_run]")
    batch = read_batch(str(tmp_path / "batch.yaml"), {"share": 0.3, "targets": "mnist"})
    assert [job.plan.settings for job in batch.jobs] == [{"share": 0.3}, {}, {}]
    assert not batch.unused


@pytest.mark.parametrize(("typed", "meant"), [("shaer", "share"), ("stpes", "steps")])
def test_a_mistyped_key_is_refused_before_any_work(run, typed, meant):
    assert f"Did you mean '{meant}'" in run("train", f"--set={typed}=3", status=2)
    assert f"Did you mean '{meant}'" in run(
        f"{{notebook: train, grid: {{{typed}: [3]}}}}", status=2
    )


@pytest.mark.parametrize("call", ['register("mine", loss, options=OPTIONS)', "import my_methods"])
def test_options_that_are_not_spelt_out_are_left_to_the_kernel(tmp_path, call):
    (tmp_path / "train.py").write_text(re.sub("(?m)^register.*", call, NOTEBOOK))
    (tmp_path / "batch.yaml").write_text("own_methods: [mine]\nnotebooks: [train]")
    values = {"share": 0.3, "targets": "mnist", "methods": "mine"}
    [job] = read_batch(str(tmp_path / "batch.yaml"), values).jobs
    assert job.parameters["settings"] == {"share": 0.3}


def test_a_notebooks_parameter_outlives_a_later_setting_of_that_name(tmp_path):
    (tmp_path / "train.py").write_text(NOTEBOOK.replace("scale", "sampler"))
    (tmp_path / "batch.yaml").write_text("notebooks: [train, one_run]")
    jobs = read_batch(str(tmp_path / "batch.yaml"), {"sampler": "mine", "targets": "mnist"}).jobs
    assert jobs[0].parameters["sampler"] == "mine" and not any(job.plan.settings for job in jobs)


def test_a_notebooks_method_is_not_held_to_a_later_one_of_that_name(run, monkeypatch):
    monkeypatch.setitem(BUILT_IN, "mine", Method(name="mine", needs=["early layers"]))
    assert "Left to compute" in run(
        "train", "--dry-run", "--set=frozen=true", "--set=backbone=resnet18"
    )
