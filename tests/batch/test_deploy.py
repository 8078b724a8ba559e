"""A report and the model beside it belong together, and the page is fair to the data."""

import io
import json
import re
import shutil
import subprocess
from base64 import b64decode

import numpy as np
import pytest
from filelock import FileLock
from PIL import Image
from samples import draw

from dgutils import load_model
from dgutils.batch.files import read_batch
from dgutils.cli import main
from dgutils.data.results import read_results

QUICK = ["backbone=small-cnn", "profile=smoke", "methods=erm"]


def deploy(data, out, *settings):
    options = [f"--set={value}" for value in (*QUICK, *settings)]
    return main(["run", "deploy", f"--data={data}", f"--out={out}", *options])


@pytest.fixture(scope="module")
def deployed(tmp_path_factory):
    """Chinese classes, of which only one domain has the third. No usual font can draw that one."""
    root = tmp_path_factory.mktemp("deployed")
    draw(root / "images", ["photo", "sketch"], ["狗", "吉他", "\U00030ede"])
    shutil.rmtree(root / "images" / "photo" / "\U00030ede")
    for file in (root / "images" / "sketch" / "狗").glob("1?.png"):  # so that the two scores differ
        file.unlink()
    with pytest.MonkeyPatch.context() as patch:  # a forked kernel would hide an import's warning
        patch.setattr("jupyter_client.launcher.Popen", subprocess.Popen)
        assert deploy(root / "images", root / "out", "steps=30") == 0
    return root, (root / "out" / "09_your_data.html").read_text(encoding="utf-8")


@pytest.mark.slow
def test_names_in_any_script_are_left_to_the_browser_without_warnings(deployed):
    root, html = deployed
    figures = re.findall('data:image/svg.xml;base64,([^"]*)', html)
    assert ">吉他</text>" in b64decode(figures[0]).decode()
    assert 'class="stderr"' not in html and str(root) not in html


@pytest.mark.slow
def test_a_class_that_could_not_be_taught_is_no_weak_spot(deployed):
    html = deployed[1]
    assert "With sketch left out, \U00030ede had no training images" in html
    failures = html[html.index('<h2 id="Where-does') : html.index('<h2 id="Refit')]
    assert "weakest spot is" in failures and "\U00030ede" not in failures


@pytest.mark.slow
def test_no_deploy_loses_the_model_that_was_there(deployed, tmp_path, capsys):
    out = shutil.copytree(deployed[0] / "out", tmp_path / "out")
    (draw(tmp_path / "other", each=6) / "a" / "dots" / "cut.png").touch()
    assert deploy(tmp_path / "other", out) == 1
    assert "狗" in load_model(out).class_names
    assert "is from an earlier run" in (out / "index.html").read_text(encoding="utf-8")
    assert not holding(out, tmp_path)

    (out / "model" / "model.onnx").touch()
    assert deploy(tmp_path / "other", out) == 2 and "(model.onnx)" in capsys.readouterr().err
    (out / "model" / "model.onnx").unlink()
    arguments = [f"--set={value}" for value in (*QUICK, "skip_unreadable=true")]
    command = ["run", "deploy", f"--data={tmp_path / 'other'}", f"--out={out}", "--no-images"]
    assert main([*command, *arguments]) == 0 and "model-earlier-1" in capsys.readouterr().out
    assert "狗" in load_model(out / "model-earlier-1").class_names
    html = (out / "09_your_data.html").read_text(encoding="utf-8")
    assert "images are left out" in html and "your own images.</strong>" not in html
    sheet = Image.open(io.BytesIO(b64decode(re.findall('image/png;base64,([^"]*)', html)[0])))
    assert np.ptp(np.asarray(sheet.convert("RGB")), axis=2).max() < 20  # the data is tinted


@pytest.mark.slow
def test_a_report_says_that_it_shows_images_and_not_where_they_lie(deployed):
    root, html = deployed
    assert "your own images.</strong>" in html and not holding(root / "out", root)


def holding(report, path):
    return [f for f in report.rglob("*") if f.is_file() and str(path).encode() in f.read_bytes()]


