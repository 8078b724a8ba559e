"""Exported models, and `dgutils predict`."""

import csv
import os
import shutil
import subprocess
import sys
from itertools import repeat
from pathlib import Path

import numpy as np
import psutil
import pytest
import torch
from PIL import Image, ImageSequence
from samples import draw, small, unzip

from dgutils import UserError, load_model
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


def test_an_image_in_memory_gets_the_answer_of_its_file(exported, tmp_path):
    model, file = load_model(exported[0]), tmp_path / "turned.png"
    pixels = np.asarray(Image.open(exported[1] / "a" / "$x$" / "0.png"))[:, :24]
    (exif := Image.Exif())[274] = 6
    Image.fromarray(np.rot90(pixels)).save(file, exif=exif)
    opened, opaque = Image.open(file), np.dstack([pixels, np.full(pixels.shape[:2], 255, "u1")])
    forms = [opened, file.read_bytes(), pixels, pixels / 255, opaque, torch.tensor(pixels)]
    expected = model.predict(file).filter(like="p_").to_numpy()
    for given, count in [*((form, 1) for form in forms), (forms, 6), (np.stack([pixels] * 2), 2)]:
        found = model.predict(given)
        assert found["path"].tolist() == [f"image {place}" for place in range(count)]
        assert found.filter(like="p_").to_numpy() == pytest.approx(
            expected.repeat(count, 0), abs=1e-4
        )
    assert opened.size == (32, 24) and opened.getexif()[274] == 6


def test_an_iterator_is_read_as_it_goes_and_may_reuse_its_image(exported, tmp_path):
    model = load_model(exported[0])
    first, *others = (Image.open(exported[1] / "a" / name / "0.png") for name in model.class_names)
    first.save(tmp_path / "frames.tif", append_images=others)
    frames = ImageSequence.Iterator(Image.open(tmp_path / "frames.tif"))
    assert model.predict(frames)["label"].tolist() == model.class_names
    assert next(model.stream(repeat(first)))["label"] == model.class_names[0]


def test_sixteen_bits_in_memory_are_stretched_as_in_a_file(exported, tmp_path):
    deep = np.asarray(Image.open(exported[1] / "a" / "$x$" / "0.png"))[..., 0] * np.uint16(12)
    Image.fromarray(deep).save(file := tmp_path / "deep.png")
    found = load_model(exported[0]).predict([file, deep, Image.open(file)]).filter(like="p_")
    assert np.ptp(found.to_numpy(), axis=0).max() < 1e-4


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (np.zeros((3, 32, 32), "u1"), "height × width × 3"),
        (np.full((32, 32, 3), -1.5), "float64 from -1.5"),
        (np.full((32, 32, 3), np.nan), "floats from 0 to 1"),
        (7, "not int"),
    ],
)
def test_what_is_no_image_is_refused(exported, image, message):
    with pytest.raises(UserError, match=message):
        load_model(exported[0]).stream(image)


def test_rows_keep_their_order_across_batches_and_broken_images(exported):
    model, files = load_model(exported[0]), sorted(exported[1].glob("*/*/*.png"))
    with pytest.warns(UserWarning, match="Cannot read image 256"):
        found = model.predict([*files[:256], b"broken", *files[256:]])
    assert found["label"].isna().tolist() == [row == 256 for row in range(361)]
    assert found["label"].dropna().tolist() == [file.parent.name for file in files]


def test_strange_images_are_novel(exported, tmp_path):
    for index in range(10):
        Image.new("L", (50, 40), 20 * index).save(tmp_path / f"{index}.png")
    with pytest.warns(UserWarning, match="10 of 10 images look unlike"):
        assert load_model(exported[0]).predict(tmp_path)["novelty"].min() > 0.95


@pytest.mark.parametrize(
    ("file", "content", "message"),
    [
        ("model.json", '{"format": 99}', "newer dgutils"),
        ("model.json", "{", "model.json is damaged"),
        ("weights.safetensors", "cut", "weights.safetensors is damaged"),
        ("novelty.safetensors", "", "novelty.safetensors is damaged"),
        ("reference.safetensors", "", "reference.safetensors is damaged"),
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
    study.export("erm+cl", tmp_path / "model")  # the same again
    assert sorted(path.name for path in tmp_path.iterdir()) == ["model", "model-earlier-1"]
    assert load_model(tmp_path / "model-earlier-1").card["method"] == "erm"
    with pytest.raises(UserError, match="something other than a model"):
        study.export("erm", tmp_path)


def test_a_model_that_was_rehearsed_is_not_lost_to_one_that_was_not(pictures, tmp_path):
    study = small(pictures)
    for rehearsal in (None, study.rehearse(), study.rehearse(), None):
        study.export("erm", tmp_path / "model", rehearsal=rehearsal)
    [copy] = tmp_path.glob("model-earlier-*")
    assert load_model(copy).card["verdict"]


def test_export_leaves_hidden_files_and_other_tools_models_alone(pictures, tmp_path, monkeypatch):
    (tmp_path / ".git").mkdir()
    (tmp_path / ".git" / "HEAD").write_text("mine")
    monkeypatch.chdir(tmp_path)
    for method in ("erm", "erm+cl"):
        small(pictures).export(method, ".")
        assert load_model(".").card["method"] == method
        assert (tmp_path / ".git" / "HEAD").read_text() == "mine"
        assert len(list(tmp_path.iterdir())) == 5


def test_export_does_not_replace_another_tools_model(pictures, tmp_path):
    (tmp_path / "model.json").write_text("TensorFlow.js")
    with pytest.raises(UserError, match="something other than a model"):
        small(pictures).export("erm", tmp_path)


def test_a_failed_export_leaves_the_earlier_model_whole(pictures, tmp_path, monkeypatch):
    study, write = small(pictures), Path.write_bytes
    study.run("erm+cl", None)
    before = {file: file.read_bytes() for file in study.export("erm", tmp_path).iterdir()}

    def fill_the_disk(path, content):
        if "novelty" in path.name:
            raise OSError(28, "No space left on device")
        return write(path, content)

    monkeypatch.setattr(Path, "write_bytes", fill_the_disk)
    with pytest.raises(UserError, match="No space left"):
        study.export("erm+cl", tmp_path)
    assert {file: file.read_bytes() for file in tmp_path.iterdir()} == before


@pytest.mark.skipif(sys.platform == "darwin", reason="psutil lists no maps there")
def test_a_loaded_model_keeps_no_file_mapped(exported):
    model = load_model(exported[0])
    assert not [m for m in psutil.Process().memory_maps() if str(exported[0]) in m.path]
    assert len(model.class_names) == 3


@pytest.mark.slow
def test_predict_writes_names_as_they_are_in_any_code_page(tmp_path):
    images = draw(tmp_path / "images", classes=("-1", "+ve", "猫"))
    model = small(images, steps=30).export("erm", tmp_path / "model")
    command = [sys.executable, "-m", "dgutils", "predict", model, images / "a"]
    output = subprocess.check_output(command, env=os.environ | {"PYTHONIOENCODING": "cp1252"})
    assert {row[1] for row in csv.reader(output.decode().splitlines()[1:])} == {"-1", "+ve", "猫"}


def test_scores_stay_defined_on_the_vlcs_sample(tmp_path):
    unzip("vlcs-sample.zip", tmp_path)
    study = small(next(tmp_path.iterdir()))
    assert audit(study.data).missing_classes == {"labelme": ["person"]}
    scores = study.run("erm", "labelme").record["scores"]
    assert np.isfinite([scores["balanced_accuracy"], scores["auc"]]).all()
