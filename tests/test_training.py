"""What every method promises: no look at the target, and the same result every time."""

import json
import shutil

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from samples import draw, same_weights, small

from dgutils import Study, UserError, checkpoint, methods, training
from dgutils.home import home
from dgutils.settings import METHOD_NAMES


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
    assert first.history.selection == "source validation"
    assert same_weights(first.network(), second.network())


def test_nor_does_the_target_reach_a_frozen_backbones_adapter(
    pictures, other_target, trained_weights
):
    frozen = {"frozen": True, "weights": trained_weights, "views": 1, "augmented_images": 30}
    first, second = (small(data, **frozen).run("dascl", "b") for data in (pictures, other_target))
    assert first.id != second.id and same_weights(first.network(), second.network())


def test_hindsight_is_a_diagnostic_only(pictures):
    study = small(pictures, evaluations=5)
    plain, watched = study.run("erm", "c"), study.run("erm", "c", hindsight=True)
    assert same_weights(plain.network(), watched.network())
    scores, by_step = watched.record["scores"], watched.record["notes"]["target_by_step"]
    assert scores["hindsight"] == pytest.approx(max(by_step) - scores["accuracy"])


@pytest.mark.parametrize("method", ["dascl++", "mmld", "gnndm"])
def test_an_interrupted_run_resumes_to_the_same_result(pictures, new_home, monkeypatch, method):
    whole = small(pictures).run(method, "c")
    new_home()
    study, steps, check = small(pictures), [], training._check_losses
    study.derivation("c")

    def watch(losses, settings):
        steps.append(len(losses))
        if len(steps) == 12:
            raise KeyboardInterrupt
        check(losses, settings)

    monkeypatch.setattr(checkpoint, "SHARE_OF_TIME", 1e9)
    monkeypatch.setattr(training, "_check_losses", watch)
    with pytest.raises(KeyboardInterrupt):
        study.run(method, "c")
    resumed = study.run(method, "c")
    assert steps[12:] == [11, 12, 13, 14]  # an epoch is five steps
    assert same_weights(whole.network(), resumed.network())
    assert whole.history.losses == resumed.history.losses
    assert not list(home().glob("unfinished/*"))


def test_a_run_is_known_by_what_can_change_it(pictures):
    study = small(pictures)
    run = study.run("erm", "c")
    assert study.run("erm", "c", temperature=0.5).id == run.id
    others = study.run("erm", "c", seed=1), study.run("erm", "c", lr=1e-3)
    assert not any(same_weights(run.network(), other.network()) for other in others)


def test_the_best_checkpoint_on_validation_is_kept(pictures, monkeypatch):
    scores = iter([10, 90, 50])
    monkeypatch.setattr(training, "score", lambda *_: next(scores))
    study = small(pictures, steps=6, evaluations=3, schedule="constant")
    run = study.run("erm", "c")
    monkeypatch.undo()
    assert run.history.selected_step == 4
    assert same_weights(run.network(), study.run("erm", "c", steps=4, evaluations=1).network())


def test_a_diverging_run_stops_and_is_not_stored(pictures):
    study = small(pictures, lr=1e12)
    with pytest.raises(UserError, match="diverged.*lr"):
        study.run("erm", "c")
    assert not study.is_stored("erm", "c", 0)


@pytest.mark.parametrize("method", METHOD_NAMES)
def test_less_than_a_batch_of_images_keeps_the_last_step(tmp_path, method):
    run = small(draw(tmp_path, "ab", each=3)).run(method, "a")
    assert run.history.selected_step == 14 and "fewer than 5" in run.history.selection
    assert run.arrays["target_probabilities"].sum(axis=1) == pytest.approx(np.ones(9), abs=1e-5)


def test_a_last_batch_of_one_image(pictures):
    study = small(pictures, batch_size=89)
    assert len(study.sources("c").train) == 90
    assert np.isfinite(study.run("dascl", "c").history.losses).all()


def test_a_group_never_spans_training_and_validation(pictures, tmp_path):
    files = sorted(pictures.glob("*/*/*.png"))
    lines = [f"{f},{f.parent.name},{f.parts[-3]},patient {int(f.stem) // 2}" for f in files]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,domain,group", *lines]))
    study = small(tmp_path / "list.csv")
    sources, groups = study.sources("c"), study.data.groups
    train, validation = groups[sources.train.rows], groups[sources.validation.rows]
    assert len(validation) and not set(train) & set(validation)


def test_a_method_is_one_function(pictures):
    def smoothed(network, batch, settings):
        return F.cross_entropy(network(batch.images), batch.labels, label_smoothing=0.2)

    methods.register("smoothed", smoothed)
    try:
        results = small(pictures, steps=40).compare(["erm", "smoothed"])
    finally:
        del methods.METHODS["smoothed"]
    assert results["method"].tolist() == ["erm", "smoothed"] * 3
    assert results["accuracy"].min() > 80


def test_frozen_features_are_computed_once_for_every_method(pictures, trained_weights, new_home):
    new_home()
    study = small(pictures, frozen=True, weights=trained_weights)
    study.compare(["erm", "dascl", "gnndm"])
    assert len(list(home().glob("cache/*/features-*"))) == 3  # one for each domain
    network = study.run("dascl", "c").network()
    assert same_weights(network.backbone.body, study.untrained().backbone.body)
    assert network.backbone.adapter.up.weight.any()
    for method, reason in (("mmld", "early layers"), ("erm+aug", "views=1")):
        with pytest.raises(UserError, match=reason):
            study.run(method, "c")


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 99}, "newer dgutils"), (None, "damaged")]
)
def test_an_unreadable_run_is_explained(pictures, new_home, change, message):
    new_home()
    run = small(pictures).run("erm", "c")
    (run.folder / "run.json").write_text(json.dumps(run.record | change) if change else "{")
    with pytest.raises(UserError, match=message):
        small(pictures).run("erm", "c")


def test_digits_are_really_learnt():
    scores = Study(settings={"device": "cpu"}).run("ddmn", "mnist", policy="none").record["scores"]
    assert scores["val_score"] >= 90 and scores["accuracy"] > 60


@pytest.mark.skipif(not torch.accelerator.is_available(), reason="needs a GPU")
@pytest.mark.parametrize("method", METHOD_NAMES)
def test_a_gpu_learns_and_its_weights_predict_the_same_on_a_cpu(pictures, method):
    study = small(pictures, device="auto", precision="auto", steps=60, search_steps=50)
    run = study.run(method, "c")
    assert not run.record["device"].startswith("cpu") and run.record["scores"]["accuracy"] > 80
    network = run.network().cpu()
    on_cpu = network.probabilities(network.embed(study.images("c")))
    assert (on_cpu.argmax(1) == run.arrays["target_probabilities"].argmax(1)).mean() > 0.95


def test_mmld_s_critic_lets_a_small_network_learn():
    study = Study("digits", settings={"steps": 100, "evaluations": 1})
    assert study.run("mmld", "optical").record["scores"]["val_score"] > 80
