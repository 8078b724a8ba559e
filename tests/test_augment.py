"""Batched operations against torchvision's, one image at a time; policies; the realism test."""

import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest
import torch
from samples import assert_goes_beyond, small
from torchvision.transforms import InterpolationMode
from torchvision.transforms.v2 import functional as reference

from dgutils import Study, UserError, augment, derivations, realism, transforms
from dgutils.home import home
from dgutils.methods import METHODS
from dgutils.scores import score, suitable_metric

IMAGES = torch.rand(3, 3, 24, 30, generator=torch.Generator().manual_seed(0))
BOXES = [(0, 0, 24, 30), (3, 5, 12, 20), (10, 1, 14, 9)]


def seeded(seed=0):
    return torch.Generator().manual_seed(seed)


def jittered(image, brightness, contrast, saturation):
    image = reference.adjust_contrast(reference.adjust_brightness(image, brightness), contrast)
    return reference.adjust_saturation(image, saturation)


def blurred(image, sigma):
    return reference.gaussian_blur(image, [2 * int(np.ceil(3 * sigma)) + 1] * 2, [sigma] * 2)


CASES = {
    "crop": (lambda x, *box: reference.resized_crop(x, *box, [24, 30], antialias=False), BOXES),
    "erase": (lambda x, *box: reference.erase(x, *box, torch.tensor(0.5)), BOXES),
    "jitter": (jittered, [(1, 1, 1), (1.4, 0.6, 1.3), (0.5, 1.7, 0.2)]),
    "shift_hue": (reference.adjust_hue, [(0.0,), (0.13,), (-0.5,)]),
    "blur": (blurred, [(0.3,), (1.0,), (2.5,)]),
    "greyscale": (lambda x: reference.rgb_to_grayscale(x, 3), [(), (), ()]),
    "rotate": (
        lambda x, angle: reference.rotate(x, angle, InterpolationMode.BILINEAR),
        [(0.0,), (33.0,), (-120.0,)],
    ),
}


@pytest.mark.parametrize("name", CASES)
def test_an_operation_matches_torchvision(name):
    one_image, parameters = CASES[name]
    columns = (torch.tensor(column).float() for column in zip(*parameters, strict=True))
    expected = [one_image(x, *values) for x, values in zip(IMAGES, parameters, strict=True)]
    found = getattr(transforms, name)(IMAGES, *columns)
    torch.testing.assert_close(found, torch.stack(expected), atol=1e-4, rtol=0)


def test_flip_matches_torchvision():
    assert torch.equal(augment.at_magnitude(IMAGES, "flip", 1), reference.horizontal_flip(IMAGES))


@pytest.mark.parametrize("name", augment.OPERATIONS)
def test_each_image_has_its_own_draw(name):
    copies = IMAGES[:1].repeat(40, 1, 1, 1)
    copies[-20:] = IMAGES[1]  # fourier needs another image to borrow from
    before, operation = copies.clone(), augment.OPERATIONS[name]
    policy = {name: (operation.limit, 0.5)}
    found = augment.apply(copies, policy, seeded())
    assert torch.equal(copies, before)
    assert torch.equal(found, augment.apply(copies, policy, seeded()))
    assert found.min() >= 0 and found.max() <= 1 + 1e-6
    assert 10 <= (found == copies).flatten(1).all(dim=1).sum() <= 30
    assert len(found[:20].unique(dim=0)) > (3 if operation.unit else 1)


@pytest.mark.parametrize(
    ("policy", "message"), [({"blurr": (1, 1)}, "'blur'"), ({"hue": (0.6, 1)}, "0 to 0.5")]
)
def test_a_wrong_policy_is_refused(policy, message):
    with pytest.raises(UserError, match=message):
        augment.apply(IMAGES, policy)


@pytest.mark.parametrize(
    ("operation", "magnitudes", "drops", "answer"),
    [
        ("rotate", [10, 20, 30], [1, 3, 7], 25),
        ("rotate", [10, 20, 30], [1, 9, 2], 15),  # a later dip does not count
        ("rotate", [10, 20], [0, 1], 20),
        ("flip", [1], [20], 0),
    ],
)
def test_the_largest_realistic_magnitude(operation, magnitudes, drops, answer):
    sweep = pd.DataFrame({"operation": operation, "magnitude": magnitudes, "drop": drops})
    assert realism.largest_magnitude(sweep, 5) == answer


