"""GNNDM's VAE and nearest-neighbour search."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from samples import small

from dgutils import Study, UserError
from dgutils.methods import BUILT_IN
from dgutils.methods.gnndm import train_vae
from dgutils.methods.method import SourceFeatures
from dgutils.network import vae
from dgutils.training.losses import pairwise_floor, pairwise_loss


@pytest.fixture(scope="module")
def world():
    """Four clusters of unit features, a VAE of them, and targets that lie off them."""
    torch.manual_seed(0)
    known = F.normalize(torch.eye(16)[torch.arange(400) % 4] + 0.1 * torch.randn(400, 16))
    model = vae.VAE(16, 4)
    kl = train_vae(model, known, 100, 300)
    return model.double(), known, (known[:12] + 0.2 * torch.randn(12, 16)).double(), kl


def test_the_search_finds_the_projection_onto_a_plane():
    target, start = torch.tensor([[3.0, 4.0, 12.0]]).double(), torch.tensor([1.0, -0.5])
    found = vae.search(lambda z: F.pad(z, (0, 1)), target, start, steps=2000, rate=1)
    assert found.neighbours[0].tolist() == pytest.approx([0.6, 0.8, 0], abs=5e-3)
    assert found.loss.item() == pytest.approx(8 / 13, abs=1e-5)
    assert found.steps.item() < 2000


@pytest.mark.parametrize("penalty", [0, 0.3])
def test_a_result_does_not_depend_on_the_rest_of_the_batch(world, penalty, monkeypatch):
    model, _, targets, _ = world
    monkeypatch.setattr(vae, "SEARCH_AT_ONCE", 5)

    def search(some):
        return vae.search(model.decoder, some, torch.ones(4), prior_penalty=penalty)

    together, alone = search(targets), [search(one) for one in targets.split(1)]
    torch.testing.assert_close(together.z, torch.cat([each.z for each in alone]))
    assert together.steps.tolist() == [each.steps.item() for each in alone]
    assert len(together.steps.unique()) > 1  # each stopped in its own time


def test_the_handwritten_gradient_is_autograds(world):
    model, _, targets, _ = world
    z = torch.randn(12, 4, dtype=torch.float64, requires_grad=True)
    expected = 1 - F.cosine_similarity(model.decoder(z), targets) + 0.3 * z.square().mean(dim=1)
    found = vae._loss_and_gradient(model.decoder, z.detach(), F.normalize(targets), 0.3)
    torch.testing.assert_close(found, (expected, torch.autograd.grad(expected.sum(), z)[0]))


def test_an_even_weighting_collapses_and_ours_does_not(world):
    _, known, _, kl = world
    assert train_vae(vae.VAE(16, 4), known, 1, 300) < 0.1 < 1 < kl


def test_a_collapsed_vae_is_never_a_result(pictures):
    with pytest.raises(UserError, match="collapsed.*reconstruction_weight"):
        small(pictures).run("gnndm", "c", reconstruction_weight=0.01, vae_steps=300)


def test_gnndm_shares_the_backbone_and_classifier_of_ddmn(pictures):
    study = small(pictures)
    plain, searching = (study.run(m, "c").network().state_dict() for m in ("ddmn", "gnndm"))
    assert all(torch.equal(plain[key], searching[key]) for key in plain)


@pytest.mark.slow
def test_rounding_leaves_nearly_every_prediction_of_a_trained_model():
    """A path that passes between two valleys can tip either way, so a rare image may change."""
    run = Study("digits").run("gnndm", "blended")
    network, features = run.network(), torch.as_tensor(run.arrays["target_features"])
    noise = torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
    exact, rounded = (network.probabilities(features * (1 + size * noise)) for size in (0, 2e-7))
    assert (abs(exact - rounded).max(axis=1) > 0.01).mean() <= 0.01
    assert (exact.argmax(axis=1) != rounded.argmax(axis=1)).mean() <= 0.005


def test_the_elbow_is_where_a_curve_bends_most():
    steps, corners = torch.arange(60.0).double(), torch.tensor([[12], [40]])
    assert vae.elbow(F.softplus((corners - steps) / 3)).tolist() == [12, 40]


def test_the_elbow_rule_stops_on_the_way_down_and_ignores_the_batch(world, monkeypatch):
    model, _, targets, _ = world
    start = torch.ones(4)
    together = vae.search_to_elbow(model.decoder, targets, start)
    monkeypatch.setattr(vae, "SEARCH_AT_ONCE", 5)
    torch.testing.assert_close(vae.search_to_elbow(model.decoder, targets, start).z, together.z)
    first, last = (vae.search(model.decoder, targets, start, steps).loss for steps in (0, 300))
    assert last.mean() < together.loss.mean() < first.mean()
    assert len(together.steps.unique()) > 1


@pytest.mark.parametrize("frozen", [False, True])
def test_the_projection_is_centred_and_fitted_before_the_first_step(
    pictures, trained_weights, frozen
):
    study = small(
        pictures, weights=trained_weights, frozen=frozen, projection_steps=200, batch_size=15
    )
    network, sources = study.untrained("ddmn"), study.sources("c")
    labels = torch.as_tensor(sources.train.labels)
    before = pairwise_loss(network.embed(sources.train), labels)
    network.before_epoch(sources, 0)
    assert pairwise_loss(network.embed(sources.train), labels) < pairwise_floor(3) + 0.05 < before
    plain = network.over(sources.train, network.backbone, None, "")
    torch.testing.assert_close(network.centre, plain.mean(dim=0), atol=1e-4, rtol=1e-4)
    assert all(values.grad is None for values in network.backbone.parameters())


def test_between_two_tight_clusters_the_classifier_sides_with_the_nearer(pictures):
    torch.manual_seed(0)
    network, labels = small(pictures).untrained("ddmn"), np.arange(300) % 3
    means = F.normalize(torch.randn(3, network.width))
    sources = SimpleNamespace(train=SimpleNamespace(labels=labels))
    settings = network.settings.model_copy(update={"classifier_steps": 300})
    BUILT_IN["ddmn"].finish(network, SourceFeatures(means[labels], means), sources, settings)
    unseen = F.normalize(torch.rand(1000, 3) @ means + 0.1 * torch.randn(1000, network.width))
    agreed = network.head(unseen).argmax(dim=1) == (unseen @ means.T).argmax(dim=1)
    assert agreed.float().mean() > 0.9
