"""Leaving domains out in turn or in groups, and what is found on the way."""

import shutil
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image
from samples import draw, small

from dgutils import UserError, bad_data, load_model, notebook
from dgutils.data import progress
from dgutils.model.calibration import tempered
from dgutils.network import Network


def test_a_rehearsal_is_the_usual_comparison(pictures):
    study = small(pictures)
    study.methods = ("erm", "mixup")
    rehearsal = study.rehearse()
    expected = notebook.by_target(study.compare()).drop(index="erm+balanced", columns="Average")
    assert rehearsal.scores().to_numpy() == pytest.approx(expected.to_numpy())
    assert notebook.gain(rehearsal, "erm", "mixup") == notebook.gain(study, "erm", "mixup")


def test_many_domains_share_a_few_runs_and_none_is_predicted_by_a_run_that_saw_it(tmp_path):
    """Each domain has a class of its own, which no run that left it out can know."""
    for name in "abcde":
        draw(tmp_path, name, ("across", "down", name), each=8, seed=ord(name))
    rehearsal = (study := small(tmp_path, steps=30)).rehearse(most_folds=2)
    assert rehearsal.folds == [("a", "c", "e"), ("b", "d")]
    assert sorted(rehearsal.rows) == list(range(120))
    right = rehearsal.probabilities["erm"][0].argmax(axis=1) == study.data.labels[rehearsal.rows]
    assert right[rehearsal.taught].mean() > 0.9 and not right[~rehearsal.taught].any()
    model = load_model(study.export("erm", tmp_path / ".model", rehearsal=rehearsal))
    assert rehearsal.taught.sum() == len(model.calibration.right) == 80


def test_a_fold_whose_model_is_merely_sharper_does_not_change_the_calibration(pictures):
    rehearsal = (study := small(pictures)).rehearse()
    factor = np.where(rehearsal.domains == 1, 3.0, 1.0)
    sharper = replace(
        rehearsal,
        probabilities={
            "erm": tempered(rehearsal.probabilities["erm"][0], 1 / factor[:, None])[None]
        },
        _sharpness={"erm": rehearsal._sharpness["erm"] * factor},
    )
    first, second = (each.as_if_by(study.run("erm", None)) for each in (rehearsal, sharper))
    assert second == pytest.approx(first, abs=1e-3)


def test_a_target_plays_no_part_in_its_models_calibration(pictures, tmp_path):
    other = shutil.copytree(pictures, tmp_path / "other")
    draw(other, "b", ("dots", "across", "down"), seed=5)
    cards = []
    for study in (small(pictures), small(other)):
        model = study.export("erm", tmp_path / "model", "b", study.rehearse(target="b"))
        cards.append(load_model(model).card)
    assert list(cards[0]["held_out"]["scores"]) == ["a", "c"]
    assert all(cards[0][key] == cards[1][key] for key in ("held_out", "calibration"))
    with pytest.raises(UserError, match="leaves out its target"):
        study.export("erm", tmp_path / "model", "b", study.rehearse())


def test_each_image_passes_through_a_frozen_backbone_once(
    pictures, trained_weights, new_home, tmp_path, monkeypatch
):
    new_home()
    over, passed = Network.over, []

    def counted(network, images, function, *others):
        passed.extend(images.rows if function.__name__ != "appearance" else ())
        return over(network, images, function, *others)

    monkeypatch.setattr(Network, "over", counted)
    study = small(pictures, frozen=True, weights=trained_weights)
    study.methods = ("erm", "dascl", "ddmn")
    study.export("erm", tmp_path / "model", rehearsal=(rehearsal := study.rehearse()))
    bad_data.suspects(study, rehearsal, "erm")
    assert sorted(passed) == list(range(180))


def test_planted_faults_head_their_lists(pictures, tmp_path):
    root = shutil.copytree(pictures, tmp_path / "data")
    (root / "a/dots/3.png").rename(root / "a/down/wrong.png")
    Image.open(root / "b/across/5.png").save(root / "c/across/copy.jpg", quality=95, subsampling=0)
    study = small(root, steps=30)
    labels, duplicates = bad_data.suspects(study, study.rehearse(), "erm")
    assert labels[["path", "suggested"]].to_numpy().tolist() == [
        [str(root / "a/down/wrong.png"), "dots"]
    ]
    pair = duplicates.loc[0, ["path", "other_path"]].tolist()
    assert pair == [str(root / "b/across/5.png"), str(root / "c/across/copy.jpg")]


def test_one_line_gives_the_stage_and_the_time_left(monkeypatch, capsys):
    clock = [0.0]
    monkeypatch.setattr(progress.time, "monotonic", lambda: clock[0])

    def half_way():
        clock[0] += 5
        progress.bar(total=2, initial=1, desc="inner", disable=False)
        clock[0] += 5

    steps = [progress.Step("features", name, size, half_way) for name, size in (("a", 1), ("b", 3))]
    progress.work_through([*steps, progress.Step("runs", "erm", 2, list)], {"runs": 4})
    lines = [line.strip() for line in capsys.readouterr().err.split("\r") if line.strip()]
    assert lines[:2] == ["Stage 1 of 2, features: a", "Stage 1 of 2, features: a; about 43 s left"]
    assert lines[-1] == "Stage 2 of 2, runs: erm; about 8 s left"
    assert not any("inner" in line for line in lines)
