"""The eight rivals: answers that were worked by hand, and what each does at its extremes."""

from contextlib import nullcontext
from math import exp, log
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from samples import small

from dgutils import UserError
from dgutils.methods import BUILT_IN, coral, dann, groupdro, irm, mixstyle, mixup, swad, vrex
from dgutils.methods.penalties import Penalised
from dgutils.settings.run_plan import read_plan
from dgutils.training import checkpoint, divergence, fit
from dgutils.training.feeding import Batch

LN2, LN3 = log(2), log(3)
TINY = {"backbone": "two-pixels"}


def batch(inputs, labels, sources, progress=1.0, n_sources=0):
    inputs, labels, sources = map(torch.tensor, (inputs, labels, sources))
    return Batch(inputs.float(), labels, sources, sources, progress, sources, n_sources)


class Transparent:
    """Its features and logits are its inputs."""

    def __init__(self, **memory):
        self.memory = memory

    __call__ = features = classify = staticmethod(lambda inputs: inputs)


# The first source gives its label a chance of 1/2, and the second of 1/4.
UNEQUAL = batch([[0, 0], [0, 0], [0, LN3], [LN3, 0]], [0, 1, 0, 1], [0, 0, 1, 1])


def test_coral():
    # Means (1, 0) and (0, 2); covariances diag(2, 0) and diag(0, 8): 5/2 + 68/4.
    found = batch([[0, 0], [2, 0], [0, 0], [0, 4]], [0] * 4, [0, 0, 1, 1])
    assert coral.moment_gap(found.images, found.members) == pytest.approx(19.5)
    risk = torch.nn.functional.cross_entropy(found.images, found.labels)
    assert coral.loss(Transparent(), found, Penalised(weight=2)) == pytest.approx(risk + 39)


def test_coral_agrees_with_covariances_that_are_written_out():
    features = np.random.default_rng(0).normal(size=(13, 5))
    sources = np.array([0, 1, 2] * 4 + [4])  # one source is absent, and one has no covariance
    parts = [features[sources == each] for each in range(3)]
    gaps = [
        np.mean((a.mean(0) - b.mean(0)) ** 2) + np.mean((np.cov(a.T) - np.cov(b.T)) ** 2)
        for a, b in zip(parts, parts[1:] + parts[:1], strict=True)
    ]
    found = batch(features, [0] * 13, sources)
    assert coral.moment_gap(found.images, found.members) == pytest.approx(np.mean(gaps), rel=1e-4)


def test_dann_s_features_climb_the_loss_that_its_critic_descends():
    found = batch([[0, 0]], [0], [1], progress=0.1, n_sources=2)
    found.images.requires_grad_()
    network = SimpleNamespace(features=torch.clone, classify=torch.clone, critic=torch.clone)
    loss = dann.loss(network, found, dann.Options(weight=3))
    loss.backward()
    # The class pulls by (-1/2, 1/2), and the critic by (1/2, -1/2), reversed and times 3 tanh(1/2).
    pull = 0.5 + 0.5 * 3 * 0.46211716
    assert loss.item() == pytest.approx(2 * LN2)
    assert found.images.grad.tolist() == [pytest.approx([-pull, pull])]


def test_groupdro():
    # Risks of ln 2 and ln 4 make the weights 1 : 2 after one step, and 1 : 4 after two.
    network, settings = Transparent(pace=2), groupdro.Options(eta=0.5)
    losses = [groupdro.loss(network, UNEQUAL, settings) for _ in range(2)]
    assert losses == pytest.approx([(1 + 2 * 2) / 3 * LN2, (1 + 4 * 2) / 5 * LN2])


def test_groupdro_takes_larger_steps_in_a_shorter_run(pictures):
    study = small(pictures, steps=50)
    (network := study.untrained("groupdro")).before_epoch(study.sources("c"), 0)
    assert network.memory["pace"] == 10


def test_irm():
    # With logits (0, ln 3), the slope is 3/4 ln 3 for label 0, and -1/4 ln 3 for label 1.
    found = batch([[0, LN3]] * 4, [0, 1, 0, 0], [0, 0, 1, 1])
    expected = (-3 / 16 + 9 / 16) / 2 * LN3**2
    assert irm.squared_slope(found.images, found.labels, found.members) == pytest.approx(expected)
    risk = (3 * log(4) + log(4 / 3)) / 4
    assert irm.loss(Transparent(), found, Penalised(weight=100)) == pytest.approx(
        risk + 100 * expected
    )


