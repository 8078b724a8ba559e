import csv

import numpy as np
import pytest

from dgutils.data import results


def row(**changes):
    return dict.fromkeys(results.COLUMNS, "x") | changes


@pytest.fixture
def log(tmp_path, monkeypatch):
    monkeypatch.setenv(results.LOG_VARIABLE, str(tmp_path / "log"))
    return tmp_path / "log"


def test_outside_a_batch_nothing_is_written(tmp_path, monkeypatch):
    monkeypatch.delenv(results.LOG_VARIABLE, raising=False)
    monkeypatch.chdir(tmp_path)
    results.record(row(), trained=True)
    assert not list(tmp_path.iterdir())


def test_a_run_that_is_asked_for_twice_is_one_row(log):
    for run_id, trained in [("a", True), ("b", False), ("a", False)]:
        results.record(row(run_id=run_id), trained)
    found = [(run["run_id"], run["trained"]) for run in results.read_log(log)]
    assert found == [("a", True), ("b", False)]


def test_numpy_scalars_undefined_scores_and_a_cut_line(log):
    results.record(row(seed=np.int64(3), accuracy=np.float32(0.5), auc=float("nan")), True)
    log.write_text(log.read_text() + '{"data": "dig')
    [run] = results.read_log(log)
    assert (run["seed"], run["accuracy"], run["auc"]) == (3, 0.5, None)


def test_csv_has_the_promised_columns_and_no_formulas(tmp_path):
    targets = ["=1+1", "+x(1)", "-1+1", "-ve", "@x", 'é, "b"\nc']
    results.write_csv([row(target=t, auc=None, trained=True) for t in targets], tmp_path / "r.csv")
    with (tmp_path / "r.csv").open(encoding="utf-8", newline="") as file:
        rows = list(csv.DictReader(file))
    assert ", ".join(rows[0]) == (
        "data, backbone, profile, method, variant, target, seed, val_score, accuracy, "
        "balanced_accuracy, auc, n_target, seconds, device, run_id"
    )
    assert [r["target"] for r in rows] == ["'=1+1", "'+x(1)", "'-1+1", "-ve", "'@x", 'é, "b"\nc']
    assert rows[0]["auc"] == ""


def test_results_are_read_back_as_they_were_written(tmp_path):
    correct = np.arange(11) % 3 == 0
    numbers = dict.fromkeys(["val_score", "accuracy", "balanced_accuracy", "seconds"], 36.5)
    run = row(
        target="=007", seed=2, n_target=11, auc=None, correct=results.pack(correct), **numbers
    )
    results.write_csv([run], tmp_path / "results.csv")
    results.write_csv([run], tmp_path / "details.csv", results.DETAILS)
    [found] = results.read_results(tmp_path / "results.csv").to_dict("records")
    assert (found["target"], found["seed"], found["accuracy"]) == ("=007", 2, 36.5)
    assert np.isnan(found["auc"]) and found["correct"].tolist() == correct.tolist()
