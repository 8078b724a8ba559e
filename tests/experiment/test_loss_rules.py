"""A user's loss is refused wherever its run would be scored and yet be wrong."""

from functools import cache

import pytest
import torch
import torch.nn.functional as F
from samples import same_weights, small
from torch import nn

from dgutils import UserError, methods
from dgutils.methods.gnndm import similarity_loss
from dgutils.methods.method import cross_entropy

BANK, CRITIC, SCALE = [], nn.Linear(128, 1), torch.ones(1, requires_grad=True)


def replay(network, batch, settings):
    BANK.append(batch)
    return cross_entropy(network, BANK[0], settings)


def through_a_helper(network, batch, settings):
    return replay(network, batch, settings)


def in_a_default(network, batch, settings, bank=[]):  # noqa: B006
    if batch.progress > 0.5:
        bank.append(batch)
    return cross_entropy(network, [*bank, batch][0], settings)


def in_an_attribute(network, batch, settings):
    in_an_attribute.seen = [*getattr(in_an_attribute, "seen", []), batch]
    return cross_entropy(network, in_an_attribute.seen[0], settings)


def own_backward(network, batch, settings):
    cross_entropy(network, batch, settings).backward()
    return cross_entropy(network, batch, settings)


def late_gradients(network, batch, settings):
    if batch.progress > 0.5:
        network.head.bias.grad += 1
    return cross_entropy(network, batch, settings)


def own_layer(network, batch, settings):
    return cross_entropy(network, batch, settings) + CRITIC(network.features(batch.images)).mean()


def own_tensor(network, batch, settings):
    return F.cross_entropy(network(batch.images) / SCALE, batch.labels)


def added_layer(network, batch, settings):
    network.critic = getattr(network, "critic", nn.Linear(128, 1))
    return network.critic(network.features(batch.images)).square().mean()


@pytest.mark.parametrize(
    ("loss", "message"),
    [
        (replay, "changes 'BANK'.*network.memory"),
        (through_a_helper, "changes 'BANK'"),
        (in_a_default, "changes 'bank'"),
        (in_an_attribute, "changes 'in_an_attribute'"),
        (own_backward, "wrote gradients itself.*autograd.grad"),
        (late_gradients, "wrote gradients itself"),
        (own_layer, "never be trained.*subclass of Network"),
        (own_tensor, "never be trained"),
        (added_layer, "never be trained"),
    ],
)
def test_it_is_refused_with_the_way_to_do_it_and_nothing_is_stored(pictures, loss, message):
    methods.register("mine", loss)
    study = small(pictures)
    study.use_loss(loss, "erm")
    for name in ("mine", "erm"):
        with pytest.raises(UserError, match=message):
            study.run(name, "c")
        assert not study.is_stored(name, "c", 0)


def test_the_networks_memory_starts_empty_in_each_run(pictures, new_home):
    def remembering(network, batch, settings):
        images, labels = network.memory.setdefault("first", (batch.images, batch.labels))
        return cross_entropy(network, batch, settings) + F.cross_entropy(network(images), labels)

    methods.register("mine", remembering)
    new_home()
    alone = small(pictures).run("mine", "c").network()
    new_home()
    assert same_weights([small(pictures).run("mine", t).network() for t in "ac"][1], alone)


def test_an_inner_step_and_a_fixed_layer_train_as_the_messages_advise(pictures):
    fixed = nn.Linear(3, 3).requires_grad_(False)

    def mldg(network, batch, settings):
        weights = dict(network.named_parameters())
        inner = cross_entropy(network, batch, settings)
        slopes = torch.autograd.grad(inner, list(weights.values()), create_graph=True)
        moved = {k: w - 0.01 * s for (k, w), s in zip(weights.items(), slopes, strict=True)}
        logits = torch.func.functional_call(network, moved, (batch.images,))
        return inner + F.cross_entropy(logits + 0 * fixed(logits), batch.labels)

    methods.register("mldg", mldg)
    ours, plain = (small(pictures).run(name, "c").network() for name in ("mldg", "erm"))
    assert not same_weights(ours, plain)


def test_a_cache_starts_empty_and_a_dummy_scale_and_a_printed_log_are_allowed(pictures):
    bank, log = cache(list), []

    def irm(network, batch, settings):
        bank().append(batch.progress)
        log.append(batch.progress)
        if len(log) % 100 == 0:
            print(log[-1])
        scale = nn.Parameter(torch.ones(()))
        risk = F.cross_entropy(network(batch.images) * scale, batch.labels)
        return risk + torch.autograd.grad(risk, [scale], create_graph=True)[0] ** 2

    methods.register("mine", irm)
    small(pictures).compare(["mine"])
    assert (len(bank()), len(log)) == (14, 3 * 14)


def test_a_loss_for_ddmn_reaches_gnndm(pictures):
    def doubled(network, batch, settings):
        return similarity_loss(network, batch, settings) ** 2

    usual, study = small(pictures).run("gnndm", "c"), small(pictures)
    study.use_loss(doubled, "ddmn")
    base, run = (study.run(name, "c") for name in ("ddmn", "gnndm"))
    assert run.id != usual.id and "base_loss=edited" in study._spec("gnndm", "c", 0).variant
    assert same_weights(run.network().backbone, base.network().backbone)


@pytest.mark.parametrize(
    ("method", "changes", "message"),
    [
        *(
            (name, {"sources": "a"}, "would be ERM")
            for name in ("coral", "dann", "groupdro", "vrex")
        ),
        *((name, {"batch_size": 2}, "batch_size to 4") for name in ("irm", "coral")),
        ("vrex", {"warm_up": 1}, "before its weight of 10 starts"),
    ],
)
def test_a_penalty_that_can_have_no_effect_is_refused(pictures, method, changes, message):
    with pytest.raises(UserError, match=message):
        small(pictures).run(method, "c", **changes)


def test_a_search_that_cannot_test_the_weight_is_refused(pictures):
    study = small(pictures)
    study.methods = ("coral",)
    with pytest.raises(UserError, match="four for a search that leaves a source out"):
        study.search(2, "leave-one-source-out")
