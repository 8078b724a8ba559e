"""The shipped notebooks: their files, and one execution of each at the smoke profile."""

import csv
import re

import jupytext
import nbformat
import pytest
from jupytext.compare import compare_notebooks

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