@pytest.mark.parametrize(("progress", "weight"), [(0.09, 1), (0.1, 10)])
@pytest.mark.parametrize("n_sources", [2, 3], ids=["whole", "a source is absent"])
def test_vrex(progress, weight, n_sources):
    found = batch(UNEQUAL.images.tolist(), [0, 1, 0, 1], [0, 0, 1, 1], progress, n_sources)
    expected = 1.5 * LN2 + weight * (LN2 / 2) ** 2
    assert vrex.loss(Transparent(), found, vrex.Options()) == pytest.approx(expected)


def test_mixup():
    # The blends are (ln 3, 0), which is 3/4 class 0, and (0, ln 3), which is 3/4 class 1.
    found = batch([[1.5 * LN3, -0.5 * LN3], [-0.5 * LN3, 1.5 * LN3]], [0, 1], [0, 1])
    loss = mixup.blended_loss(Transparent(), found, torch.tensor([0.75, 0.75]))
    assert loss == pytest.approx(0.75 * log(4 / 3) + 0.25 * log(4))


@pytest.mark.parametrize("count", [2, 4, 7])
def test_mixup_blends_every_pair_of_sources_and_none_with_itself(count):
    torch.manual_seed(0)
    sources = torch.arange(4 * count) % count
    met = torch.zeros(count, count, dtype=torch.bool)
    for _ in range(30):
        met[sources, sources[mixup.partners_of(sources)]] = True
    assert torch.equal(met, ~torch.eye(count, dtype=torch.bool))


def test_with_one_source_mixup_blends_an_image_with_another():
    assert mixup.partners_of(torch.zeros(2)).tolist() == [1, 0]


@pytest.mark.parametrize(
    ("method", "weight", "kept"), [("irm", 9, 6), ("vrex", 9, 6), ("irm", 1, 2)]
)
def test_a_checkpoint_from_the_warm_up_is_not_kept(pictures, monkeypatch, method, weight, kept):
    scores = iter([99, 98, 70, 60])
    monkeypatch.setattr("dgutils.sources.Sources.score", lambda *_: next(scores))
    study = small(pictures, steps=8, evaluations=4, warm_up=0.5, weight=weight)
    network = study.untrained(method)
    history = fit(network, study.sources("c"), BUILT_IN[method].loss, {}, network.settings)
    assert history.selected_step == kept


def test_mixstyle():
    # Means 1 and 7, and spreads 1 and 3: half way is 4 and 2. Each keeps its brighter side.
    maps = torch.tensor([[0.0, 2], [10, 4]]).view(2, 1, 1, 2)
    mixed = mixstyle.mix_style(maps, torch.tensor([1, 0]), torch.tensor([0.5, 0.5]))
    assert mixed.flatten().tolist() == pytest.approx([2, 6, 6, 2], abs=1e-4)


@pytest.mark.parametrize(
    ("losses", "expected"),
    [
        ([9, 8, 7], (2, 2)),
        ([5, 1, 2, 0.5, 1, 1.5, 1.2], (3, 6)),  # the first dip is beaten in time
        ([5, 1, 2, 3, 9, 2.5, 9, 9, 1], (1, 5)),  # the limit is 2.6, and two highs end it
    ],
)
def test_swad_s_valley(losses, expected):
    assert swad.valley(losses, swad.Options(overfit_patience=2)) == expected


def test_swad_averages_every_step_of_the_valley(monkeypatch):
    network = swad.AveragingNetwork(swad.Options(**TINY, overfit_patience=2), 2)
    sources = SimpleNamespace(validation=SimpleNamespace(labels=np.array([0])))
    steps = iter(range(1, 19))
    for loss in [5, 1, 2, 3, 9, 2.5, 9, 9, 1]:
        for step in (next(steps), next(steps)):
            network.head.bias.data.fill_(step)
            network.after_step(step / 18)
        chances = np.array([[exp(-loss), 1 - exp(-loss)]])
        monkeypatch.setattr(swad.Network, "validate", lambda *_, chances=chances: chances)
        network.validate(sources)
    assert "mean of 10 steps" in network.select_weights(sources)
    assert network.head.bias.tolist() == pytest.approx([7.5, 7.5])  # of steps 3 to 12


