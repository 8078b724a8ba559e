"""The loop: selection, resuming, divergence and its hooks."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from samples import same_weights, small

from dgutils.data.home import home
from dgutils.experiment import fitting
from dgutils.methods import BUILT_IN, METHODS
from dgutils.methods.method import Method, cross_entropy
from dgutils.network import Network
from dgutils.training import checkpoint, loop


@pytest.mark.parametrize("method", ["dascl++", "mmld", "gnndm"])
@pytest.mark.slow
def test_an_interrupted_run_resumes_to_the_same_result(pictures, new_home, monkeypatch, method):
    whole = small(pictures).run(method, "c")
    new_home()
    study, steps, descend = small(pictures), [], loop.descend
    study.derivation("c")

    def watch(loss, *others):
        steps.append(loss.item())
        if len(steps) == 12:
            raise KeyboardInterrupt
        descend(loss, *others)

    monkeypatch.setattr(checkpoint, "SHARE_OF_TIME", 1e9)
    monkeypatch.setattr(loop, "descend", watch)
    with pytest.raises(KeyboardInterrupt):
        study.run(method, "c")
    resumed = study.run(method, "c")
    assert steps[12:] == whole.history.losses[10:]  # an epoch is five steps
    assert same_weights(whole.network(), resumed.network())
    assert whole.history.losses == resumed.history.losses
    assert not list(home().glob("unfinished/*"))


def test_the_best_checkpoint_on_validation_is_kept(pictures, monkeypatch):
    scores = iter([10, 90, 50, 90])  # the last is of the weights that were kept
    monkeypatch.setattr("dgutils.sources.split.score", lambda *_: next(scores))
    study = small(pictures, steps=6, evaluations=3, schedule="constant")
    run = study.run("erm", "c")
    monkeypatch.undo()
    assert run.history.selected_step == 4
    assert same_weights(run.network(), study.run("erm", "c", steps=4, evaluations=1).network())


def test_a_last_batch_of_one_image(pictures):
    study = small(pictures, batch_size=89)
    assert len(study.sources("c").train) == 90
    assert np.isfinite(study.run("dascl", "c").history.losses).all()


@pytest.fixture
def add(monkeypatch):
    """Adds a method as a file of its own would."""

    def add(**fields):
        for table in (BUILT_IN, METHODS):
            monkeypatch.setitem(table, fields["name"], Method(**fields))

    monkeypatch.setattr(checkpoint, "SHARE_OF_TIME", 1e9)
    return add


def test_the_hooks_come_in_order(pictures, trained_weights, add):
    heard, first = [], "0.0.weight"

    class Listening(Network):
        def after_loading(self):
            loaded = self.backbone.body.state_dict()[first]
            heard.append(("loaded", torch.equal(loaded, torch.load(trained_weights)[first])))

        def before_epoch(self, sources, progress):
            heard.append(("epoch", round(7 * progress)))

        def after_step(self, progress):
            heard.append(round(7 * progress))

        def select_weights(self, sources):
            heard.append("select")

    add(name="listening", network=Listening)
    study = small(pictures, steps=7, weights=trained_weights)
    run = study.run("listening", "c")
    assert heard == [("loaded", True), ("epoch", 0), 1, 2, 3, 4, 5, ("epoch", 5), 6, 7, "select"]
    assert same_weights(run.network(), study.run("erm", "c").network())


def test_a_method_selects_its_own_weights_even_across_an_interruption(pictures, add):
    biases, stops = {}, [8]

    class Averaging(Network):
        def after_step(self, progress):
            biases[step := round(14 * progress)] = self.head.bias.detach().clone()
            self.memory["sum"] = self.memory.get("sum", 0) + biases[step]
            if step in stops:
                raise KeyboardInterrupt(stops.pop())

        def select_weights(self, sources):
            self.head.bias.data = self.memory["sum"] / 14
            return "the mean of every step"

    add(name="averaging", network=Averaging)
    with pytest.raises(KeyboardInterrupt):
        small(pictures).run("averaging", "c")
    run = small(pictures).run("averaging", "c")
    assert (run.history.selection, run.history.selected_step) == ("the mean of every step", 14)
    torch.testing.assert_close(run.network().head.bias.data, sum(biases.values()) / 14)


def test_a_resumed_run_counts_the_time_of_both_legs(pictures, add, monkeypatch):
    steps = []

    def loss(network, batch, settings):
        steps.append(batch.progress)
        if len(steps) == 12:
            raise KeyboardInterrupt
        return cross_entropy(network, batch, settings)

    add(name="timed", loss=loss)
    for module in (loop, fitting):  # a step takes a thousand seconds
        monkeypatch.setattr(module, "time", SimpleNamespace(perf_counter=lambda: 1e3 * len(steps)))
    with pytest.raises(KeyboardInterrupt):
        small(pictures).run("timed", "c")
    run = small(pictures).run("timed", "c")
    assert len(steps) == 16 and run.history.seconds == 14_000
    assert run.record["seconds"] == pytest.approx(14_000, abs=500)
