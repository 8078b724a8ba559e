"""No recipe's steps are too small to train: each is taken for real, on a small network."""

import pytest
import torch
from samples import small

from dgutils.methods import BUILT_IN
from dgutils.settings.profile_values import PROFILES
from dgutils.settings.run_plan import read_plan
from dgutils.training import fit
from dgutils.training.loop import planned_steps
from dgutils.training.optimizers import rate_factor

PACS_SOURCES = 5455  # the fewest training images of its four folds
OPTIMISER = {"optimizer", "lr", "head_lr_factor", "weight_decay"}
ENOUGH = {"smoke": 1e-5, "laptop": 0.05, "paper": 0.05}  # of a layer's length
STEPS = 2  # a classifier that starts at zero passes no gradient back in the first


def reach(pictures, method, recipe, **changes):
    """How far the recipe's steps, laid end to end, would carry the layer that they move most."""
    brief = {"steps": STEPS, "schedule": "constant", "evaluations": 1, "weight_averaging": 0}
    study = small(pictures, **recipe.model_dump(include=OPTIMISER) | brief | changes)
    sources, settings = study.sources("c"), study.untrained(method.name).settings
    settings = sources.resolve(settings)
    settings = method.adapt(settings, sources) if method.adapt else settings
    torch.manual_seed(0)
    network = method.network(settings, sources.n_classes)
    layers = [each for each in network.backbone.parameters() if each.requires_grad]
    layers = [each for each in layers if each.ndim > 1 and each.any()]
    before = [each.detach().clone() for each in layers]
    fit(network, sources, method.loss, {}, settings)
    moved = max((new - old).norm() / old.norm() for old, new in zip(before, layers, strict=True))
    steps = planned_steps(recipe, PACS_SOURCES)[0]
    return moved.item() / STEPS * sum(rate_factor(recipe.schedule, n, steps) for n in range(steps))


@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("method", BUILT_IN.values(), ids=BUILT_IN)
def test_every_method_at_every_profile_can_move_its_weights(pictures, method, profile):
    for backbone in ("small-cnn", "resnet18", "dinov2-small"):
        recipe = read_plan("pacs", backbone, profile, known_methods=BUILT_IN).settings_for(method)
        assert reach(pictures, method, recipe, weight_decay=0) > ENOUGH[profile], backbone


def test_lars_at_a_thousandth_would_be_caught(pictures):
    plan = read_plan("pacs", "resnet18", "paper", known_methods=BUILT_IN)
    idle = {"optimizer": "lars", "lr": 1e-3, "schedule": "constant", "epochs": 200}
    assert reach(pictures, BUILT_IN["ddmn"], plan.settings_for(**idle)) < 0.01
