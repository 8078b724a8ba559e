"""Exported models, `dgutils predict` and `dgutils check`."""

import csv
import json
import shutil
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image
from samples import draw, small, unzip

from dgutils import UserError, load_domains, load_model
from dgutils.cli import main
from dgutils.data.audit import audit
from dgutils.settings import METHOD_NAMES

pytestmark = pytest.mark.filterwarnings("ignore:.*look unlike every source")


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    root = tmp_path_factory.mktemp("exported")
    images = draw(root / "images", classes=("=1+1", "<script>", "$x$"), each=40)
    return small(images, steps=30).export("erm", root / "model"), images


@pytest.mark.parametrize(
    ("method", "frozen"),
    [*((method, False) for method in METHOD_NAMES), ("dascl", True), ("gnndm", True)],
)
@pytest.mark.slow
def test_a_model_reproduces_its_runs_predictions(
    pictures, trained_weights, tmp_path, new_home, method, frozen
):
    study = small(pictures, **{"frozen": True, "weights": trained_weights} if frozen else {})
    arrays, folder = study.run(method, "c").arrays, study.export(method, tmp_path / "model", "c")
    new_home()
    files = [pictures / study.data.paths[row] for row in arrays["target_rows"]]
    model = load_model(folder)
    found = model.predict(files).filter(like="p_").to_numpy()
    assert found == pytest.approx(arrays["target_probabilities"], abs=1e-4)
    alone = model.predict(files[7]).filter(like="p_").to_numpy()[0]
    assert alone == pytest.approx(found[7], abs=1e-4)
    assert {file.suffix for file in folder.iterdir()} == {".json", ".safetensors"}
    assert str(tmp_path.parent) not in (folder / "model.json").read_text()


@pytest.mark.slow
def test_predict_writes_csv_and_carries_on_past_a_broken_file(exported, tmp_path):
    model, images = exported
    shutil.copytree(images / "a" / "=1+1", tmp_path / "new" / "deep")
    (tmp_path / "new" / "broken.jpg").write_text("not an image")
    (tmp_path / "new" / "notes.txt").write_text("ignored")
    command = [sys.executable, "-m", "dgutils", "predict", model, tmp_path / "new"]
    process = subprocess.run(command, capture_output=True, text=True)
    header, *rows = csv.reader(process.stdout.splitlines())
    assert header == ["path", "label", "p_$x$", "p_<script>", "p_=1+1", "novelty"]
    assert sorted(row[1] for row in rows) == ["", *["'=1+1"] * 40]
    assert process.returncode == 1 and "broken.jpg" in process.stderr
    assert "unlike" not in process.stderr and "Traceback" not in process.stderr


def test_strange_images_are_novel(exported, tmp_path):
    for index in range(10):
        Image.new("L", (50, 40), 20 * index).save(tmp_path / f"{index}.png")
    with pytest.warns(UserWarning, match="10 of 10 images look unlike"):
        assert load_model(exported[0]).predict(tmp_path)["novelty"].min() > 0.95


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.json", '{"format": 99}', "newer dgutils"),
        ("model.json", "{", "damaged"),
        ("weights.safetensors", "cut", "damaged"),
    ],
)
def test_a_bad_model_is_explained(exported, tmp_path, file, content, message):
    (shutil.copytree(exported[0], tmp_path / "model") / file).write_text(content)
    with pytest.raises(UserError, match=message):
        load_model(tmp_path / "model")


def test_a_wrong_path_is_refused_before_any_output(exported, tmp_path, capsys):
    model, images = map(str, exported)
    for arguments in ([model, images, "nowhere"], [model, str(tmp_path)], [images, images]):
        assert main(["predict", *arguments]) == 2
        assert capsys.readouterr().out == ""


def test_export_replaces_only_a_model(pictures, tmp_path):
    study = small(pictures)
    for method in ("erm", "erm+cl"):
        assert load_model(study.export(method, tmp_path / "model")).card["method"] == method
    with pytest.raises(UserError, match="something other than a model"):
        study.export("erm", tmp_path)


@pytest.mark.slow
def test_check_finds_each_kind_of_trouble(tmp_path, capsys):
    root = draw(tmp_path / "images", "ab", each=4)
    shutil.rmtree(root / "b" / "dots")
    shutil.copy(root / "a/across/0.png", root / "b/across/copy.png")
    Image.open(root / "a/down/0.png").save(root / "a/dots/resaved.bmp")
    (root / "a/down/empty.jpg").touch()
    assert main(["check", str(root), "--json"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert found["counts"]["b"] == {"across": 5, "dots": 0, "down": 4}
    assert found["missing_classes"] == {"b": ["dots"]}
    assert found["label_shift"][0]["shift"] == pytest.approx(5 / 13)
    assert list(found["unreadable"]) == [str(root / "a/down/empty.jpg")]
    for kind, names in {
        "domains": ["a/across/0.png", "b/across/copy.png"],
        "labels": ["a/dots/resaved.bmp", "a/down/0.png"],
    }.items():
        assert found[f"duplicates_across_{kind}"] == [[str(root / name) for name in names]]
    assert found["deploy_seconds"] > 0


def test_check_also_audits_data_that_is_too_small_to_train_on(tmp_path, capsys):
    assert main(["check", str(draw(tmp_path, "ab", each=1))]) == 0
    assert "6 images" in capsys.readouterr().out


def test_the_audit_finds_a_group_in_two_domains(tmp_path):
    files = sorted(draw(tmp_path, "ab", each=1).glob("*/*/*.png"))
    groups = ["007", "7", "NA", "007", "x", "y"]
    rows = [f"{f},{f.parent.name},{f.parts[-3]},{g}" for f, g in zip(files, groups, strict=True)]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,domain,group", *rows]))
    found = audit(load_domains(tmp_path / "list.csv", 8))
    assert found.groups_across_domains == [[str(files[0]), str(files[3])]]


def test_scores_stay_defined_on_the_vlcs_sample(tmp_path):
    unzip("vlcs-sample.zip", tmp_path)
    study = small(next(tmp_path.iterdir()))
    assert audit(study.data).missing_classes == {"labelme": ["person"]}
    scores = study.run("erm", "labelme").record["scores"]
    assert np.isfinite([scores["balanced_accuracy"], scores["auc"]]).all()
