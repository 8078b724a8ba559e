"""The prior from class names, with the text tower replaced by directions that are known."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from samples import draw, same_weights, small

from dgutils import Study
from dgutils.methods import names
from dgutils.network.text_tower import name_directions
from dgutils.sources import frozen


@pytest.fixture
def study(pictures, trained_weights, new_home, monkeypatch):

    new_home()
    monkeypatch.setattr(names, "reads_names", lambda _: True)
    return small(pictures, frozen=True, weights=trained_weights)


def class_directions(study):
    images = study.images("a")
    features = F.normalize(frozen.clean(study.untrained(), images))
    return F.normalize(torch.stack([features[images.labels == c].mean(0) for c in range(3)]))


def test_the_layer_is_the_weighted_sum_of_both_classifiers(study, monkeypatch):
    directions = class_directions(study)
    monkeypatch.setattr(names, "name_directions", lambda _: directions)
    monkeypatch.setattr(names, "WEIGHTS", (2.0,))
    plain, named = (study.run(method, "c").network() for method in ("erm", "erm+names"))
    seen = plain.embed(study.images("c"))
    cosines = (seen + plain.backbone.adapter.centre) @ directions.T / plain.backbone.width**0.5
    expected = (plain.head(seen) + 2 * names.SCALE * cosines) / 3
    assert named.head(seen).detach().numpy() == pytest.approx(expected.detach().numpy(), abs=1e-3)


def test_misleading_names_get_no_weight(study, monkeypatch):
    directions = class_directions(study).roll(1, 0)
    monkeypatch.setattr(names, "name_directions", lambda _: directions)
    run = study.run("erm+names", "c")
    assert run.record["notes"]["prior_weight"] == 0
    assert same_weights(run.network(), study.run("erm", "c").network())


def test_names_count_where_the_images_of_other_domains_mislead(
    study, trained_weights, tmp_path, monkeypatch
):
    directions = class_directions(study)
    monkeypatch.setattr(names, "name_directions", lambda _: directions)
    draw(tmp_path / "data", "ac")
    draw(tmp_path / "data", "b", ("down", "dots", "across"))  # labelled by other rules
    run = small(tmp_path / "data", frozen=True, weights=trained_weights).run("erm+names", "c")
    assert run.record["notes"]["prior_weight"] > 0 and run.record["scores"]["accuracy"] > 90


def test_another_backbone_is_told_that_it_reads_no_names(pictures, new_home):
    new_home()
    with pytest.warns(UserWarning, match="Only a frozen siglip-base"):
        assert small(pictures).run("erm+names", "c").record["notes"] == {"prior_weight": 0}


@pytest.mark.slow
def test_siglips_two_halves_agree_on_plain_colours(pictures):
    network = Study(pictures, "siglip-base", "smoke", settings={"size": 224}).untrained()
    with torch.no_grad():
        features = network.backbone.extract(torch.eye(3)[..., None, None].expand(3, 3, 224, 224))
    cosines = F.normalize(features.cpu()) @ name_directions(["red", "green", "dark_blue"]).T
    assert np.array_equal(cosines.argmax(dim=1), range(3)) and cosines.diagonal().min() > 0.05
