"""What a method is given."""

import gc
from types import FunctionType, ModuleType

import numpy as np
import pytest
from samples import draw, scene, small

from dgutils import Study
from dgutils.data import Domains
from dgutils.sources import Images
from dgutils.sources.scores import score, suitable_metric


def test_a_group_never_spans_training_and_validation(pictures, tmp_path):
    files = sorted(pictures.glob("*/*/*.png"))
    lines = [f"{f},{f.parent.name},{f.parts[-3]},patient {int(f.stem) // 2}" for f in files]
    (tmp_path / "list.csv").write_text("\n".join(["path,label,domain,group", *lines]))
    study = small(tmp_path / "list.csv")
    sources, groups = study.sources("c"), study.data.groups
    train, validation = groups[sources.train.rows], groups[sources.validation.rows]
    assert len(validation) and not set(train) & set(validation)


def test_a_class_that_validation_lacks_earns_no_credit(tmp_path):
    draw(tmp_path, "abc", ["common"], each=100)
    for seed, domain in enumerate("abc"):
        (tmp_path / domain / "rare").mkdir()
        scene(np.random.default_rng(seed)).save(tmp_path / domain / "rare" / "0.png")
    run = (study := small(tmp_path)).run("erm", "c")
    assert not run.arrays["val_probabilities"].argmax(axis=1).any()
    assert (run.settings.metric, run.record["scores"]["val_score"]) == ("balanced_accuracy", 50)
    assert run.history.val_scores[-1] == 50
    stored = run.folder / "run.json"  # as the first release wrote it
    stored.write_text(stored.read_text().replace('"val_score": 50', '"val_score": 100'))
    assert study.compare().set_index("target")["val_score"]["c"] == 50


def test_a_rare_class_is_not_judged_by_accuracy():
    labels = (np.arange(100) < 10).astype(int)
    always_no = np.tile([1.0, 0.0], (100, 1))
    assert suitable_metric(labels, labels) == "auc"
    metrics = ("accuracy", "balanced_accuracy", "auc")
    assert [score(metric, always_no, labels) for metric in metrics] == [90, 50, 50]


def reachable(start):
    """Every object that attributes, containers and closures lead to."""
    found, waiting = {}, [start]
    while waiting:
        value = waiting.pop()
        if id(value) not in found and not isinstance(value, type | ModuleType):
            found[id(value)] = value
            is_function = isinstance(value, FunctionType)
            waiting += (value.__closure__ or ()) if is_function else gc.get_referents(value)
    return found.values()


@pytest.mark.parametrize("frozen", [False, True])
def test_nothing_in_the_sources_leads_to_the_targets_labels(pictures, trained_weights, frozen):
    found = reachable(small(pictures, frozen=frozen, weights=trained_weights).sources("b"))
    assert not [value for value in found if isinstance(value, Study | Domains)]
    parts = [value for value in found if isinstance(value, Images)]
    assert len(parts) == (4 if frozen else 2)
    assert {domain for part in parts for domain in part.domains} == {0, 2}
