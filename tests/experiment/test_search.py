"""The search: what it tries, what it chooses, and what it never sees."""

import json
import shutil
from collections import Counter

import pandas as pd
import pytest
from samples import draw, small
from scipy.stats import randint

from dgutils import Study, UserError, methods
from dgutils.data.home import home
from dgutils.experiment import identity
from dgutils.methods.method import cross_entropy

SELECTIONS = ["validation", "leave-one-source-out"]


@pytest.fixture(autouse=True)
def empty_store(new_home):
    new_home()


def searching(data, names="erm", targets="b", seeds=(0, 1), **settings):
    """So brief that its trials score differently."""
    quick = {"steps": 3, "val_fraction": 0.25, "optimizer": "adamw", "device": "cpu"}
    return Study(data, "small-cnn", "smoke", names, targets, seeds, quick | settings)


def stored():
    return [json.loads(file.read_bytes()) for file in home().glob("runs/*/run.json")]


@pytest.mark.parametrize("selection", SELECTIONS)
@pytest.mark.slow
def test_replacing_the_target_changes_no_score_and_no_choice(pictures, tmp_path, selection):
    root = shutil.copytree(pictures, tmp_path / "patterns")
    shutil.rmtree(root / "b")
    draw(root, "b", ("dots", "across"), each=7, seed=5)
    first, second = (
        searching(data, "erm, irm, dascl").search(3, selection) for data in (pictures, root)
    )
    assert first.trials["val_score"].nunique() > 1
    weights = Counter(file.read_bytes() for file in home().glob("runs/*/weights.safetensors"))
    assert all(count % 2 == 0 for count in weights.values())  # each run has its twin
    pd.testing.assert_frame_equal(first.trials, second.trials, check_exact=True)
    assert list(first.results["variant"]) == list(second.results["variant"])
    assert (set(first.results["n_target"]), set(second.results["n_target"])) == ({60}, {14})


def test_only_the_best_trial_meets_the_target_and_with_fresh_seeds(pictures, monkeypatch):
    opened, images = [], identity.RunSpec.images
    monkeypatch.setattr(
        identity.RunSpec,
        "images",
        lambda spec, name: opened.append(spec.seed) or images(spec, name),
    )
    trials, results = searching(pictures, seeds=(1000, 7), hindsight=True).search(4)
    assert list(trials) == ["method", "target", "trial", "variant", "val_score", "chosen"]
    assert list(trials.index[trials["chosen"]]) == [trials["val_score"].round(6).idxmax()]
    assert opened == list(results["seed"]) == [1000, 7]
    scored = sorted((run["seed"], "accuracy" in run["scores"]) for run in stored())
    assert scored == [(7, True), (1000, True), *[(1001, False)] * 4]
    [best] = trials["variant"][trials["chosen"]]
    assert {text.removesuffix("; hindsight=True") for text in results["variant"]} == {best}


def test_a_longer_search_goes_on_from_a_shorter_one(pictures):
    study = searching(pictures, seeds=0)
    short = study.search(2).trials
    before = {file: file.stat().st_mtime_ns for file in home().glob("runs/*/weights*")}
    long = study.search(3).trials
    assert long[:2].drop(columns="chosen").equals(short.drop(columns="chosen"))
    assert {file: file.stat().st_mtime_ns for file in before} == before


def test_the_trials_open_with_the_default_and_keep_what_the_user_set(pictures):
    study = searching(pictures, weight_decay=0.3)
    erm, irm = (pd.DataFrame(study.trial_settings(name, 200)) for name in ("erm", "irm"))
    assert list(erm) == ["lr"] and irm.loc[0].to_dict() == {
        "lr": 8e-3,
        "weight": 0.3,
        "warm_up": 0.1,
    }
    assert erm["lr"].equals(irm["lr"]) and erm["lr"].between(8e-3 / 5, 8e-3 * 5).all()
    assert 0.1 <= irm["weight"].min() < 1 and 1e4 < irm["weight"].max() <= 1e5
    assert study.trial_settings("erm", 2, search_seed=1) != study.trial_settings("erm", 2)


@pytest.mark.slow
def test_the_trials_share_one_realism_reference(pictures):
    study = searching(pictures, "dascl, erm+aug")
    study.search(3)
    [reference] = [run for run in stored() if run["method"] == "erm"]
    assert len(list(home().glob("derivations/*"))) == 1
    assert reference["settings"]["lr"] == study.settings.lr


def test_a_source_that_is_left_out_is_scored_whole_by_a_run_without_it(pictures):
    study = searching(pictures, targets="all", seeds=0)
    trials = study.search(1, "leave-one-source-out").trials.set_index("target")
    assert sum(run["target"] is None for run in stored()) == 3  # two searches share each
    each = [study.run("erm", out, 1000, sources=kept) for out, kept in ("ac", "ca")]
    mean = sum(run.record["scores"]["accuracy"] for run in each) / 2
    assert trials.loc["b", "val_score"] == pytest.approx(mean)


def test_a_trial_that_diverges_loses_and_the_search_goes_on(pictures):
    methods.register("wild", cross_entropy, space={"lr": [1e12]})
    trials, results = searching(pictures, "wild").search(2)
    assert list(trials["val_score"].isna()) == [False, True]
    assert list(trials["chosen"]) == [True, False] and len(results) == 2
    with pytest.raises(UserError, match="Every trial of erm failed.*diverged"):
        searching(pictures, lr=1e12).search(2)


def test_a_users_options_have_a_space(pictures):
    options = {"weight": 2.0, "layers": 3, "kind": "a"}
    methods.register("mine", cross_entropy, options=options)
    drawn = pd.DataFrame(small(pictures).trial_settings("mine", 50))
    assert list(drawn) == ["weight_decay", "weight"] and drawn["weight"].between(0.2, 20).all()
    space = {"layers": randint(1, 3), "kind": ["a", "b"]}
    methods.register("mine", cross_entropy, options=options, space=space)
    drawn = pd.DataFrame(small(pictures).trial_settings("mine", 50)[1:])
    assert (set(drawn["layers"]), set(drawn["kind"])) == ({1, 2}, {"a", "b"})


@pytest.mark.parametrize(
    ("space", "message"),
    [
        ({"wieght": [1]}, "Did you mean 'weight'"),
        ({"weight": 3}, "a list or a SciPy distribution"),
        ({"weight": []}, "a list or a SciPy distribution"),
        ({"weight": ["much"]}, "weight cannot be 'much'"),
        ({"val_fraction": [0.1, 0.2]}, "cannot vary val_fraction"),
    ],
)
def test_a_wrong_space_is_refused(space, message):
    with pytest.raises(UserError, match=message):
        methods.register("mine", cross_entropy, options={"weight": 1.0}, space=space)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"trials": 0}, "from 1 to 1,000"),
        ({"trials": 2.5}, "whole number"),
        ({"selection": "target"}, "Choose from: validation, leave-one-source-out"),
        ({"selection": "leave-one-source-out"}, "needs two sources, and there is only a"),
    ],
)
def test_a_wrong_search_is_refused_before_any_training(pictures, arguments, message):
    with pytest.raises(UserError, match=message):
        searching(pictures, sources="a").search(**arguments)
    assert not stored()
