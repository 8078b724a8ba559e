"""Each baseline meets an ERM that differs from it in nothing but the baseline's own idea."""

from itertools import product

import pytest
import torch.nn.functional as F
from samples import BASELINES, small

from dgutils import methods, notebook
from dgutils.batch.files import read_batch
from dgutils.data.results import OUT_VARIABLE
from dgutils.methods import BUILT_IN
from dgutils.settings import Settings
from dgutils.settings.profile_values import PROFILES
from dgutils.settings.run_plan import read_plan
from dgutils.settings.schema import METHOD_SPECIFIC
from dgutils.training.loop import planned_steps


def shared_settings(plan, method):
    own = {"sampler": method.sampler, "policy": method.policy}
    return plan.settings_for(method).model_dump(include=set(Settings.model_fields)) | own


@pytest.mark.parametrize("name", BASELINES)
def test_a_baseline_and_its_erm_share_every_setting(name):
    method = BUILT_IN[name]
    control = BUILT_IN[method.control]
    assert (control.loss, control.network) == (BUILT_IN["erm"].loss, BUILT_IN["erm"].network)
    for backbone, profile in product(("small-cnn", "resnet18", "dinov2-small"), PROFILES):
        plan = read_plan("pacs", backbone, profile, known_methods=BUILT_IN)
        assert shared_settings(plan, method) == shared_settings(plan, control)


def test_a_control_shares_the_runs_of_erm_with_those_settings(pictures):
    study = small(pictures)
    assert study.run("erm+balanced", "c").id == study.run("erm", "c", sampler="balanced").id


@pytest.fixture
def leads(tmp_path, monkeypatch):
    monkeypatch.setenv(OUT_VARIABLE, str(tmp_path))
    return lambda results: notebook.save_comparison(results).set_index("Method")


def test_a_comparison_with_erm_trains_and_uses_the_matching_ones(pictures, leads):
    def mine(network, batch, settings):
        return F.cross_entropy(network(batch.images), batch.labels, label_smoothing=0.1)

    methods.register("mine", mine, sampler="balanced")
    results = small(pictures, steps=2).compare(["erm", "coral", "swad", "mine"]).assign(variant="")
    assert leads(results)["Against"].to_dict() == {
        "coral": "erm+balanced",
        "swad": "erm+constant",
        "mine": "erm+balanced",
        "erm+balanced": "erm",
        "erm+constant": "erm",
    }
    without = leads(results[results["method"] != "erm+balanced"]).loc["coral"]
    assert list(without[["Lead over ERM", "Verdict"]]) == ["–", "needs erm+balanced"]


@pytest.mark.parametrize("sampler", ["balanced", "shuffled"])
def test_with_one_sampler_for_all_plain_erm_is_the_match(pictures, leads, sampler):
    results = small(pictures, steps=2, sampler=sampler).compare(["erm", "coral"])
    assert set(results["method"]) == {"erm", "coral"} and set(results["control"]) == {"erm"}
    assert not leads(results)["Verdict"].str.contains("erm").any()


@pytest.mark.parametrize("batch", ["compare", "search"])
@pytest.mark.parametrize(
    ("asked", "added"), [(["erm", "irm", "swad"], ["erm+balanced", "erm+constant"]), (["irm"], [])]
)
def test_a_batch_adds_their_pages(batch, asked, added):
    jobs = read_batch(batch, {"methods": asked, "targets": "mnist"}).jobs
    assert [job.plan.methods[0] for job in jobs] == asked + added


def test_gnndms_control_has_all_of_its_training_settings():
    for backbone, profile in product(("small-cnn", "resnet18", "dinov2-small"), PROFILES):
        plan = read_plan("pacs", backbone, profile, known_methods=BUILT_IN)
        pairs, labels = (shared_settings(plan, BUILT_IN[name]) for name in ("ddmn", "erm+control"))
        assert {key for key in pairs if pairs[key] != labels[key]} <= set(METHOD_SPECIFIC)


@pytest.mark.parametrize("backbone", ["small-cnn", "resnet18", "resnet50", "dinov2-small"])
def test_gnndm_trains_on_as_many_images_as_erm(backbone):
    for profile in ("laptop", "paper"):
        plan = read_plan("pacs", backbone, profile, known_methods=BUILT_IN)
        recipes = [plan.settings_for(BUILT_IN[name]) for name in ("gnndm", "erm")]
        assert len({planned_steps(each, 8000)[0] * each.batch_size for each in recipes}) == 1