@pytest.mark.slow
def test_the_page_opens_with_the_answer_which_the_index_and_the_model_repeat(deployed):
    root, html = deployed
    held_out = load_model(root / "out").card["held_out"]
    rows = read_results(root / "out" / "results.csv").set_index("target")
    assert held_out["accuracy"] == pytest.approx(rows["accuracy"].to_dict(), abs=1e-3)
    plain, balanced = rows[["accuracy", "balanced_accuracy"]].mean()
    assert "so read balanced accuracy" in html and abs(balanced - plain) > 1
    assert f"Expect about {balanced:.0f}% balanced accuracy" in html
    assert re.search("<h2.*?>(.*?)</h2>", html)[1] == "The answer"
    for page in (html, (root / "out" / "index.html").read_text(encoding="utf-8")):
        assert (
            f"Expect about {load_model(root / 'out').card['expected_score']:.0f}%" in page
            and "Stage 1" not in page
        )
    for name in ("suspected-labels", "near-duplicates"):
        assert (root / "out" / f"{name}.csv").read_text("utf-8").startswith("path,domain,label,")


@pytest.mark.slow
def test_assess_writes_a_report_on_a_site_with_a_few_labels(deployed, tmp_path, capsys):
    site = (
        draw(tmp_path, ["site"], ["吉他", "狗", "unlabelled"], each=3, seed=7) / "site"
    )  # swapped
    command = ["assess", str(deployed[0] / "out"), str(site), "--json"]
    assert main([*command, f"--out={tmp_path / 'out'}"]) == 0
    found = json.loads(capsys.readouterr().out)
    assert (found["images"], found["labelled"], found["accuracy"]) == (9, 6, 0)
    html = (tmp_path / "out" / "12_new_site.html").read_text(encoding="utf-8")
    assert html.count("<figure>") == 4 and "twenty labelled" in html
    assert not holding(tmp_path / "out", tmp_path)
    assert "\nunlabelled/" in (tmp_path / "out" / "worth-labelling.csv").read_text("utf-8")
    assert main([*command, f"--out={deployed[0] / 'out'}"]) == 2


@pytest.mark.slow
def test_many_domains_are_rehearsed_in_groups(tmp_path, capsys):
    data = draw(tmp_path / "data", map(str, range(12)), each=3)
    assert deploy(data, tmp_path / "out", "most_folds=2", "steps=30") == 0
    assert len(load_model(tmp_path / "out").card["held_out"]["scores"]) == 12
    assert "12 domains were left out in 2 groups" in (
        tmp_path / "out" / "09_your_data.html"
    ).read_text("utf-8")
    assert "Expect about" in capsys.readouterr().out


def test_a_folder_takes_one_batch_at_a_time(pictures, tmp_path, capsys):
    with FileLock(tmp_path / ".writing"):
        assert deploy(pictures, tmp_path) == 2
    assert "Another batch is writing" in capsys.readouterr().err
    assert not list(tmp_path.glob("[!.]*"))


def test_each_page_of_a_batch_has_its_own_model(tmp_path):
    text = "notebooks: [01_bounds, {notebook: 09_your_data, grid: {seeds: [0, 1]}}]"
    (tmp_path / "two.yaml").write_text(text)
    models = [job.model for job in read_batch(str(tmp_path / "two.yaml"), {}).jobs]
    assert models == ["", "model-09_your_data-seed-0", "model"]


def test_a_line_break_in_an_export_does_not_make_pages_share_a_model(tmp_path):
    cells = '# %% tags=["parameters"]\nseeds = [0]\n# %%\nstudy.export(\n "erm",\n {},\n)'
    (tmp_path / "two.yaml").write_text("notebooks: [{notebook: mine, grid: {seeds: [0, 1]}}]")
    for folder in ("notebook.model_folder()", 'notebook.output_folder()\n / "model"'):
        (tmp_path / "mine.py").write_text(cells.format(folder))
        models = [job.model for job in read_batch(str(tmp_path / "two.yaml"), {}).jobs]
        assert models == ["model-mine-seed-0", "model"]
