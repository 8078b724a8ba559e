"""A user's own loss: its options, what it reads, and its name."""

import json
import pickle
from dataclasses import replace

import numpy as np
import pytest
import torch.nn.functional as F
from samples import same_weights, small

from dgutils import Study, UserError, load_model, methods
from dgutils.methods import BUILT_IN, METHODS
from dgutils.methods.method import cross_entropy
from dgutils.network import Network


@pytest.mark.slow
def test_a_method_is_one_function(pictures):
    def smoothed(network, batch, settings):
        return F.cross_entropy(network(batch.images), batch.labels, label_smoothing=0.2)

    methods.register("smoothed", smoothed)
    found = small(pictures, steps=40).compare(["erm", "smoothed"])
    assert found["method"].tolist() == ["erm", "smoothed"] * 3
    assert found["accuracy"].min() > 80


def weighted(network, batch, settings):
    return F.cross_entropy(network(batch.images), batch.labels, label_smoothing=settings.share)


def test_an_option_reaches_the_loss_and_only_its_owners_id(pictures, tmp_path):
    methods.register("mine", weighted, options={"share": 0})
    study, erm = small(pictures), small(pictures).run("erm", "c")
    assert same_weights(study.run("mine", "c").network(), erm.network())
    assert study.run("mine", "c", share=0.0).id == study.run("mine", "c").id
    assert pickle.loads(pickle.dumps(study.untrained("mine"))).settings.share == 0
    rows = small(pictures, share="5e-1").compare(["erm", "mine"]).query("target == 'c'")
    assert ["share=0.5" in text for text in rows["variant"]] == [False, True]
    run = study.run("mine", "c", share=0.5)
    assert list(rows["run_id"]) == [erm.id, run.id]
    assert not same_weights(run.network(), erm.network())

    methods.register("mine", weighted, options={"share": 0.25})
    assert not study.is_stored("mine", "c", 0)
    folder = study.export("mine", tmp_path / "model", "c")
    del METHODS["mine"]
    assert run.settings.share == 0.5 and load_model(folder).card["settings"]["share"] == 0.25


@pytest.mark.parametrize(
    ("changes", "message"),
    [({"shaer": 1}, "Did you mean 'share'"), ({"share": "much"}, "share cannot be 'much'")]
    + [({"share": value}, f"share cannot be {value}") for value in (True, float("nan"))],
)
def test_a_wrong_value_of_an_option_is_refused(pictures, changes, message):
    methods.register("mine", weighted, options={"share": np.float32(0.5)})
    with pytest.raises(UserError, match=message):
        small(pictures).run("mine", "c", **changes)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"name": "ERM"}, "erm is a built-in"),
        ({"name": " dascl"}, "dascl is a built-in"),
        ({"sampler": "balance"}, "Did you mean 'balanced'"),
        ({"options": {"lr": 1}}, "lr already has a meaning"),
        ({"options": {"seed": 1}}, "seed already has a meaning"),
        ({"options": {"copy": 1}}, "copy already has a meaning"),
        ({"options": {"my weight": 1}}, "needs a name"),
        ({"options": {"penalty": F.mse_loss}}, "stored with each run"),
    ],
)
def test_a_wrong_registration_changes_nothing(arguments, message):
    with pytest.raises(UserError, match=message):
        methods.register(**{"name": "mine", "loss": weighted} | arguments)
    assert METHODS == BUILT_IN


@pytest.mark.parametrize("name", ["rival", "Rival"])
def test_a_users_name_outlives_a_later_method_of_ours(pictures, tmp_path, monkeypatch, name):
    later = replace(BUILT_IN["mmld"], name="rival")
    for table in (BUILT_IN, METHODS):
        monkeypatch.setitem(table, "rival", later)
    ours = small(pictures).export("rival", tmp_path / "ours")
    methods.register(name, cross_entropy)
    study = Study(pictures, "small-cnn", "smoke", "rival")
    theirs = study.export(study.methods[0], tmp_path / "theirs")
    assert type(load_model(ours)._network) is later.network
    # As the first release wrote it, with no word on whose method it is.
    card = json.loads((theirs / "model.json").read_bytes())
    assert card.pop("registered") and type(load_model(theirs)._network) is Network
    (theirs / "model.json").write_text(json.dumps(card | {"format": 1}))
    assert type(load_model(theirs)._network) is Network
