"""The tables for a paper, from rows whose answers can be worked by hand."""

import numpy as np
import pandas as pd
import pytest
from samples import compiled, draw, small

from dgutils import claims, notebook
from dgutils.data.results import OUT_VARIABLE, pack


@pytest.fixture(autouse=True)
def tables(tmp_path, monkeypatch):
    monkeypatch.setenv(OUT_VARIABLE, str(tmp_path))
    return tmp_path / "tables"


def rows(method, scores, **changes):
    """For each target, each seed's accuracy on 1,000 images."""
    fixed = {"data": "pets", "backbone": "resnet18", "profile": "paper", "method": method}
    fixed |= {"variant": "", "val_score": 90.0, "auc": None, "n_target": 1000}
    return [
        fixed
        | {"target": target, "seed": seed, "accuracy": score, "balanced_accuracy": score}
        | {"correct": pack(np.arange(1000) < 10 * score), "run_id": f"{method}{target}{seed}"}
        | changes
        for target, seeds in scores.items()
        for seed, score in enumerate(seeds)
    ]


ERM = rows("erm", {"a": [60, 62, 64], "b": [80, 80, 80]})


def saved(*runs):
    leads = notebook.save_comparison(pd.DataFrame(sum(runs, [])), "t")
    return leads.set_index("Method") if len(leads) else leads


def test_means_standard_errors_the_best_and_the_caption(tables):
    saved(ERM, rows("mine", {"a": [70, 71, 72], "b": [77, 80, 83]}))
    text = (tables / "t.tex").read_text("utf-8")
    assert r"erm & 62.0 $\pm$ 1.2 & \textbf{80.0 $\pm$ 0.0} & 71.0 $\pm$ 0.6 \\" in text
    assert r"\textbf{71.0 $\pm$ 0.6} & \textbf{80.0 $\pm$ 1.7} & \textbf{75.5 $\pm$ 1.2}" in text
    assert "standard error over 3 seeds" in text and "fixed, with no search" in text


def test_a_score_without_a_rival_is_not_bold(tables):
    saved(ERM, rows("mine", {"a": [70, 71, 72]}))
    text = (tables / "t.tex").read_text("utf-8")
    assert r"erm & 62.0 $\pm$ 1.2 & 80.0 $\pm$ 0.0 & 71.0 $\pm$ 0.6 \\" in text
    assert r"mine & \textbf{71.0 $\pm$ 0.6} &" in text


def test_any_method_gets_a_verdict_against_erm():
    better = rows("better", {"a": [70, 73, 74], "b": [90, 89, 90]})
    worse = rows("worse", {"a": [50, 53, 54], "b": [70, 69, 70]})
    level = rows("level", {"a": [63, 60, 64], "b": [79, 82, 78]})
    leads = saved(ERM, better, worse, level)
    assert list(leads["Verdict"]) == ["supported", "reversed", "inconclusive"]
    assert [text.split()[0] for text in leads["Lead over ERM"]] == ["10.0", "-10.0", "0.0"]
    among_three, alone = (each["Detectable"]["better"] for each in (leads, saved(ERM, better)))
    assert float(among_three) > float(alone)  # by Holm's rule


def test_a_search_is_one_row_whatever_it_chose_for_each_target(tables):
    search = "steps=9; trials=20; selection=leave-one-source-out"
    runs = [*ERM, *rows("mine", {"a": [70] * 3, "b": [70] * 3})]
    leads = saved([run | {"variant": f"lr={run['target']}", "search": search} for run in runs])
    assert list(leads.index) == ["mine"] and len(pd.read_csv(tables / "t.csv")) == 2
    text = (tables / "t.tex").read_text("utf-8")
    assert "resnet18 and steps=9," in text and "20 trials was chosen by leaving out each" in text


def test_in_a_grid_each_row_meets_the_erm_with_its_settings(tables):
    grid = {("erm", 1): 50, ("erm", 2): 60, ("mine", 1): 51, ("mine", 2): 63}
    leads = saved(*(rows(m, {"a": [s]}, variant=f"lr={lr}") for (m, lr), s in grid.items()))
    assert [text.split()[0] for text in leads["Lead over ERM"]] == ["1.0", "3.0"]
    assert set(leads["Interval covers"]) == {"images"}
    text = (tables / "t.tex").read_text("utf-8")
    assert "from 1 seed" in text and "would select on the target" in text and r"\pm" not in text


def test_where_auc_chose_the_checkpoints_it_is_what_is_compared(tables):
    def by_auc(method, areas):
        runs = rows(method, {"a": [90] * 3}, variant="metric=auc")
        return [run | {"auc": area} for run, area in zip(runs, areas, strict=True)]

    leads = saved(by_auc("erm", [60, 61, 62]), by_auc("mine", [70, 72, 74]))
    assert list(leads.loc["mine"][:2]) == ["11.0 [8.5, 13.5]", "supported"]
    assert r"\caption{AUC" in (tables / "t.tex").read_text("utf-8")


def test_a_rare_class_gives_every_table_and_verdict_the_same_difference_in_auc(tmp_path):
    data = draw(draw(tmp_path / "d", "ab", ["no"], each=90), "ab", ["no", "yes"], each=22)
    study = small(data, image_limit=None, steps=2, lr=1e-5, policy="none", contrastive_weight=5)
    study.seeds = (0, 1)
    results = study.compare(["erm", "dascl"])
    expected, [group] = notebook.gain(study, "dascl", "erm", "auc"), claims.groups(results).values()
    judged = claims.judge(group, *group["arm"].unique()[::-1])
    assert judged["Lead"] == pytest.approx(expected, abs=1e-3)
    assert judged["Means"].endswith(f"{results.groupby('method')['auc'].mean()['erm']:.2f}")
    assert notebook.save_comparison(results)["Lead over ERM"][0] == str(judged["Lead"])


def test_long_runs_with_one_seed_have_one_interval_on_the_page_and_in_the_files():
    short = [run | {"profile": "laptop"} for run in ERM]
    runs = pd.DataFrame(short + rows("erm", {"a": [60]}) + rows("dascl", {"a": [64]}))
    group = claims.groups(runs)["pets", "resnet18", "paper"]
    page = claims.verdicts(group)["Lead"][0]
    assert page.high - page.low > 10
    for given in (runs, group):
        assert notebook.save_comparison(given)["Lead over ERM"][0] == str(page)


def test_awkward_names_and_missing_runs_compile(tables):
    name = r"[a]_&%$#{}~^\input{x}"
    saved(ERM, rows(name, {"a": [50], name: [1, 2]}), rows("worse", {"a": [1, 2, 3]}))
    assert r"\input{x}" in compiled(tables / "t.tex")
    assert "reversed" in compiled(tables / "t-against-erm.tex")
