"""Abstaining, assessing and adapting, with a model that was calibrated on held-out domains."""

import csv
import json
import shutil
import warnings
from itertools import cycle, islice

import numpy as np
import pandas as pd
import pytest
from PIL import Image
from samples import draw, scene, small

from dgutils import UserError, load_model
from dgutils.cli import main
from dgutils.model import adapt, adaptation, assess, certify
from dgutils.model.adaptation import with_prototypes, with_statistics
from dgutils.model.assessment import listed

CLASSES = ("across", "down", "dots")
NOISE = np.random.default_rng(0).integers(256, size=(20, 32, 32, 3), dtype=np.uint8)

pytestmark = pytest.mark.filterwarnings(
    "ignore:Expect an accuracy|.*look unlike|The threshold|Nothing is accepted|The accuracy here"
)


@pytest.fixture(scope="module")
def folder(pictures, tmp_path_factory):
    study = small(pictures, steps=30)
    return study.export("erm", tmp_path_factory.mktemp("model"), rehearsal=study.rehearse())


@pytest.fixture
def site(tmp_path):
    return draw(tmp_path, ["site"], each=6, seed=6) / "site"


def assessed(folder, site, capsys):
    assert main(["assess", str(folder), str(site), "--json"]) == 0
    return json.loads(capsys.readouterr().out)


def test_abstaining_adds_two_columns_and_says_that_it_is_not_certified(folder, site, capsys):
    (site / "broken.png").write_text("no image")
    assert main(["predict", str(folder), str(site), "--abstain", "0.9"]) == 1
    printed = capsys.readouterr()
    rows = list(csv.DictReader(printed.out.splitlines()))
    assert list(rows[0])[-3:] == ["novelty", "confidence", "accepted"]
    assert [row["accepted"] for row in rows if not row["label"]] == ["False"]
    assert sum(row["accepted"] == "True" for row in rows) > 9
    assert "is not certified" in printed.err and "at least 29 images" in printed.err


