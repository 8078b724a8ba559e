"""GNNDM (Pandey, Raman, Varambally and Prathosh): pairwise features, a VAE and a search."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
import torch
import torch.nn.functional as F
from scipy.stats import loguniform
from torch import Tensor, nn

from dgutils.augment.transfer import sent
from dgutils.errors import Diverged
from dgutils.methods.erm import ERM
from dgutils.methods.method import Method, SourceFeatures
from dgutils.network import Network
from dgutils.network.runtime import mixed_precision
from dgutils.network.vae import VAE, Search, kl_divergence, search, vae_loss
from dgutils.settings import Settings
from dgutils.settings.profile_values import Situation, averaged_values, profile_values
from dgutils.sources import Sources
from dgutils.training.divergence import is_finite
from dgutils.training.feeding import Batch, Feed
from dgutils.training.losses import pairwise_loss
from dgutils.training.optimizers import rate_factor

__all__ = ["class_means", "train_vae"]

IMAGES_FOR_A_CLASS_MEAN = 20  # while the features are still changing
IMAGES_FOR_THE_PROJECTION = 4000
SHORT_RUN_BATCH = 64
CLASSIFIER_NOISE = 0.25  # in each coordinate of a unit feature
SEARCH_RATES = (2.0, 4.0, 8.0)
COLLAPSED_KL = 0.1  # nats: below this, z says next to nothing about the feature


def class_means(features: Tensor, labels: np.ndarray, n_classes: int) -> Tensor:
    """The mean direction of each class; zero for a class with no images."""
    members = F.one_hot(torch.as_tensor(labels), n_classes).to(features)
    return F.normalize(members.T @ features, dim=1)


class PairwiseNetwork(Network):
    """DDMN. After a ReLU no cosine is negative, so a projection with signed outputs follows."""

    centre: Tensor

    def __init__(self, settings: Settings, n_classes: int) -> None:
        super().__init__(settings, n_classes)
        hidden = min(512, self.backbone.width)
        self.width = hidden // 2
        self.register_buffer("centre", torch.zeros(self.backbone.width))
        self.projection = nn.Sequential(
            nn.Linear(self.backbone.width, hidden), nn.LeakyReLU(0.2), nn.Linear(hidden, self.width)
        )
        self.head = nn.Sequential(
            nn.Linear(self.width, 128),
            nn.ReLU(),
            nn.Linear(128, 128),
            nn.ReLU(),
            nn.Linear(128, n_classes),
        )

    def __setstate__(self, state: dict[str, Any]) -> None:
        super().__setstate__(state)
        if not hasattr(self, "centre"):  # pickled by a release that did not centre
            self.register_buffer("centre", torch.zeros(self.backbone.width, device=self.device))

    def features(self, images: Tensor) -> Tensor:
        return F.normalize(self.projection(self.backbone(images) - self.centre).float(), dim=1)

    def before_epoch(self, sources: Sources, progress: float) -> None:
        """Fit the projection first. From a random start, it takes more steps than a short run has.

        Uncentred, all features point much the same way, and the loss is slow to part them.
        """
        if progress > 0 or not self.settings.projection_steps:
            return
        features, labels = self._as_first_seen(sources)
        features -= self.centre.copy_(features.mean(dim=0))

        def loss(rows: Tensor) -> Tensor:
            projected = self.projection(features[rows])
            return pairwise_loss(projected, labels[rows], self.settings.pairwise_temperature)

        _minimise(self.projection, loss, len(labels), self.settings.projection_steps)

    @torch.no_grad()
    def _as_first_seen(self, sources: Sources) -> tuple[Tensor, Tensor]:
        """Features and labels of augmented batches. Clean ones would leave it overconfident."""
        used = sources.resolve(self.settings)
        policy: Any = used.policy if isinstance(used.policy, dict) else {}
        count = max(1, min(IMAGES_FOR_THE_PROJECTION, len(sources.train)) // used.batch_size)
        feed, seed = Feed(self.eval(), sources.train, policy, used), int(torch.randint(2**31, ()))
        parts = []
        for batch in feed.epoch(range(count), total=3 * count, seed=seed):  # the first third's size
            with mixed_precision(self.device, used.precision):
                parts.append((self.backbone(batch.images).float(), batch.labels))
        features, labels = map(torch.cat, zip(*parts, strict=True))
        return features, labels

    def validate(self, sources: Sources) -> np.ndarray:
        """The classifier is trained later, so the nearest class mean stands in for it."""
        some = sources.train.sample(IMAGES_FOR_A_CLASS_MEAN * sources.n_classes)
        means = class_means(self.embed(some), some.labels, sources.n_classes)
        return (self.embed(sources.validation) @ means.T).softmax(dim=1).cpu().numpy()


class SearchingNetwork(PairwiseNetwork):
    """GNNDM. It classifies the nearest feature that the VAE can generate."""

    not_plain = "it predicts by gradient descent for each image. ddmn is the same without that."
    start: Tensor
    rate: Tensor

    def __init__(self, settings: Settings, n_classes: int) -> None:
        super().__init__(settings, n_classes)
        self.vae = VAE(self.width, settings.latent_size)
        # One draw from the prior, kept: a fresh one would make a prediction depend on its turn.
        self.register_buffer("start", torch.randn(settings.latent_size))
        self.register_buffer("rate", torch.tensor(SEARCH_RATES[0]))
        self.options = {"steps": settings.search_steps, "prior_penalty": settings.prior_penalty}

    def search(self, features: Tensor, **changes: Any) -> Search:
        """Algorithm 2 with this model's settings, except for `changes`."""
        options: Any = {"start": self.start, "rate": float(self.rate)} | self.options | changes
        return search(self.vae.decoder, features.to(self.device), **options)

    def classify(self, features: Tensor) -> Tensor:
        return self.head(self.search(features).neighbours)


