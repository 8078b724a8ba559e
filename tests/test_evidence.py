"""The published rows, the scripts that add to them, and the reports that are built from them."""

import json
import re
import runpy
import shutil
from importlib import import_module
from urllib.parse import unquote

import matplotlib.pyplot as plt
import numpy as np
import pandas as pd
import pytest
from samples import BASELINES, assert_goes_beyond

from dgutils import claims, notebook
from dgutils.augment import FIXED_POLICIES
from dgutils.batch.notebook_files import SHIPPED
from dgutils.data.results import OUT_VARIABLE, PUBLISHED, ROOT, read_results
from dgutils.experiment.reference import read_derivation
from dgutils.methods import BUILT_IN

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
    whole = {"art_painting": 2048, "cartoon": 2344, "photo": 1670, "sketch": 3929}
    assert RUNS["correct"].map(len).equals(RUNS["target"].map(whole))


def test_the_table_on_office_31_follows_from_the_trials_that_were_chosen(tmp_path, monkeypatch):
    runs = read_results(PUBLISHED / "office-31.csv")
    trials = pd.read_csv(PUBLISHED / "office-31-trials.csv").fillna("")
    assert len(runs.merge(trials[trials["chosen"]], on=["method", "target", "variant"])) == len(
        runs
    )
    assert [100 * c.mean() for c in runs["correct"]] == pytest.approx(runs["accuracy"], abs=1e-3)
    monkeypatch.setenv(OUT_VARIABLE, str(tmp_path))
    leads = notebook.save_comparison(runs, "t").set_index("Method")["Lead over ERM"]
    manual = (ROOT / "docs" / "results.md").read_text("utf-8").replace("**", "")
    for method, *cells in pd.read_csv(tmp_path / "tables" / "t.csv").to_numpy():
        lead = leads.get(method, "")
        assert f"| `{method}` | {' | '.join(cells)} | {lead}" in manual


def test_the_manual_gives_each_new_sites_stored_figures_and_no_promise_was_broken():
    sites = pd.read_csv(PUBLISHED / "new-sites.csv").query("backbone == 'dinov2-small'")
    manual = (ROOT / "docs" / "results.md").read_text("utf-8")
    for site in sites.itertuples():
        estimate = f"{site.estimate:.1f} ({site.low:.0f} to {site.high:.0f})"
        assert (
            f"| {site.accuracy:.1f} | {'withheld' if np.isnan(site.low) else estimate} |" in manual
        )
    assert sites.query("accuracy < low or accuracy > high or accepted_accuracy < 98").empty
    assert sites["certified_held"].min() >= 95 and sites["foreign"].max() <= 5


def test_every_tuned_policy_goes_beyond_the_baselines_and_has_its_derivation():
    profiles = json.loads((PUBLISHED / "pacs-policies.json").read_bytes())
    assert profiles["laptop"].keys() == set(RUNS["target"])
    derivations = {d.reference: d for d in map(read_derivation, PUBLISHED.glob("derivations/*"))}
    references = RUNS.query("backbone == 'resnet18' and method == 'erm' and seed == 0")
    for _, run in references.query("variant == ''").iterrows():
        if policies := profiles.get(run["profile"], {}).get(run["target"]):
            assert_goes_beyond(policies["tuned"], FIXED_POLICIES["conservative"])
            assert json.dumps(policies) == json.dumps(derivations.pop(run["run_id"]).policies)
    assert not derivations


def test_the_features_are_those_of_published_runs():
    distances = pd.read_csv(PUBLISHED / "pacs-a-distances.csv")
    assert set(distances["run_id"]) <= set(RUNS["run_id"])
    [seed] = set(RUNS.merge(distances["run_id"])["seed"])
    search = pd.read_csv(PUBLISHED / "pacs-search-ablation.csv", index_col="Variant")
    same = RUNS.query(f"backbone == 'resnet18' and profile == 'laptop' and seed == {seed}")
    accuracy = same.query("variant == ''").set_index(["method", "target"])["accuracy"]
    for method in ("ddmn", "gnndm"):
        [row] = search[search.index.str.endswith(f"({method})")][accuracy[method].index].to_numpy()
        assert row == pytest.approx(accuracy[method].to_numpy(), abs=0.01)


def test_each_published_baseline_names_its_erm_and_fits_the_sources_nearly_as_well():
    assert RUNS["control"].equals(RUNS["method"].map(lambda name: BUILT_IN[name].control))
    runs = RUNS[RUNS["method"].isin(BASELINES)].query("backbone == 'resnet18' and variant == ''")
    same = ["backbone", "profile", "variant", "target", "seed"]
    pairs = runs.merge(RUNS, left_on=[*same, "control"], right_on=[*same, "method"])
    behind = (pairs["val_score_y"] - pairs["val_score_x"]).groupby(pairs["method_x"]).mean()
    assert len(behind) and behind.max() <= 3


def test_the_queue_knows_every_published_row(script):
    queue, results = script("pacs_queue"), script("publish_results")
    tasks = [*queue.tasks(), *queue.extra_tasks()]
    keys = [task.row_key(method) for task in tasks for method in task.missing([])]
    assert len(keys) == len(set(keys))
    # A key that the queue spelt differently from a real row would be trained for ever.
    assert set(map(results.key, results.rows(results.FILE))) <= set(keys)


