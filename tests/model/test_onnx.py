"""`dgutils export`, and the manual's lines that serve the file."""

import re
import subprocess
import sys
from pathlib import Path

import numpy as np
import onnx
import pytest
from samples import draw, small

from dgutils import Study, UserError, load_model
from dgutils.cli import main
from dgutils.model import assess, export_onnx

MANUAL = Path(__file__).parents[2] / "docs" / "serving.md"


def served(file, site):
    from onnxruntime import InferenceSession

    images = np.stack(site.pixels(range(len(site.labels))))
    return InferenceSession(file).run(["probabilities"], {"images": images})[0]


@pytest.mark.slow
def test_the_manuals_ten_lines_give_the_answers_of_predict_without_torch(tmp_path):
    data = draw(tmp_path / "data", classes=("=1+1", "猫", "dots"))
    study = small(data, steps=30)
    model = load_model(study.export("erm", tmp_path / "model", rehearsal=study.rehearse()))
    assert main(["export", str(tmp_path / "model"), str(file := tmp_path / "model.onnx")]) == 0
    assert b"site-packages" not in file.read_bytes() and b"dgutils/" not in file.read_bytes()
    site = assess(model, data / "a")
    assert served(file, site) == pytest.approx(site.probabilities, abs=1e-3)
    graph = onnx.load(file)
    assert (graph.ir_version, [each.version for each in graph.opset_import]) == (8, [18])
    assert b"with antialiasing" in file.read_bytes()

    [lines] = re.findall("(?s)```python\n(import json.*?)```", MANUAL.read_text("utf-8"))
    assert len([line for line in lines.splitlines() if line]) <= 10
    barred = "import sys; sys.modules.update(torch=None, dgutils=None, onnx=None)\n"
    command = [sys.executable, "-Xutf8", "-c", barred + lines, *site.paths]
    printed = subprocess.check_output(command, cwd=tmp_path, encoding="utf-8").splitlines()
    assert [line.split()[-2] for line in printed] == model.predict(site.paths)["label"].tolist()


@pytest.mark.slow
def test_a_frozen_transformer_with_a_projection_is_written_in_both_precisions(pictures, tmp_path):
    import timm
    import torch

    torch.manual_seed(0)
    torch.save(timm.create_model("test_vit", img_size=64).state_dict(), tmp_path / "vit.pt")
    settings = {"frozen": True, "weights": str(tmp_path / "vit.pt"), "device": "cpu"}
    study = Study(pictures, "test_vit", "smoke", settings=settings)
    site = assess(load_model(study.export("ddmn", tmp_path / "model")), pictures / "a")
    file = export_onnx(site.model, tmp_path / "small.onnx", int8=True)  # it checks float32 itself
    assert b"MatMulInteger" in file.read_bytes()
    assert served(file, site) == pytest.approx(site.probabilities, abs=0.1)


@pytest.mark.slow
def test_the_file_abstains_as_predict_does_and_replaces_only_itself(pictures, tmp_path):
    from onnxruntime import InferenceSession

    study, file = small(pictures, steps=30), tmp_path / "model.onnx"
    model = load_model(study.export("erm", tmp_path / "model", rehearsal=study.rehearse()))
    file.write_bytes(b"mine")
    for place, message in (
        (file, "no export of this model"),
        (tmp_path / "model" / file.name, "beside"),
    ):
        with pytest.raises(UserError, match=message):
            export_onnx(model, place)
    assert file.read_bytes() == b"mine"
    file.unlink()
    export_onnx(model, file)
    with pytest.warns(UserWarning, match="not certified"):
        session = InferenceSession(export_onnx(model, file, abstain=0.9))
    images = np.concatenate([study.data.images[::9], np.zeros((1, 32, 32, 3), np.uint8)])
    accepted = session.run(["accepted"], {"images": images})[0]
    with pytest.warns(UserWarning):
        assert list(accepted) == [model.predict(each, 0.9)["accepted"][0] for each in images]
    assert accepted.any() and not accepted[-1]
    assert session.get_modelmeta().custom_metadata_map["certified"] == "false"


@pytest.mark.slow
@pytest.mark.parametrize(
    ("limit", "message"), [("LARGEST_SHARE", "next to nothing"), ("MOST_CHANGED", "other classes")]
)
def test_int8_is_checked_before_it_is_written(pictures, tmp_path, monkeypatch, limit, message):
    model = load_model(small(pictures).export("erm", tmp_path / "model"))
    monkeypatch.setattr(f"dgutils.model.onnx_file.{limit}", 0)
    with pytest.raises(UserError, match=message):
        export_onnx(model, tmp_path / "model.onnx", int8=True)
    assert not (tmp_path / "model.onnx").exists()


@pytest.mark.parametrize(
    ("method", "name", "message"),
    [
        ("gnndm", "model.onnx", "gradient descent for each image"),
        ("erm", "model.json", "ends in .onnx"),
    ],
)
def test_what_cannot_be_written_says_why(pictures, tmp_path, capsys, method, name, message):
    model = small(pictures).export(method, tmp_path / "model")
    assert main(["export", str(model), str(tmp_path / name)]) == 2
    assert message in capsys.readouterr().err and not (tmp_path / name).exists()
