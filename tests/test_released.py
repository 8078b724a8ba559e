"""The two promises: programs written against a release run, and what it stored opens."""

import json
import pickle
import re
import tarfile
from contextlib import chdir
from importlib import import_module
from pathlib import Path

import pandas as pd
import pytest
import torch
from dgutils.results import COLUMNS, read_results
from dgutils.store import Run
from PIL import Image
from released import surface

import dgutils
from dgutils import Study, cli, load_model
from dgutils.experiment.reference import read_derivation
from dgutils.methods.gnndm import SearchingNetwork
from dgutils.model import assess
from dgutils.settings.schema import NEWER, Settings

RELEASED = Path(__file__).parent / "released"
FIRST, *LATER = sorted(path.stem for path in RELEASED.glob("*.json"))
# Changed since. No page of a release showed these, or the arguments that they have lost.
CHANGED = re.compile(
    r"borrowed_interval|paired_bootstrap|auc_interval|Rehearsal.calibration|Calibration.fitted"
    r"|(Rehearsal|Assessment|Model).__init__"
)


@pytest.fixture(scope="module", params=[FIRST, *LATER])
def release(request):
    return request.param


@pytest.fixture
def stored(release, tmp_path, monkeypatch):
    with tarfile.open(RELEASED / f"{release}.tar.xz") as archive:
        archive.extractall(tmp_path, filter="data")
    monkeypatch.setenv("DGUTILS_HOME", str(tmp_path / "home"))
    return tmp_path


def accepts(now, then):
    """Whether every call that suited the arguments `then` suits those `now`."""

    def positional(arguments):
        return [name.rstrip("=") for name in arguments if not name.startswith(("keyword ", "*"))]

    old, new = ({name.removeprefix("keyword ") for name in each} for each in (then, now))
    kept = all(name in new or f"{name}=" in new for name in old)
    optional = all(name.endswith("=") or name.startswith("*") for name in new - old)
    return kept and optional and positional(now)[: len(positional(then))] == positional(then)


def test_a_broken_signature_would_be_noticed():
    then = ["a", "b=", "keyword c="]
    assert accepts(["a=", "b=", "d=", "c=", "**more"], then)
    for now in (["a", "c="], ["a", "b", "c="], ["a", "c=", "b="], [*then, "keyword d"]):
        assert not accepts(now, then)


def test_every_public_name_still_takes_its_arguments(release):
    then = json.loads((RELEASED / f"{release}.json").read_bytes())
    names, keywords = surface.names(), surface.keywords()
    then["names"] = {name: old for name, old in then["names"].items() if not CHANGED.search(name)}
    assert not then["names"].keys() - names.keys()
    assert [name for name, old in then["names"].items() if not accepts(names[name], old)] == []
    assert [name for name, old in then["keywords"].items() if set(old) - set(keywords[name])] == []


def test_stored_runs_open_and_predict_the_same(stored):
    study, methods = Study(stored / "images", "small-cnn", "smoke"), set()
    for file in stored.glob("home/runs/*/run.json"):
        run = Run(file.parent, json.loads(file.read_bytes()), "cpu")
        network = run.network()
        if "target_probabilities" in run.arrays:  # which the realism test's reference lacks
            methods.add(run.record["method"])
            assert len(run.history.losses) == run.settings.steps
            with torch.no_grad():
                found = network(study.images("c").batch()).softmax(dim=1).numpy()
            assert found == pytest.approx(run.arrays["target_probabilities"], abs=5e-3)
    assert methods >= {"erm", "dascl", "ddmn", "gnndm"}


def test_exported_models_predict_the_same(stored):
    predictions = {file.stem: pd.read_csv(file) for file in stored.glob("models/*.csv")}
    assert predictions.keys() >= {"erm", "dascl", "ddmn", "gnndm"}
    for name, expected in predictions.items():
        with chdir(stored):
            found = load_model(f"models/{name}", "cpu").predict("images/c")
        columns = [column for column in expected if column.startswith("p_")]
        assert found[columns].to_numpy() == pytest.approx(expected[columns].to_numpy(), abs=5e-3)
        assert found["novelty"].to_numpy() == pytest.approx(expected["novelty"], rel=0.01, abs=0.06)