def test_a_strange_image_is_declined_among_familiar_ones_however_sure_the_model_is(folder, site):
    model, stripes = load_model(folder), np.tile(np.arange(32) // 4 % 2 * 255, (32, 1))
    strange = [np.zeros((32, 32), np.uint8), stripes.astype(np.uint8), NOISE[0]]
    found = model.predict([*sorted(site.glob("*/*")) * 3, *strange], abstain=0.9)
    assert found["accepted"][:-3].mean() > 0.5 and not found["accepted"][-3:].any()
    assert found["confidence"].equals(found.filter(like="p_").max(axis=1))


def test_at_a_site_that_is_out_of_range_nothing_is_promised(folder, site):
    model, images = load_model(folder), [*NOISE, *sorted(site.glob("*/*"))[:6]]
    with pytest.warns(UserWarning, match="accuracy here is unknown"):
        model.predict(images)
    with pytest.warns(UserWarning, match="Nothing is accepted: these images lie further"):
        assert not model.predict(images, abstain=0.9)["accepted"].any()
    found = assess(model, images)
    assert (found.summary()["estimated_accuracy"], found.summary()["estimated_range"]) == (
        None,
    ) * 2
    assert "Label 100" in found.findings()[0]
    with warnings.catch_warnings(action="error"):
        model.predict(site)


def test_an_endless_stream_is_judged_as_it_comes(folder, site):
    rows = load_model(folder).stream(cycle(sorted(site.glob("*/*"))), abstain=0.9)
    assert any(row["accepted"] for row in islice(rows, 20))


def test_images_that_the_model_has_met_count_in_no_figure(folder, pictures, site, capsys):
    found = assessed(folder, pictures / "a", capsys)
    assert (found["seen"], found["accuracy"], found["estimated_accuracy"]) == (60, None, None)
    for file in (pictures / "a" / "dots").glob("?.png"):  # darker, and under a wrong label
        Image.open(file).point(lambda value: 0.8 * value).save(site / "down" / f"old{file.name}")
    found = assessed(folder, site, capsys)
    assert (found["seen"], found["labelled"], found["accuracy"]) == (10, 18, 100)


def test_a_manifest_is_read_and_a_patient_of_the_training_set_is_left_out(pictures, site, tmp_path):
    def manifest(name, files, first):
        rows = (f"{f},{f.parent.name},{f.parts[-3]},P{first + int(f.stem)}" for f in files)
        (tmp_path / name).write_text("\n".join(["path,label,domain,patient_id", *rows]))
        return tmp_path / name

    study = small(manifest("old.csv", sorted(pictures.glob("*/*/*.png")), 0), steps=30)
    model = load_model(study.export("erm", tmp_path / "model"))
    found = assess(model, new := manifest("new.csv", sorted(site.glob("*/*")), 18))
    assert (found.seen.sum(), len(set(found.units)), found.summary()["labelled"]) == (6, 6, 12)
    assert found.summary()["accuracy_interval"][0] < 55  # of four patients, not of twelve images
    assert list(model.predict(new)["path"]) == found.paths
    assert assess(model, manifest("one.csv", sorted(site.glob("*/0.png")), 0)).seen.all()
    pd.read_csv(new)[["path"]].to_parquet(tmp_path / "new.parquet")
    assert list(model.predict(tmp_path / "new.parquet")["path"]) == found.paths
    assert main(["adapt", str(tmp_path / "model"), str(new), f"--out={tmp_path / 'new'}"]) == 0
    assert b"P1" not in (tmp_path / "model" / "model.json").read_bytes()


def test_copies_do_not_change_what_adapt_reports(folder, tmp_path):
    random, model = np.random.default_rng(0), load_model(folder)
    images, labels = [scene(random) for _ in range(24)], ["across", "down"] * 12
    once, twice = (adapt(assess(model, images * n, labels * n)) for n in (1, 2))
    assert once.card["verdict_reason"] == twice.card["verdict_reason"]
    assert once.card["expected_score"] < 75 and twice.card["adapted_with"] == [24]
    assert assess(once, images, labels).summary()["accuracy"] is None


def test_adapt_says_when_it_made_things_worse_and_predict_repeats_it(folder, site, monkeypatch):
    monkeypatch.setattr(adaptation, "_refit", lambda head, *_: head.weight.data.neg_())
    worse = adapt(assess(load_model(folder), site))
    with pytest.warns(UserWarning, match="'do not ship'.*100% before.*made it worse"):
        worse.predict(site)


def test_a_sites_own_labels_overrule_the_held_out_domains(folder, tmp_path):
    files = sorted(draw(tmp_path, "s", each=20, seed=6).glob("*/*/*"))
    model, labels = load_model(folder), [CLASSES[at % 3] for at in range(60)]
    assert model.predict(files, abstain=0.9)["accepted"].any()
    assert not certify(assess(model, files, labels)).predict(files, abstain=0.9)["accepted"].any()


def test_a_certificate_opens_its_own_site_and_no_other(folder, tmp_path, capsys):
    def dim(seed, each):
        site = draw(tmp_path / str(seed), "s", each=each, seed=3) / "s"
        random = np.random.default_rng(seed)
        for file in site.glob("*/*"):
            pixels = np.asarray(Image.open(file)) // 2 + random.integers(60, size=(32, 32, 1))
            Image.fromarray(pixels.astype(np.uint8)).save(file)
        return site

    sample, new, out = dim(1, 30), dim(2, 10), tmp_path / "certified"
    assert not load_model(folder).predict(new, abstain=0.95)["accepted"].any()
    assert main(["certify", str(folder), str(sample), f"--out={out}"]) == 0
    printed = capsys.readouterr().out
    assert "0.95 is certified" in printed and "0.99 is not certified: that takes 299" in printed
    with pytest.warns(UserWarning, match="is certified, with 95% confidence"):
        assert load_model(out).predict(new, abstain=0.95)["accepted"].mean() > 0.8
    with pytest.warns(UserWarning, match="Nothing is accepted"):
        assert not load_model(out).predict(NOISE, abstain=0.95)["accepted"].any()
    assert main(["certify", str(folder), str(dim(3, 5)), f"--out={tmp_path / 'few'}"]) == 2
    assert "at least 29 labelled images" in capsys.readouterr().err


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