def similarity_loss(network: Network, batch: Batch, settings: Settings) -> Tensor:
    features = network.features(batch.images)
    return pairwise_loss(features, batch.labels, settings.pairwise_temperature)  # Algorithm 1


def _minimise(module: nn.Module, loss: Callable[[Tensor], Tensor], rows: int, steps: int) -> None:
    """Train a small network on stored features; `loss` is given the rows of a batch."""
    optimizer = torch.optim.Adam(module.parameters(), fused=True)
    device = next(module.parameters()).device
    for step in range(steps):
        optimizer.param_groups[0]["lr"] = 5e-3 * rate_factor("one-cycle", step, steps)
        optimizer.zero_grad()
        value = loss(sent(torch.randint(rows, (128,)), device))
        value.backward()
        optimizer.step()
    if not (value.isfinite() and is_finite(optimizer)):
        remedy = " Lower reconstruction_weight." * isinstance(module, VAE)
        raise Diverged(f"Training on the features diverged, and nothing was stored.{remedy}")


def train_vae(
    vae: VAE, features: Tensor, reconstruction_weight: float, steps: int, loss: Any = None
) -> float:
    """Train in place, and return the mean KL divergence, by which a collapse shows."""
    of_batch = partial(loss, vae) if loss else vae.loss
    _minimise(
        vae, lambda rows: of_batch(features[rows], reconstruction_weight), len(features), steps
    )
    with torch.no_grad():
        return float(kl_divergence(*vae.encode(features)).sum(dim=1).mean())


def _train_classifier(
    network: PairwiseNetwork, features: SourceFeatures, sources: Sources, settings: Settings
) -> dict[str, Any]:
    """Source features lie in tight heaps, and a new domain's between them. Noise fills the gaps."""
    labels = torch.as_tensor(sources.train.labels, device=network.device)

    def loss(rows: Tensor) -> Tensor:
        clean = features.train[rows]
        noisy = clean + CLASSIFIER_NOISE * torch.randn_like(clean)
        return F.cross_entropy(network.head(noisy), labels[rows])

    _minimise(network.head, loss, len(labels), settings.classifier_steps)
    return {}