def test_a_model_of_the_removed_erm_names_opens_as_the_plain_network_that_it_is(stored):
    folder, images = stored / "models" / "erm", stored / "images" / "c"
    expected = load_model(folder, "cpu").predict(images)
    card = json.loads((folder / "model.json").read_bytes())
    card |= {"method": "erm+names", "registered": False}
    (folder / "model.json").write_text(json.dumps(card))
    pd.testing.assert_frame_equal(load_model(folder, "cpu").predict(images), expected)


@pytest.mark.parametrize("release", LATER)
@pytest.mark.filterwarnings("ignore:The threshold is not certified")
def test_a_calibrated_model_still_assesses_adapts_and_abstains(stored, capsys):
    model, site = str(stored / "models" / "calibrated"), stored / "images" / "c"
    expected, found = pd.read_csv(f"{model}.csv"), assess(load_model(model, "cpu"), site)
    assert found.probabilities == pytest.approx(expected.filter(like="p_").to_numpy(), abs=5e-3)
    assert found.seen.mean() > 0.7  # all but those that it was validated on
    for file in site.glob("*/*"):  # new images of the same kind
        Image.open(file).transpose(Image.Transpose.FLIP_TOP_BOTTOM).save(file)
    assert cli.main(["assess", model, str(site), "--json"]) == 0
    assert json.loads(capsys.readouterr().out)["labelled"] == len(expected)
    assert cli.main(["adapt", model, str(site), f"--out={stored / 'new'}"]) == 0
    assert load_model(stored / "new", "cpu").predict(site, abstain=0.9)["accepted"].any()


@pytest.mark.parametrize("release", LATER)
def test_a_stored_realism_test_opens_whole(stored):
    [file] = stored.glob("home/derivations/*.json")
    opened = json.dumps(read_derivation(file).as_json())
    assert json.loads(opened) == json.loads(file.read_bytes())["found"]


@pytest.mark.parametrize("release", [FIRST])
def test_a_released_model_says_what_it_lacks(stored, capsys):
    model, images = str(stored / "models" / "erm"), str(stored / "images" / "c")
    for command, *flags in (
        ["assess"],
        ["adapt", f"--out={stored / 'new'}"],
        ["predict", "--abstain=.9"],
    ):
        assert cli.main([command, model, images, *flags]) == 2
        printed = capsys.readouterr()
        assert "deploy again" in printed.err and not printed.out


@pytest.mark.slow
def test_a_batch_file_finds_its_runs_under_the_same_ids(stored):
    before = set(stored.glob("home/runs/*"))
    assert cli.main(["run", str(stored / "batch.yaml"), f"--out={stored / 'out'}"]) == 0
    assert set(stored.glob("home/runs/*")) == before
    then, now = (read_results(folder / "results.csv") for folder in (stored, stored / "out"))
    pd.testing.assert_frame_equal(*(each[[*COLUMNS, "correct"]] for each in (now, then)))
    assert set(then["method"]) == {"erm"}


@pytest.mark.parametrize("name", dgutils._SHORT_NAMES)
def test_a_short_name_is_the_module_itself(name):
    module = import_module(f"dgutils.{dgutils._SHORT_NAMES[name]}")
    assert import_module(f"dgutils.{name}") is getattr(dgutils, name) is module
    assert module.__spec__.name == module.__name__ != f"dgutils.{name}"


def test_what_a_released_pickle_names_is_found():
    named = {"network": "Network", "backbones": "Backbone Adapter _FourByFour", "linear": "Linear"}
    named |= {"settings": "Settings", "winograd": "Convolution", "vae": "VAE", "model": "Model"}
    named |= {"novelty": "Novelty", "methods.gnndm": "SearchingNetwork"}
    for module, names in named.items():
        for name in names.split():
            assert pickle.loads(f"cdgutils.{module}\n{name}\n.".encode()).__name__ == name


def test_a_pickled_network_gains_what_its_release_lacked():
    network = SearchingNetwork(Settings(backbone="small-cnn", size=32), 3).eval()
    expected = network.features(images := torch.rand(2, 3, 32, 32))
    del network.centre, vars(network.settings)["sampler"]
    opened = pickle.loads(pickle.dumps(network))
    assert torch.equal(opened.features(images), expected) and opened.settings.sampler == "auto"


def test_the_settings_that_the_first_release_lacked_are_listed():
    first = json.loads((RELEASED / f"{FIRST}.json").read_bytes())["keywords"]["settings"]
    assert Settings.model_fields.keys() - set(first) == set(NEWER)