def test_the_queue_publishes_each_run_as_it_ends_and_goes_on_after_a_kill(
    script, pictures, tmp_path, monkeypatch
):
    queue, results = script("pacs_queue"), script("publish_results")
    data = shutil.copytree(pictures, tmp_path / "pacs")
    for name in ("pacs.csv", "pacs.details.csv"):
        shutil.copy(PUBLISHED / name, tmp_path)
    file, settings = tmp_path / "pacs.csv", {"epochs": 2, "optimizer": "sgd", "lr": 1e-4}
    task = queue.Task("laptop", ("erm", "dascl"), "c", 0, "small-cnn", settings)

    def killed(*_):
        raise KeyboardInterrupt

    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("dgutils.realism.derive", killed)
        queue.work([task], str(data), file)
    assert task.missing(results.rows(file)) == ["dascl"]
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr("dgutils.Study.compare", killed)
        queue.work([task], str(data), file)
    assert "tuned" in json.loads((tmp_path / "pacs-policies.json").read_bytes())["laptop"]["c"]
    queue.work([task], str(data), file)
    assert task.missing(results.rows(file)) == []
    assert len(read_results(file)) == len(RUNS) + 2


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
    for page in ("README.md", "pacs/pacs_report.html", "tour/pacs_report.html"):
        text = (REPORTS / page).read_text("utf-8")
        assert f"rests on {len(RUNS)} runs" in text, "Run make publish."


def test_the_rendered_reports_are_whole_and_hold_no_private_path():
    tour = {path.stem for path in SHIPPED.glob("[0-9]*.py")}
    assert {path.stem for path in REPORTS.glob("tour/*.html")} == {"index", "pacs_report", *tour}
    assert [file for file in REPORTS.rglob("*") if file.stat().st_size > 2_000_000] == []
    for page in REPORTS.glob("*/*.html"):
        text = re.sub(r'"data:[^"]*"', "", page.read_text("utf-8"))
        assert not re.search(r'class="(failure|stderr)"|[\s"\'>]/(home|root|tmp|work)/', text), page
        assert set(re.findall("<dt>Data</dt> <dd>(.*?)<", text)) <= {"digits"}, page
        assert 'class="absent"' not in text, page
        for link, anchor in re.findall(r'href="(?!http)([^"#]*)#?([^"]*)', text):
            target = page.parent / (unquote(link) or page.name)
            assert target.is_file(), (page, link)
            assert not anchor or f'id="{unquote(anchor)}"' in target.read_text("utf-8"), anchor
        assert text.count("</table>") == len(
            re.findall(r'(?s)</table>(\s|</div>)*<p class="files', text)
        )
        assert text.count("<figure>") == text.count(">PDF</a></p></figure>"), page


def report_with(monkeypatch, **above_published):
    """What the PACS report says when the long runs are given these made-up scores."""
    printed = claims.printed("pacs").query("Backbone == 'resnet18'").set_index("Method")
    said, runs = [], RUNS.copy()
    for run in runs[
        (runs["profile"] == "paper") & runs["method"].isin(above_published)
    ].itertuples():
        score = printed.loc[run.method, run.target] + above_published[run.method]
        runs.loc[run.Index, "accuracy"] = score
        runs.at[run.Index, "correct"] = np.arange(run.n_target) < run.n_target * score / 100
    monkeypatch.setattr("dgutils.results.read_results", lambda _: runs)
    monkeypatch.setattr(notebook, "say", lambda *parts: said.append(" ".join(parts)))
    monkeypatch.setattr(plt, "show", lambda: plt.close("all"))
    with plt.rc_context():
        runpy.run_path(str(SHIPPED / "pacs_report.py"))
    return said


@pytest.mark.slow
def test_scores_like_the_papers_are_a_reproduction_and_each_verdict_says_what_it_rests_on(
    monkeypatch,
):
    said = report_with(monkeypatch, erm=0, dascl=0)
    assert "ERM and DASCL come within 1.5 points" in said[0]
    assert "DASCL's lead over ERM holds: 4.3 [" in said[0]
    assert "30 epochs, on all four targets, with one seed" in said[0]
    assert "more seeds could" not in said[0]
    assert any("rules out a DASCL that does nothing" in text for text in said)


@pytest.mark.slow
def test_the_report_would_say_so_if_dascl_had_lost(monkeypatch):
    said = report_with(monkeypatch, erm=-1.6, dascl=-6)
    assert "neither ERM nor DASCL comes within 1.5 points" in said[0]
    assert "DASCL's lead over ERM is not borne out" in said[0]
    assert "could yet put ERM on the other side of 1.5" in said[0]
    assert not any("rules out a DASCL that does nothing" in text for text in said)


@pytest.mark.slow
def test_the_markdown_summary_is_what_its_notebook_gives(script, tmp_path):
    text = script("build_reports").summary(tmp_path / "figures")
    committed = (REPORTS / "README.md").read_text("utf-8")
    number = r"[-+]?\d+\.\d+"
    assert re.sub(number, "", text) == re.sub(number, "", committed), "Run make publish."
    for lines in zip(text.splitlines(), committed.splitlines(), strict=True):
        ours, theirs = ([*map(float, re.findall(number, line))] for line in lines)
        # Another NumPy may draw the bootstrap differently, and so move an interval's last digit.
        drawn = re.search(
            "supported|reversed|than published|inconclusive|judged|interval", lines[1]
        )
        assert ours == pytest.approx(theirs, rel=0, abs=0.11 if drawn else 0), lines[1]
    assert {p.name for p in tmp_path.glob("figures/*")} == {
        p.name for p in REPORTS.glob("figures/*")
    }