@pytest.mark.parametrize(
    ("backbone", "profile", "changes", "rate"),
    [
        ("resnet18", "laptop", {}, 5e-5),
        ("resnet50", "laptop", {}, 5e-5),
        ("resnet18", "laptop", {"lr": 2e-4}, 2e-4),
        ("resnet18", "paper", {}, 1e-3),
        ("dinov2-small", "laptop", {}, 3e-3),
        ("small-cnn", "laptop", {}, 8e-3),
    ],
)
def test_swad_has_no_warm_up_so_spares_pretrained_layers_the_peak(backbone, profile, changes, rate):
    plan = read_plan("pacs", backbone, profile, settings=changes, known_methods=BUILT_IN)
    settings = plan.settings_for(BUILT_IN["swad"])
    assert (settings.schedule, settings.lr) == ("constant", rate)


OFF = {name: {"weight": 0} for name in ("coral", "dann", "irm", "vrex")}
OFF |= {"groupdro": {"eta": 0}, "mixup": {"alpha": 0}, "mixstyle": {"style_probability": 0}}


@pytest.mark.parametrize("frozen", [False, True], ids=["fine-tuned", "frozen"])
@pytest.mark.parametrize("method", OFF)
def test_switched_off_it_trains_exactly_as_erm_does(pictures, trained_weights, method, frozen):
    changes = {"frozen": True, "weights": trained_weights, "optimizer": "sgd"} if frozen else {}
    study = small(pictures, batch_size=15, **changes)
    if study.obstacle(method):
        assert (method, frozen) == ("mixstyle", True)
        return
    erm = study.run("erm", "c", sampler=BUILT_IN[method].sampler).network().state_dict()
    off, on = (study.run(method, "c", **each).network().state_dict() for each in (OFF[method], {}))
    assert all(torch.equal(erm[key], off[key]) for key in erm)
    assert not all(torch.equal(erm[key], on[key]) for key in erm)


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
@pytest.mark.parametrize("method", ["coral", "dann", "irm", "vrex"])
@pytest.mark.slow
def test_the_heaviest_penalty_is_no_divergence(pictures, method, optimizer):
    study = small(pictures, optimizer=optimizer, lr=0.01, steps=110, policy="none")
    assert len(study.run(method, "c", weight=1e5).history.losses) == 110


@pytest.mark.parametrize("weight", [1, 1e5])
def test_nor_is_the_one_answer_that_a_heavy_penalty_can_ask_for(pictures, monkeypatch, weight):
    monkeypatch.setattr(divergence, "SETTLING_STEPS", 1)
    study = small(pictures, weight=weight)
    network = study.untrained("vrex")
    network.backbone.body[-2].bias.data.fill_(-100)  # no ReLU after it fires again
    with nullcontext() if weight > 1 else pytest.raises(UserError, match="collapsed"):
        history = fit(network, study.sources("c"), vrex.loss, {}, network.settings)
        assert max(history.val_scores) < 40


@pytest.mark.parametrize("method", ["groupdro", "irm", "swad"])
def test_what_a_method_remembers_survives_an_interruption(pictures, tmp_path, monkeypatch, method):
    monkeypatch.setattr(checkpoint, "SHARE_OF_TIME", 1e9)
    study, own = small(pictures, evaluations=4), BUILT_IN[method].loss

    def interrupted(network, batch, settings):
        if batch.progress > 0.8:
            raise KeyboardInterrupt
        return own(network, batch, settings)

    def trained(loss, file=None):
        network = study.untrained(method)
        fit(network, study.sources("c"), loss, {}, network.settings, checkpoint=file)
        return network.head.weight

    with pytest.raises(KeyboardInterrupt):
        trained(interrupted, tmp_path / "checkpoint.pt")
    assert torch.equal(trained(own, tmp_path / "checkpoint.pt"), trained(own))
