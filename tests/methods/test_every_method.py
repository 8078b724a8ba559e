"""What every method promises. A new file in dgutils/methods is tested here with no edit."""

import shutil

import numpy as np
import pytest
import torch
from samples import draw, same_weights, small
from sklearn.model_selection import ParameterSampler

from dgutils import Study
from dgutils.methods import BUILT_IN
from dgutils.settings import METHOD_NAMES
from dgutils.settings.schema import METHOD_SPECIFIC, validated


@pytest.fixture(scope="module")
def other_target(pictures, tmp_path_factory):
    """The same sources. The target has other images, other labels, and fewer of them."""
    root = shutil.copytree(pictures, tmp_path_factory.mktemp("other") / "patterns")
    shutil.rmtree(root / "b")
    return draw(root, "b", ("dots", "across"), each=7, seed=5)


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_replacing_the_target_leaves_the_weights_bit_identical(pictures, other_target, method):
    first, second = (small(data).run(method, "b") for data in (pictures, other_target))
    assert first.id != second.id
    assert first.history.selection.endswith("source validation")
    assert same_weights(first.network(), second.network())


@pytest.mark.parametrize("method", ["dascl", "dascl++"])
def test_nor_does_the_target_reach_a_frozen_backbones_adapter(
    pictures, other_target, trained_weights, method
):
    frozen = {"frozen": True, "weights": trained_weights, "views": 1, "augmented_images": 30}
    first, second = (small(data, **frozen).run(method, "b") for data in (pictures, other_target))
    assert first.id != second.id and same_weights(first.network(), second.network())


@pytest.mark.parametrize("method", METHOD_NAMES)
@pytest.mark.slow
def test_less_than_a_batch_of_images_keeps_the_last_step(tmp_path, method):
    run = small(draw(tmp_path, "abc", each=2), batch_size=64).run(method, "a")
    assert run.history.selected_step == 14
    assert ("the mean of" if method == "swad" else "fewer than 5") in run.history.selection
    assert run.arrays["target_probabilities"].sum(axis=1) == pytest.approx(np.ones(6), abs=1e-5)


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", METHOD_NAMES)
def test_a_gpu_learns_and_its_weights_predict_the_same_on_a_cpu(pictures, method):
    study = small(pictures, device="auto", precision="auto", steps=60, search_steps=50)
    run = study.run(method, "c")
    assert not run.record["device"].startswith("cpu") and run.record["scores"]["accuracy"] > 80
    network = run.network().cpu()
    on_cpu = network.probabilities(network.embed(study.images("c")))
    assert (on_cpu.argmax(1) == run.arrays["target_probabilities"].argmax(1)).mean() > 0.95


@pytest.mark.slow
def test_digits_are_really_learnt():
    scores = Study(settings={"device": "cpu"}).run("ddmn", "mnist", policy="none").record["scores"]
    assert scores["val_score"] >= 90 and scores["accuracy"] > 60


@pytest.mark.slow
def test_mmld_s_critic_lets_a_small_network_learn():
    study = Study("digits", settings={"steps": 100, "evaluations": 1})
    assert study.run("mmld", "optical").record["scores"]["val_score"] > 80


@pytest.mark.parametrize("name", METHOD_NAMES)
@pytest.mark.slow
def test_a_method_reads_no_setting_that_its_id_leaves_out(pictures, new_home, name):
    usual = small(pictures, policy="conservative").run(name, "c")
    new_home()
    unread = {key: 2 for key in METHOD_SPECIFIC if key not in BUILT_IN[name].reads}
    other = small(pictures, policy="conservative", **unread).run(name, "c")
    assert other.id == usual.id and same_weights(other.network(), usual.network())


@pytest.mark.parametrize("method", BUILT_IN.values(), ids=BUILT_IN)
def test_a_methods_space_holds_valid_values_of_what_it_reads(method):
    settings = method.options()
    assert method.space.keys() <= method.options.model_fields.keys() - method.unread(settings)
    for point in ParameterSampler(dict(method.space), 20 if method.space else 1, random_state=0):
        assert validated(point, method.options).model_dump(include=set(point)) == point


def test_each_method_has_a_colour_of_its_own():
    assert len({method.colour for method in BUILT_IN.values()}) == len(BUILT_IN)
