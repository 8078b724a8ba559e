"""What dascl++ adds to DASCL."""

import torch
from samples import small

from dgutils.methods import BUILT_IN
from dgutils.settings.run_plan import read_plan


def test_without_weight_decay_sgd_moves_each_filter_but_not_its_mean(pictures):
    study = small(pictures, optimizer="sgd", lr=0.05, weight_decay=0, policy="none")
    early, late = (
        study.run("dascl++", "c", steps=steps).network().backbone.body[0][0].weight
        for steps in (1, 6)
    )
    change = (late - early).flatten(1)
    assert change.abs().mean() > 1e-4
    assert torch.allclose(change.mean(dim=1), torch.zeros(len(change)), atol=1e-6)


def test_at_full_length_it_has_the_optimiser_and_averaging_of_the_control():
    plan = read_plan("pacs", "resnet18", "paper", known_methods=BUILT_IN)
    ours, control = (plan.settings_for(BUILT_IN[name]) for name in ("dascl++", "erm+control"))
    assert ours == control
    assert (ours.epochs, ours.weight_averaging) == (30, 0.6)