def _train_sampler(
    network: SearchingNetwork,
    features: SourceFeatures,
    sources: Sources,
    settings: Settings,
    loss: Any = None,
) -> dict[str, Any]:
    weight = settings.reconstruction_weight
    kl = train_vae(network.vae, features.train, weight, settings.vae_steps, loss)
    if not kl >= COLLAPSED_KL:
        raise Diverged(
            f"The VAE collapsed (KL {kl:.3f}), so its decoder ignores z, and nothing was stored. "
            f"Raise reconstruction_weight above {settings.reconstruction_weight:g}."
        )
    # The rate is the one that best finds source validation features again.
    some = features.validation[:: max(1, len(features.validation) // 100)]
    losses = [float(network.search(some, rate=rate).loss.mean()) for rate in SEARCH_RATES]
    blind = 1 - float(some.mean(dim=0).norm())  # the loss of one neighbour for them all
    useless = settings.prior_penalty and not min(losses) < blind
    if useless and network.search(some, prior_penalty=0).loss.mean() < blind / 2:
        raise Diverged(
            "The search collapsed, so it ignores the image, and nothing was stored. "
            f"Try a prior_penalty below {settings.prior_penalty:g}."
        )
    rate = SEARCH_RATES[int(np.argmin(losses))]
    network.rate.fill_(rate)
    return {"kl": kl, "rate": rate, "rates": list(SEARCH_RATES), "rate_losses": losses}


def _training(situation: Situation) -> dict[str, Any]:
    """How DDMN and its control are trained. The paper leaves all of this open."""
    if situation.frozen:
        return {}
    # The pairs' gradient is noisy. A mean of the weights cancels that, and so do larger batches.
    values = averaged_values(situation)
    if situation.backbone == "small-cnn":  # from random weights, the strong policy is too hard
        values["policy"] = "conservative"
    if situation.profile == "laptop":
        usual = profile_values(situation)
        images = usual["steps"] * usual["batch_size"]
        values |= {"steps": images // SHORT_RUN_BATCH, "batch_size": SHORT_RUN_BATCH}
    return values


def _tuning(situation: Situation) -> dict[str, Any]:
    values = _training(situation)
    if situation.profile == "paper":
        values |= {"search_steps": 20_000, "vae_steps": 5000}
    if not situation.frozen:
        # A longer fit of the projection only memorises its features.
        steps = profile_values(situation).get("projection_steps", 200)
        values |= {"pairwise_temperature": 0.3, "projection_steps": steps}
    return values


DDMN = Method(
    name="ddmn",
    summary="GNNDM's features, learnt from pairs, without its search",
    loss=similarity_loss,
    revision=3,
    citation="Pandey, Raman, Varambally and Prathosh, Discrepancy Minimization in Domain "
    "Generalization with Generative Nearest Neighbors",
    colour="#332288",
    reads=("pairwise_temperature", "projection_steps", "classifier_steps"),
    space={"pairwise_temperature": loguniform(0.05, 1)},
    tuning=_tuning,
    policy="gnndm",
    network=PairwiseNetwork,
    finish=_train_classifier,
)
GNNDM = replace(
    DDMN,
    name="gnndm",
    summary="features learnt from pairs, and a search for the nearest source feature",
    revision=2,
    colour="#882255",
    reads=(
        *DDMN.reads,
        *("vae_steps", "latent_size", "reconstruction_weight", "search_steps", "prior_penalty"),
    ),
    space={
        **DDMN.space,
        "latent_size": [16, 32, 64],
        "reconstruction_weight": loguniform(30, 1000),
    },
    network=SearchingNetwork,
    builds_on="ddmn",
    finish=_train_sampler,
    finish_loss=vae_loss,
)
CONTROL = replace(
    ERM,
    name="erm+control",
    summary="ERM with GNNDM's augmentation, optimiser and weight averaging",
    colour="#BB8899",
    tuning=_training,
    policy=DDMN.policy,
    same_runs_as="erm",
)
