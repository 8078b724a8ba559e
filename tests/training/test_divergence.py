"""A ruined run is never stored, and an honest one always is."""

from dataclasses import replace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from samples import draw, small

from dgutils import Study, UserError, methods
from dgutils.data.home import home
from dgutils.methods import BUILT_IN
from dgutils.methods.method import cross_entropy
from dgutils.network import Network
from dgutils.training import fit

pytestmark = pytest.mark.usefixtures("new_store")


def assert_refused(study, method, message, target="c"):
    with pytest.raises(UserError, match=message):
        study.run(method, target)
    assert not study.is_stored(method, target, 0)
    assert not list(home().glob("unfinished/*/*"))


@pytest.mark.parametrize("lr", [1e3, 1e12])
@pytest.mark.parametrize("method", BUILT_IN)
def test_a_rate_far_too_high_is_refused(pictures, method, lr):
    study = small(pictures, lr=lr, steps=4, policy="conservative")
    assert_refused(study, method, "diverged.*lr below")


@pytest.mark.parametrize(
    ("method", "optimizer", "lr"), [("ddmn", "adamw", 10), ("erm", "lars", 1000)]
)
@pytest.mark.slow
def test_so_is_one_that_leaves_every_number_modest(method, optimizer, lr):
    changes = {"optimizer": optimizer, "lr": lr, "steps": 20, "policy": "none"}
    study = Study("digits", profile="smoke", settings=changes | {"val_fraction": 0.5})
    assert_refused(study, method, "diverged.*(chance|collapsed)", "mnist")


def test_a_network_that_dies_quietly_is_refused(pictures):
    def deadening(network, batch, settings):
        network.backbone.body[-2].bias.data.fill_(-100)  # no ReLU after it fires again
        return cross_entropy(network, batch, settings)

    methods.register("deadening", deadening, policy="none")
    assert_refused(small(pictures, steps=100, batch_size=2), "deadening", "collapsed")


@pytest.mark.parametrize(
    ("method", "change", "message"),
    [
        ("erm+cl", {"contrastive_weight": 1e30}, "blew up"),
        ("gnndm", {"reconstruction_weight": 1e30}, "diverged.*reconstruction_weight"),
        ("gnndm", {"prior_penalty": 1e3}, "collapsed.*prior_penalty"),
        ("gnndm", {"prior_penalty": 1e39}, "collapsed.*prior_penalty"),
    ],
)
def test_an_absurd_weight_in_a_loss_is_refused(pictures, method, change, message):
    assert_refused(small(pictures, policy="none", **change), method, message)


def test_so_are_selected_weights_that_are_not_numbers(pictures):
    class Spoiling(Network):
        def select_weights(self, sources):
            self.head.bias.data.fill_(torch.nan)
            return "a mean of nothing"

    study = small(pictures, steps=1)
    with pytest.raises(UserError, match="selected are not numbers"):
        fit(Spoiling(study.settings, 3), study.sources("c"), cross_entropy, {}, study.settings)


@pytest.mark.parametrize("weight", [1e2, 1e5])
def test_a_penalty_may_jump_in_mid_run(pictures, weight):
    def penalised(network, batch, settings):
        losses = F.cross_entropy(network(batch.images), batch.labels, reduction="none")
        return losses.mean() + settings.weight * (batch.progress > 0.1) * losses.std()

    methods.register("penalised", penalised, options={"weight": weight})
    losses = small(pictures).run("penalised", "c").history.losses
    assert len(losses) == 14 and max(losses) > weight / 20 * losses[0]


@pytest.mark.parametrize("method", BUILT_IN)
def test_one_step_on_a_few_images_is_no_divergence(tmp_path, method):
    changes = {"steps": 1, "policy": "conservative", "weight": 1}
    study = Study(draw(tmp_path, "abc", each=2), "small-cnn", "smoke", settings=changes)
    assert study.run(method, "a").history.selected_step == 1


@pytest.mark.parametrize("method", ["erm", "ddmn"])
@pytest.mark.slow
def test_nor_are_labels_that_cannot_be_learnt(pictures, method):
    study, random = small(pictures, steps=120, lr=8e-3), np.random.default_rng(0)
    sources = study.sources("c")
    train = replace(sources.train, labels=random.permutation(sources.train.labels))
    held = replace(sources.validation, labels=random.permutation(sources.validation.labels))
    sources, network = replace(sources, train=train, validation=held), study.untrained(method)
    history = fit(network, sources, BUILT_IN[method].loss, {}, study.settings)
    assert len(history.losses) == 120 and history.val_scores[-1] < 65
