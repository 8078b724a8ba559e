"""What a model promises, and when it promises nothing."""

from dataclasses import replace

import numpy as np
import pytest
from samples import scene, small, unzip

from dgutils import Study, bad_data, load_model
from dgutils.cli import main
from dgutils.model import assess


def exported(study, folder, rehearsal=None):
    return load_model(study.export("erm", folder, rehearsal=rehearsal or study.rehearse()))


def tiles(root, column=""):
    """Sixty tiles with arbitrary labels, each photographed at two sites under two exposures."""
    random, lines = np.random.default_rng(0), [f"path,label,domain,{column}"]
    for number in range(60):
        tile = scene(random)
        for site, gain in (("a", 0.6), ("a", 0.8), ("b", 0.9), ("b", 1.1)):
            tile.point(lambda value: gain * value).save(root / (name := f"{len(lines)}.png"))  # noqa: B023
            lines.append(f"{name},{'xy'[number % 2]},{site},{f't{number}' if column else ''}")
    (root / "list.csv").write_text("\n".join(lines))
    return small(root / "list.csv", steps=80, image_limit=None)


def test_a_model_that_works_is_shipped_with_its_score(pictures, tmp_path):
    card = exported(small(pictures, steps=30), tmp_path).card
    assert (card["verdict"], card["expected_score"]) == ("ship", card["held_out"]["mean"])


def test_named_tiles_get_the_score_of_other_tiles_and_predict_repeats_the_verdict(tmp_path, capsys):
    card = exported(tiles(tmp_path, "tile"), tmp_path / "model").card
    assert card["verdict"] == "do not ship" and card["expected_score"] == pytest.approx(50, abs=20)
    assert main(["predict", str(tmp_path / "model"), str(tmp_path / "1.png")]) == 0
    assert "verdict is 'do not ship'. With a left out" in capsys.readouterr().err


@pytest.mark.filterwarnings("ignore:This model's verdict|Nothing is accepted")
def test_many_near_copies_across_domains_void_every_promise(tmp_path):
    model = exported(tiles(tmp_path), tmp_path / "model")
    assert (model.card["verdict"], model.card["expected_score"]) == ("unknown", None)
    others = [scene(np.random.default_rng(seed)) for seed in range(1, 30)]
    assert assess(model, others).summary()["estimated_accuracy"] is None
    assert not model.predict(others, abstain=0.5)["accepted"].any()


def test_held_out_scores_far_above_the_familiar_one_are_void(pictures, tmp_path):
    study = small(pictures, steps=1, lr=1e-6)
    perfect = {"erm": (0.01 + 0.97 * np.eye(3))[(found := study.rehearse()).labels][None]}
    card = exported(study, tmp_path, replace(found, probabilities=perfect)).card
    assert card["expected_score"] is None and "yet 100% on held-out" in card["verdict_reason"]


def test_a_failed_fold_leaves_familiar_images_their_confidence(pictures, tmp_path):
    study = small(pictures, steps=30, sources=None)
    rehearsal = study.rehearse()
    wrong = {"erm": np.roll(rehearsal.probabilities["erm"], 1, axis=2)}
    model = exported(study, tmp_path, replace(rehearsal, probabilities=wrong))
    assert model.card["verdict"] == "do not ship" and model.calibration.temperature > 10
    with pytest.warns(UserWarning, match="do not ship"):
        assert model.predict(pictures).filter(like="p_").max(axis=1).median() > 0.8


@pytest.mark.slow
def test_on_the_solar_cells_few_real_defects_are_called_wrong_labels(tmp_path):
    unzip("elpv-sample.zip", tmp_path)
    cells = [line.split() for line in (tmp_path / "ELPV" / "labels.csv").read_text().splitlines()]
    lines = (f"{path},{'defect' if float(p) > 0.5 else 'good'},{kind}" for path, p, kind in cells)
    (file := tmp_path / "ELPV" / "list.csv").write_text("\n".join(["path,label,domain", *lines]))
    study = Study(file, "small-cnn", methods="erm", settings={"steps": 60})
    labels = bad_data.suspects(study, study.rehearse(), "erm").labels
    assert (labels["label"] == "defect").sum() < 0.1 * (study.data.labels == 0).sum()
