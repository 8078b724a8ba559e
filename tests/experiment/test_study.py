"""A run from the request to its row: its id, fitting, scoring and the store."""

import json

import pytest
from samples import same_weights, small

from dgutils import Study, UserError
from dgutils.data import results
from dgutils.data.home import home
from dgutils.experiment import fitting
from dgutils.sources import Images


def test_hindsight_is_a_diagnostic_only(pictures):
    study = small(pictures, evaluations=5)
    plain, watched = study.run("erm", "c"), study.run("erm", "c", hindsight=True)
    assert same_weights(plain.network(), watched.network())
    scores, by_step = watched.record["scores"], watched.record["notes"]["target_by_step"]
    assert scores["hindsight"] == pytest.approx(max(by_step) - scores["accuracy"])


def test_a_run_is_known_by_what_can_change_it(pictures):
    study = small(pictures)
    run = study.run("erm", "c")
    assert study.run("erm", "c", temperature=0.5).id == run.id
    others = study.run("erm", "c", seed=1), study.run("erm", "c", lr=1e-3)
    assert not any(same_weights(run.network(), other.network()) for other in others)


@pytest.mark.slow
def test_frozen_features_are_computed_once_for_every_method(pictures, trained_weights, new_home):
    new_home()
    study = small(pictures, frozen=True, weights=trained_weights)
    study.compare(["erm", "dascl", "gnndm"])
    assert len(list(home().glob("cache/*/features-*"))) == 3  # one for each domain
    network = study.run("dascl", "c").network()
    assert same_weights(network.backbone.body, study.untrained().backbone.body)
    assert network.backbone.adapter.up.weight.any()
    for method, reason in (("mmld", "early layers"), ("erm+aug", "views=1")):
        with pytest.raises(UserError, match=reason):
            study.run(method, "c")


@pytest.mark.parametrize(
    ("change", "message"), [({"format": 99}, "newer dgutils"), (None, "damaged")]
)
def test_an_unreadable_run_is_explained(pictures, new_home, change, message):
    new_home()
    run = small(pictures).run("erm", "c")
    (run.folder / "run.json").write_text(json.dumps(run.record | change) if change else "{")
    with pytest.raises(UserError, match=message):
        small(pictures).run("erm", "c")


def test_fitting_neither_scores_the_target_nor_records_a_row(
    pictures, new_home, tmp_path, monkeypatch
):
    changes = {"hindsight": True, "policy": "tuned"}  # which trains erm, as its reference
    whole = small(pictures).run("gnndm", "c", **changes)
    new_home()
    monkeypatch.setenv(results.LOG_VARIABLE, str(log := tmp_path / "log"))
    study, batch, opened = small(pictures), Images.batch, set()

    def watch(images, *arguments):
        opened.update(images.domains)
        return batch(images, *arguments)

    monkeypatch.setattr(Images, "batch", watch)
    run = fitting.fitted(study._spec("gnndm", "c", 0, **changes))[0]
    assert opened == {0, 1} and not log.exists()
    records = [json.loads(file.read_bytes()) for file in home().glob("runs/*/run.json")]
    assert {record["method"]: [*record["scores"]] for record in records} == dict.fromkeys(
        ["erm", "ddmn", "gnndm"], ["val_score"]
    )
    assert not [name for name in run.arrays if name.startswith("target")]

    monkeypatch.setattr(fitting, "fit", None)
    assert study.run("gnndm", "c", **changes).record["scores"] == whole.record["scores"]
    assert len(study.run("ddmn", "c", **changes).record["notes"]["target_by_step"]) == 2
    study.run("erm", "c")
    assert [row["trained"] for row in results.read_log(log)] == [True, False, True]
    assert not list(home().glob("runs/*/snapshot*"))


@pytest.mark.parametrize(
    ("settings", "changes", "variant", "steps"),
    [
        ({"steps": None}, {}, "steps=None", 30 * 6),
        ({}, {"epochs": 30}, "steps=None", 30 * 6),
        ({}, {"evaluations": None}, "evaluations=None", 4),
        ({"steps": 9}, {"epochs": 3}, "epochs=3", 3 * 6),
        ({"epochs": 3}, {"steps": 9}, "steps=9", 9),
    ],
)
def test_the_variant_says_how_long_a_run_really_was(pictures, settings, changes, variant, steps):
    study = Study(pictures, "small-cnn", "smoke", "erm", "c", settings=settings)
    assert study.compare(**changes)["variant"].item() == variant
    assert len(study.run("erm", "c", **changes).history.losses) == steps
