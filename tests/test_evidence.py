"""The published rows, the scripts that add to them, and the reports that are built from them."""

import re
import shutil
from importlib import import_module

import pandas as pd
import pytest

from dgutils.batch import SHIPPED
from dgutils.results import PUBLISHED, ROOT, read_results

RUNS = read_results(PUBLISHED / "pacs.csv")
REPORTS = ROOT / "reports"


@pytest.fixture
def script(monkeypatch):
    monkeypatch.syspath_prepend(ROOT / "scripts")
    return import_module


def test_each_published_accuracy_follows_from_its_predictions():
    assert RUNS["run_id"].is_unique
    recomputed = [100 * correct.mean() for correct in RUNS["correct"]]
    assert recomputed == pytest.approx(RUNS["accuracy"].tolist(), abs=1e-3)


def test_the_features_are_those_of_published_runs():
    distances = pd.read_csv(PUBLISHED / "pacs-a-distances.csv")
    assert set(distances["run_id"]) <= set(RUNS["run_id"])
    search = pd.read_csv(PUBLISHED / "pacs-search-ablation.csv", index_col="Variant")
    first = RUNS.query("backbone == 'resnet18' and profile == 'laptop' and seed == 0")
    accuracy = first.query("variant == ''").set_index(["method", "target"])["accuracy"]
    for method, ending in {"ddmn": "(ddmn)", "gnndm": "(gnndm)", "erm+aug": "augmentation"}.items():
        [row] = search[search.index.str.endswith(ending)][accuracy[method].index].to_numpy()
        assert row == pytest.approx(accuracy[method].to_numpy(), abs=0.01)


def test_the_queue_skips_published_rows_and_finishes_seed_0_first(script):
    queue, results = script("pacs_queue"), script("publish_results")
    everything = queue.left([])
    first_seeds = [task.seeds[0] for task in everything]
    assert first_seeds == sorted(first_seeds)
    rows = [dict(zip(results.KEY, key, strict=True)) for t in everything for key in t.row_keys()]
    assert queue.left(rows) == []
    assert queue.left(rows[:-1]) == everything[-1:]
    # A key that the queue spelt differently from a real row would be trained for ever.
    published = [row for row in results.rows(results.FILE) if row["profile"] == "laptop"]
    assert set(map(results.key, published)) <= set(map(results.key, rows))


def test_publishing_replaces_one_row_and_leaves_the_others_to_the_byte(script, tmp_path):
    results = script("publish_results")
    for name in ("pacs.csv", "pacs.details.csv"):
        shutil.copy(PUBLISHED / name, tmp_path)
    before = results.rows(file := tmp_path / "pacs.csv")
    again = before[0] | {"seconds": "1.5"}
    results.publish([again, again | {"profile": "smoke"}, again | {"data": "digits"}], file)
    assert results.rows(file) == [again, *before[1:]]


def test_the_readme_and_the_reports_show_the_published_rows(script):
    assert f"\n\n{script('build_reports').headline()}\n\n" in (ROOT / "README.md").read_text(
        "utf-8"
    )
    count = (RUNS["profile"] == "laptop").sum()
    for page in ("README.md", "pacs/pacs_report.html"):
        assert f"rests on {count} runs" in (REPORTS / page).read_text("utf-8"), "Run make publish."


def test_the_rendered_reports_are_whole_and_hold_no_private_path():
    tour = {path.stem for path in SHIPPED.glob("[0-9]*.py")}
    assert {path.stem for path in REPORTS.glob("tour/*.html")} == {"index", *tour}
    for page in REPORTS.glob("*/*.html"):
        text = re.sub(r'"data:[^"]*"', "", page.read_text("utf-8"))
        assert not re.search(r'class="(failure|stderr)"|[\s"\'>]/(home|root|tmp|work)/', text), page
        assert set(re.findall("<dt>Data</dt> <dd>(.*?)<", text)) <= {"digits"}, page
        for link in re.findall(r'href="(?!http)([^"#]+)', text):
            assert (page.parent / link).is_file(), (page, link)


def test_the_markdown_summary_is_what_its_notebook_gives(script, tmp_path):
    text = script("build_reports").summary(tmp_path / "figures")
    # Another NumPy may draw the bootstrap differently, and so move an interval's last digit.
    ours, committed = (
        re.sub(r"[-+]?\d+\.\d+", "", each)
        for each in (text, (REPORTS / "README.md").read_text("utf-8"))
    )
    assert ours == committed, "Run make publish."
    assert {p.name for p in tmp_path.glob("figures/*")} == {
        p.name for p in REPORTS.glob("figures/*")
    }