def test_the_derived_policies_meet_their_goals_and_dascl_trains_with_one(pictures):
    study = small(pictures, steps=40)
    found, judge = study.derivation("c"), study.judge("c")
    drops = {name: judge.check(policy)["drop"] for name, policy in found.policies.items()}
    assert found.clean_score > 90
    for name, limit in (("weak", 1), ("tuned", 5)):
        assert drops[name] <= limit or found.policies[name] == found.policies["conservative"]
    assert drops["strong"] > 10
    assert judge.sweep("rotate", [90])["drop"].item() > 30  # it swaps two of the classes
    assert study.run("dascl", "c").settings.policy == found.policies["tuned"]
    assert study.run("dascl", "c", policy="none").settings.policy == {}


@pytest.mark.parametrize("target", ["blended", "mnist", "optical", "printed"])
def test_the_tuned_policy_goes_beyond_the_baselines_on_digits(target):
    study = Study("digits")
    found, erm = study.derivation(target), study.run("erm", target, 0)
    assert found.reference == erm.id and found.n_images > 600
    assert_goes_beyond(found.policies["tuned"], erm.settings.policy)
    assert found.trials.set_index("policy")["drop"]["tuned"] <= 5
    assert not {"flip", "hue"} & found.policies["strong"].keys()


def test_no_allowance_makes_a_policy_gentler_than_the_baselines():
    drops = {"hue": 8, "flip": 8, "blur": 4, "erase": 1, "greyscale": 8}
    sweeps = pd.DataFrame(
        {"operation": drops.keys(), "magnitude": [0.4, 1, 2, 0.1, 1], "drop": drops.values()}
    )
    baseline = {"hue": (0.4, 1), "flip": (1, 0.7)}
    added = {"blur": (1, 0.5), "erase": (0.1, 0.5), "greyscale": (1, 0.05)}
    assert realism.compose(sweeps, 0, baseline) == baseline
    assert realism.compose(sweeps, 2, baseline) == baseline | added


def test_an_operation_is_judged_as_often_and_as_strong_as_training_draws_it(pictures):
    judge = small(pictures, steps=40).judge("c")
    drawn = judge.sweep_as_drawn("rotate").set_index("magnitude").loc[90]
    assert drawn["drop"] == pytest.approx(judge.check({"rotate": (90, 1)})["drop"] / 2)
    assert drawn["augmented_error"] - drawn["clean_error"] == pytest.approx(drawn["drop"])
    assert 0 < drawn["drop"] < judge.sweep("rotate", [90])["drop"].item() / 2


def test_a_runs_id_covers_its_reference(pictures, monkeypatch):
    study = small(pictures)
    derived, fixed = (study.run("dascl", "c", policy=name).id for name in ("tuned", "none"))
    assert study.run("dascl", "c", reference_share=0.5).id != derived
    monkeypatch.setitem(METHODS, "erm", replace(METHODS["erm"], revision=99))
    assert not study.is_derived("c")
    assert study.run("dascl", "c", policy="tuned").id != derived
    assert study.run("dascl", "c", policy="none").id == fixed


def test_a_published_derivation_is_used_without_its_reference(
    pictures, new_home, tmp_path, monkeypatch
):
    study = small(pictures)
    found = study.derivation("c")
    shutil.copytree(home() / "derivations", tmp_path / "derivations")
    monkeypatch.setattr(derivations, "PUBLISHED", tmp_path)
    new_home()
    assert study.run("dascl", "c").settings.policy == found.policies["tuned"]
    assert not study.is_stored("erm", "c", 0)


def test_an_interrupted_realism_test_repeats_no_measurement(pictures, new_home, monkeypatch):
    whole = small(pictures).derivation("c")
    new_home()
    measure, measured = realism.Judge.measure, []

    def watch(judge, alter):
        measured.append(str(alter.keywords))
        if len(measured) == 9:
            raise KeyboardInterrupt
        return measure(judge, alter)

    monkeypatch.setattr(realism.Judge, "measure", watch)
    with pytest.raises(KeyboardInterrupt):
        small(pictures).derivation("c")
    assert small(pictures).derivation("c").as_json() == whole.as_json()
    assert len(measured) == len(set(measured)) + 1
    assert not list(home().glob("unfinished/*"))


def test_a_rare_class_is_not_judged_by_accuracy():
    labels = (np.arange(100) < 10).astype(int)
    always_no = np.tile([1.0, 0.0], (100, 1))
    assert suitable_metric(labels, labels) == "auc"
    metrics = ("accuracy", "balanced_accuracy", "auc")
    assert [score(metric, always_no, labels) for metric in metrics] == [90, 50, 50]
