"""`dgutils run search`, from the command to the table."""

import re

import pandas as pd
import pytest
from samples import compiled

from dgutils import claims
from dgutils.cli import main
from dgutils.data.results import read_results


@pytest.fixture
def search(pictures, tmp_path, new_home, capsys):
    new_home()

    def search(*arguments, status=0):
        values = ["backbone=small-cnn", "profile=smoke", "methods=erm,coral", "targets=c"]
        command = ["run", "search", f"--data={pictures}", f"--out={tmp_path / 'out'}"]
        command += [f"--set={value}" for value in (*values, "trials=3", "seeds=0,1")]
        assert main([*command, *arguments]) == status
        return "".join(capsys.readouterr())

    return search


@pytest.mark.slow
def test_one_command_gives_the_trials_and_the_table_and_then_resumes(search, tmp_path):
    out = tmp_path / "out"
    assert "Left to compute: 15," in search("--dry-run")
    output = search("--jobs=6")
    assert "Trials: 9 trained, 0 from the store. Runs: 6 trained" in output
    assert "(coral, c, trials 1/2): done" in output and "FAILED" not in output
    trials, results = pd.read_csv(out / "trials.csv").fillna(""), read_results(out / "results.csv")
    assert list(trials) == ["method", "target", "trial", "variant", "val_score", "chosen"]
    assert list(trials["trial"]) == [0, 1, 2] * 3 and set(trials["variant"][::3]) == {""}
    chosen = trials[trials["chosen"]].merge(results, on=["method", "target", "variant"])
    assert len(chosen) == len(results) == 6
    [group] = claims.groups(results).values()
    assert set(group["arm"]) == {"erm", "coral", "erm+balanced"}

    printed = compiled(out / "tables" / "methods-compared.tex")
    assert "best of 3 trials" in printed and "over 2 seeds" in printed
    assert f"coral {results.groupby('method')['accuracy'].mean()['coral']:.1f}" in printed
    index = (out / "index.html").read_text("utf-8")
    links = re.findall('href="(tables/.*?|trials.csv)"', index)
    assert len(links) == 7 and all((out / link).is_file() for link in links)
    assert "Does it beat ERM?" in index and "DASCL" not in index
    assert "<td>erm+balanced</td>" in index

    assert "Every run is stored" in search("--dry-run")
    assert "Trials: 0 trained, 1 from the store." in search("--set=methods=coral", "--set=trials=1")


@pytest.mark.parametrize(
    ("value", "message"),
    [
        ("trials=many", "trials is a whole number"),
        ("selection=oracle", "Unknown selection"),
        ("methods=fishr", "see docs/adding-a-method.md"),
    ],
)
def test_a_wrong_search_is_refused_before_any_page(search, tmp_path, value, message):
    assert message in search(f"--set={value}", status=2)
    assert not (tmp_path / "out").exists()


def test_a_users_own_trials_csv_is_not_written_over(search, tmp_path):
    (tmp_path / "out").mkdir()
    (tmp_path / "out" / "trials.csv").write_text("mine")
    assert "not part of a report" in search(status=2)
