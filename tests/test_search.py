"""GNNDM's VAE and nearest-neighbour search."""

import pytest
import torch
import torch.nn.functional as F
from samples import small

from dgutils import Study, UserError, vae
from dgutils.methods.gnndm import train_vae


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


def test_rounding_changes_no_prediction_of_a_trained_model():
    run = Study("digits").run("gnndm", "blended")
    network, features = run.network(), torch.as_tensor(run.arrays["target_features"])
    noise = torch.randn(features.shape, generator=torch.Generator().manual_seed(0))
    with torch.no_grad():
        exact, rounded = (network.classify(features * (1 + size * noise)) for size in (0, 2e-7))
    assert torch.equal(exact.argmax(dim=1), rounded.argmax(dim=1))
