"""How a profile, a method and a user's settings combine."""

import pytest

from dgutils import UserError
from dgutils.methods import BUILT_IN
from dgutils.settings.run_plan import read_plan


def settings(method="erm", profile="laptop", changes=(), **values):
    plan = read_plan("pacs", profile=profile, settings=values, known_methods=BUILT_IN)
    return plan.settings_for(BUILT_IN[method], **dict(changes))


def test_random_weights_freeze_nothing_unless_asked_to():
    assert (settings().frozen_stages, settings().frozen_statistics) == (2, True)
    scratch = settings(weights="random")
    assert (scratch.frozen_stages, scratch.frozen_statistics) == (0, False)
    assert settings(weights="random", frozen_statistics=True).frozen_statistics


def test_the_later_of_epochs_and_steps_sets_the_length():
    assert settings(steps=9, changes={"epochs": 3}).steps is None
    assert settings(epochs=3, changes={"steps": 9}).steps == 9
    with pytest.raises(UserError, match="either epochs or steps"):
        settings(epochs=3, steps=9)


def test_a_method_tunes_the_profile_and_the_user_has_the_last_word():
    assert [settings(name, "paper").optimizer for name in ("erm", "gnndm")] == ["sgd", "adamw"]
    assert settings("gnndm", "paper", optimizer="lars").optimizer == "lars"


@pytest.mark.parametrize(
    ("methods", "more", "views"),
    [
        ("quick", {}, 0),
        ("erm,mixup", {}, 0),
        ("erm+aug", {}, 1),
        ("erm,dascl", {}, 1),
        ("quick", {"policy": "weak"}, 1),
    ],
)
def test_views_are_augmented_only_on_request(methods, more, views):
    settings = {"views": "auto", **more}
    plan = read_plan("pacs", "quick", methods=methods, settings=settings, known_methods=BUILT_IN)
    assert plan.settings_for().views == views


def test_the_quick_methods_are_for_a_frozen_backbone():
    plan = read_plan("pacs", "siglip-base", methods="quick", known_methods=BUILT_IN)
    assert plan.methods == ("erm", "dascl", "mixup") and plan.settings_for().frozen
