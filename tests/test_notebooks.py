"""The shipped notebooks: their files, and one execution of each at the smoke profile."""

import csv
import os
import re
import subprocess
import sys

import jupytext
import nbformat
import pytest
from jupytext.compare import compare_notebooks
from samples import draw

from dgutils.batch import SHIPPED
from dgutils.cli import main
from dgutils.page import Page, tags

NAMES = sorted({path.stem for end in ("py", "ipynb") for path in SHIPPED.glob(f"*.{end}")})
TOUR = [name for name in NAMES if name[:2].isdigit()]


def saved(name):
    return nbformat.read(SHIPPED / f"{name}.ipynb", as_version=4)


@pytest.mark.parametrize("name", NAMES)
def test_the_pair_agrees(name):
    compare_notebooks(jupytext.read(SHIPPED / f"{name}.py"), saved(name), fmt="py:percent")
    assert saved(name).metadata.jupytext.formats == "ipynb,py:percent"
    assert saved(name).metadata.kernelspec.name == "python3"


@pytest.mark.parametrize("name", NAMES)
def test_there_is_one_parameters_cell_and_no_output(name):
    cells = saved(name).cells
    assert sum("parameters" in tags(cell) for cell in cells) == 1
    assert not any(cell.get("outputs") or cell.get("execution_count") for cell in cells)


@pytest.mark.parametrize("name", NAMES)
def test_there_is_a_title_and_all_the_tex_converts(name):
    page = Page(SHIPPED, {})
    for cell in saved(name).cells:
        if cell.cell_type == "markdown":
            page.add(cell)
    assert page.title
    assert re.findall(r'<code class="tex-error".*|.*\$.*', "".join(page.blocks)) == []


@pytest.fixture(scope="session")
def tour(tmp_path_factory):
    out = tmp_path_factory.mktemp("tour")
    return main(["run", "--set", "profile=smoke", "--out", str(out)]), out


@pytest.mark.parametrize("name", TOUR)
def test_the_notebook_runs_to_its_end(tour, name):
    html = (tour[1] / f"{name}.html").read_text(encoding="utf-8")
    assert re.findall('<(?:p class="failure"|code class="tex-error").*', html) == []
    assert '<p class="finding">' in html
    assert "<figure>" in html


def test_the_tour_succeeds_and_leads_with_its_results(tour):
    status, out = tour
    assert status == 0
    assert {path.stem for path in out.glob("*.html")} == {"index", *TOUR}
    assert re.search("<h2>(.*)</h2>", (out / "index.html").read_text("utf-8"))[1].startswith(
        "Results"
    )


@pytest.mark.parametrize(
    ("batch", "values", "written"),
    [
        ("deploy", ["methods=erm,dascl"], ["model/model.json", "results.csv"]),
        ("vlcs", ["methods=gnndm"], ["07_ablations.html"]),
        ("pacs", ["methods=dascl", "policy=weak", "projector=128"], ["07_ablations.html"]),
        ("chest-xray", ["methods=dascl", "policy=weak"], ["tables/table-V.tex"]),
        ("speed", [], ["speed.json"]),
    ],
)
def test_a_shipped_batch_runs_on_stand_in_data(tmp_path, batch, values, written):
    classes = ("sick", "well") if batch == "chest-xray" else ("=1+1", "<script>", "$x^$")
    data = draw(tmp_path / "stand-in", ("_a", "$b^$", "<c>"), classes)
    values = ["profile=smoke", "backbone=small-cnn", "seeds=0", *values]
    values += ["targets=_a"] * (batch != "deploy")
    out = tmp_path / "out"
    arguments = [batch, f"--data={data}", f"--out={out}", *(f"--set={value}" for value in values)]
    assert main(["run", *arguments]) == 0
    assert all((out / name).stat().st_size for name in written)
    for page in out.glob("*.html"):
        assert not re.search("<script|<c>", page.read_text(encoding="utf-8"))


def test_plain_papermill_takes_parameters_as_text(tmp_path):
    values = {"profile": "smoke", "methods": "[erm, dascl]", "targets": "mnist", "seeds": "0"}
    command = [sys.executable, "-m", "papermill", SHIPPED / "03_dascl.ipynb", "out.ipynb"]
    command += [word for pair in values.items() for word in ("-p", *pair)]
    environment = os.environ | {"JUPYTER_PREFER_ENV_PATH": "1"}
    subprocess.run(command, cwd=tmp_path, env=environment, check=True)
    assert "It is ahead on" in (tmp_path / "out.ipynb").read_text(encoding="utf-8")


def test_compare_trains_once_and_then_reads_the_store(tmp_path, capsys):
    values = ["profile=smoke", "targets=mnist", "seeds=7", "methods=erm"]
    command = ["run", "compare", "--out", str(tmp_path), *(f"--set={value}" for value in values)]
    tables = []
    for counts in ("1 trained, 0 from the store", "0 trained, 1 from the store"):
        assert main(command) == 0
        assert counts in capsys.readouterr().out
        tables.append((tmp_path / "results.csv").read_text())
    assert tables[0] == tables[1]
    [row] = csv.DictReader(tables[0].splitlines())
    assert (row["method"], row["target"], row["seed"], row["variant"]) == ("erm", "mnist", "7", "")
