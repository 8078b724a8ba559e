"""Abstaining, assessing and adapting, with a model that was calibrated on held-out domains."""

import csv
import json
import shutil
import warnings
from dataclasses import replace

import numpy as np
import pytest
from samples import draw, small

from dgutils import UserError, load_model
from dgutils.cli import main
from dgutils.model import adapt, assess
from dgutils.model.adaptation import with_prototypes, with_statistics
from dgutils.model.assessment import listed

CLASSES = ("across", "down", "dots")
NOISE = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)

pytestmark = pytest.mark.filterwarnings("ignore:Expect an accuracy|.*look unlike")


@pytest.fixture(scope="module")
def folder(pictures, tmp_path_factory):
    study = small(pictures, steps=30)
    return study.export("erm", tmp_path_factory.mktemp("model"), rehearsal=study.rehearse())


@pytest.fixture
def site(tmp_path):
    return draw(tmp_path, ["site"], each=6, seed=3) / "site"


def assessed(folder, site, capsys):
    assert main(["assess", str(folder), str(site), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_abstaining_adds_two_columns_and_declines_what_is_unclear(folder, site, capsys):
    (site / "broken.png").write_text("no image")
    assert main(["predict", str(folder), str(site), "--abstain", "0.99"]) == 1
    rows = list(csv.DictReader(capsys.readouterr().out.splitlines()))
    assert list(rows[0])[-3:] == ["novelty", "confidence", "accepted"]
    assert [row["accepted"] for row in rows if not row["label"]] == ["False"]
    least = load_model(folder).calibration.confidence.min()  # it made no mistake
    for row in (
        row for row in rows if row["label"] and abs(float(row["confidence"]) - least) > 1e-5
    ):
        assert row["accepted"] == str(float(row["confidence"]) > least)
    noise = load_model(folder).predict(NOISE, abstain=0.99)
    assert noise["confidence"].equals(noise.filter(like="p_").max(axis=1))
    assert noise["accepted"].mean() < 0.5


def test_the_warning_follows_the_expected_accuracy_and_not_novelty(folder, site):
    model = load_model(folder)
    with pytest.warns(UserWarning, match="Expect an accuracy of only about"):
        model.predict(NOISE)
    strange = replace(model._novelty, usual=model._novelty.usual - 1000)
    with warnings.catch_warnings(action="error"):
        assert replace(model, _novelty=strange).predict(site)["novelty"].min() == 1


def test_the_estimate_does_not_read_the_labels(folder, site, capsys):
    right = assessed(folder, site, capsys)
    for old, new in (("across", "x"), ("down", "Across "), ("x", "down")):
        (site / old).rename(site / new)
    swapped = assessed(folder, site, capsys)
    for number, each in enumerate(sorted(site.iterdir())):
        each.rename(site / f"day {number}")
    bare = assessed(folder, site, capsys)
    assert [f["accuracy"] for f in (right, swapped, bare)] == [100, pytest.approx(100 / 3), None]
    assert swapped["balanced_accuracy"] == pytest.approx(100 / 3)
    assert right["accuracy_interval"] == pytest.approx([82.41, 100], abs=0.01)  # Wilson's, of 18
    for found in (swapped, bare):
        assert (found["images"], found["estimated_range"]) == (18, right["estimated_range"])


def test_labels_are_found_at_any_depth_and_the_rest_are_offered_for_labelling(folder, site, capsys):
    shutil.move(site / "dots", site / "unlabelled")
    (site / "test").mkdir()
    shutil.move(site / "down", site / "test")
    found = assess(load_model(folder), site)
    assert np.bincount(found.labels + 1).tolist() == [6, 6, 0, 6]
    assert sorted(found.worth_labelling()) == np.flatnonzero(found.labels < 0).tolist()
    assert main(["assess", str(folder), str(site)]) == 0
    assert capsys.readouterr().out.count("unlabelled") == 6


def test_a_split_may_share_its_name_with_a_class(tmp_path):
    draw(tmp_path, ["valid"], ["invalid", "valid"], each=1)
    assert listed(["invalid", "valid"], tmp_path)[1].tolist() == [0, 1]


@pytest.mark.parametrize(
    ("name", "message"), [("dost", "Did you mean 'dots'"), ("down/dots", "names two classes")]
)
def test_an_unclear_folder_is_refused(folder, site, name, message):
    (site / "dots").rename(site / name)
    with pytest.raises(UserError, match=message):
        assess(load_model(folder), site)


def test_the_nearest_training_images_are_shown_only_where_the_model_was_made(
    folder, site, new_home
):
    found = assess(load_model(folder), site)
    assert [(name, picture.shape) for name, picture in found.nearest(0, 2)] == [
        ("across", (32, 32, 3))
    ] * 2
    new_home()
    assert found.nearest(0, 1) == [("across", None)]


def test_adapting_learns_the_site_and_keeps_the_old_model(folder, tmp_path, new_home, capsys):
    """At this site, `across` and `down` mean each other."""
    few, more = (
        draw(tmp_path / str(seed), "s", ("down", "across"), each=8, seed=seed) / "s"
        for seed in (4, 5)
    )
    before = {file: file.read_bytes() for file in folder.iterdir()}
    new_home()
    assert main(["adapt", str(folder), str(few), f"--out={tmp_path / 'new'}"]) == 0
    assert "0% before, and 100% after" in capsys.readouterr().out
    assert {file: file.read_bytes() for file in folder.iterdir()} == before
    assert assessed(tmp_path / "new", more, capsys)["accuracy"] > 90
    new = load_model(tmp_path / "new")
    dots = draw(tmp_path / "third", "s", each=4, seed=4) / "s" / "dots"
    assert set(new.predict(dots)["label"]) == {"dots"}
    assert adapt(assess(new, more)).card["adapted_with"] == [16, 16]


def test_adapting_refuses_to_lose_anything(folder, site, tmp_path, capsys):
    other = shutil.copytree(folder, tmp_path / "other")
    for images, out, message in (
        (site, folder, "kept as it is"),
        (site, folder / "inside", "kept as it is"),
        (site, site, "something other than a model"),
        (site, other, "adapt did not make"),
        (draw(tmp_path, ["one"], ["dots"], each=2) / "one", tmp_path / "new", "From one class"),
        (site / "dots", tmp_path / "new", "class folders"),
    ):
        assert main(["adapt", str(folder), str(images), f"--out={out}"]) == 2
        assert message in capsys.readouterr().err
    assert not (tmp_path / "new").exists()


def test_a_searching_model_adapts_too(pictures, site, tmp_path):
    model = load_model(small(pictures).export("gnndm", tmp_path / "model"))
    files = sorted(site.glob("*/*.png"))
    other = [CLASSES[CLASSES.index(file.parent.name) - 1] for file in files]
    before = model.predict(files).filter(like="p_")
    after = adapt(assess(model, files, other)).predict(files).filter(like="p_")
    assert model.predict(files).filter(like="p_").equals(before)
    gains = [(after - before)[f"p_{name}"][row] for row, name in enumerate(other)]
    assert np.mean(gains) > 0.1


def test_the_sites_statistics_undo_a_change_of_brightness_and_leave_the_model_alone(folder, site):
    model = load_model(folder)
    found = assess(model, site)
    dim = assess(model, [pixels // 8 + 200 for pixels in found.pixels(range(18))])
    assert (with_statistics(dim) == found.labels).all()
    assert (with_prototypes(found) == found.labels).all()
    assert (assess(model, site).probabilities == found.probabilities).all()
