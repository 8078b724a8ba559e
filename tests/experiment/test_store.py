"""A damaged store is rebuilt or named, and `dgutils store` deletes only what can be rebuilt."""

import os

import numpy as np
import pytest
from samples import same_weights, small

from dgutils import UserError
from dgutils.cli import main
from dgutils.data.home import home, locked


@pytest.fixture
def frozen(pictures, trained_weights, new_home):
    new_home()
    return lambda: small(pictures, frozen=True, weights=trained_weights)


def cut(file, share):
    os.truncate(file, int(share * file.stat().st_size))


@pytest.mark.parametrize("share", [0, 0.01, 0.9])
def test_cut_features_and_backbones_are_rebuilt(frozen, share):
    network = frozen().run("erm", "c").network()
    features = network.embed(frozen().images("c"))
    for file in [*home().glob("cache/*/features-*/*"), *home().glob("runs/body-*/*")]:
        cut(file, share)
    assert same_weights(frozen().run("erm", "c").network(), network)
    assert np.array_equal(network.embed(frozen().images("c")), features)


@pytest.mark.parametrize("share", [0, 0.9])
@pytest.mark.parametrize("name", ["arrays.npz", "weights.safetensors", "run.json"])
def test_a_cut_file_of_a_run_is_named(frozen, name, share):
    cut(file := frozen().run("erm", "c").folder / name, share)
    with pytest.raises(UserError, match=f"{file} is damaged.*Delete its folder"):
        run = frozen().run("erm", "c")
        _ = run.arrays, run.network()
    assert file.exists()


def test_pruning_keeps_results_progress_and_what_is_not_ours(frozen, capsys):
    scores = frozen().run("erm", "c").record["scores"]
    for name in ["cache/mine", "unfinished/1", "runs/.draft-new", "runs/.draft-old"]:
        (home() / name).mkdir(parents=True)
        (home() / name / "file").write_bytes(bytes(2 * 10**6))
    os.utime(home() / "runs/.draft-old", (0, 0))

    def files():
        return {str(p.relative_to(home())) for p in home().glob("[!l]*/**/*") if p.is_file()}

    before = files()
    assert main(["store"]) == 0
    lines = [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]
    assert {"Unfinished runs 1 2.0 MB", "Abandoned drafts 1 2.0 MB *"} <= set(lines)
    assert [line.split()[1] for line in lines if line.startswith(("Runs", "Features"))] == [
        "1",
        "3",
    ]
    with locked("a-run"):
        assert main(["store", "--prune"]) == 2
    assert files() == before
    assert main(["store", "--prune"]) == 0
    assert files() == {name for name in before if "cache/v1" not in name and "-old" not in name}
    assert frozen().is_stored("erm", "c", 0)
    assert frozen().run("erm", "c").record["scores"] == scores
