"""The source domains, split for training and validation."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from dgutils.data import Domains
from dgutils.errors import UserError
from dgutils.settings import Settings
from dgutils.sources.images import FeatureCache, Images, ranks
from dgutils.sources.scores import score, suitable_metric

__all__: list[str] = []

MOST_HIDDEN = 0.5  # of the sources, before the held-out domains must give up images too


@dataclass(frozen=True, eq=False)
class Sources:
    """All that training is given. Labels and domains index the whole data set's names."""

    train: Images
    validation: Images
    n_classes: int
    class_names: Sequence[str] = ()
    # Rows of the data that share a unit with both a source and a held-out domain. Those in the
    # sources are `hidden` from training, or else those in the held-out domain are `unscored`.
    hidden: np.ndarray = field(default_factory=lambda: np.zeros(0, int), repr=False)
    unscored: np.ndarray = field(default_factory=lambda: np.zeros(0, int), repr=False)

    @property
    def n_domains(self) -> int:
        """How many domains there are to train on."""
        return len(np.unique(self.train.domains))

    @property
    def unvalidated(self) -> np.ndarray:
        """The classes that are trained on, but are too rare to have a validation image."""
        return np.setdiff1d(self.train.labels, self.validation.labels)

    def score(self, metric: str, probabilities: np.ndarray) -> float:
        """On validation. In a mean over classes, one that it cannot test earns no credit."""
        value = score(metric, probabilities, self.validation.labels)
        if metric == "accuracy" or not (untested := len(self.unvalidated)):
            return value
        tested, no_skill = len(np.unique(self.validation.labels)), 50 * (metric == "auc")
        return (tested * value + untested * no_skill) / (tested + untested)

    def resolve(self, settings: Settings) -> Settings:
        """The settings, with a metric that suits these labels and a batch that they can fill."""
        metric: str = settings.metric
        if metric == "auto":
            metric = suitable_metric(self.train.labels, self.validation.labels)
        batch_size = min(settings.batch_size, len(self.train))
        return settings.model_copy(update={"metric": metric, "batch_size": batch_size})


def domain_images(
    data: Domains, domain: str, settings: Settings, body: str | None = None
) -> Images:
    """One domain. `body` names a frozen backbone, whose features are then cached."""
    index = data.domain_names.index(domain)
    rows = np.flatnonzero(data.domains == index)
    images = Images(data.images, rows, data.labels[rows], data.domains[rows])
    if settings.image_limit:  # each class keeps its share, and at least one image
        order = np.argsort(
            ranks(images.labels) / np.bincount(images.labels)[images.labels], stable=True
        )
        images = images.take(np.sort(order[: settings.image_limit]))
    return replace(
        images, cache=FeatureCache(body, data.digests, {index: images}) if body else None
    )


def split_sources(
    data: Domains, target: str | None, settings: Settings, body: str | None = None
) -> Sources:
    """Pool the named sources, or all but the target. Every method and seed gets the same split.

    No unit, which is a group or a set of near-copies, is in two of the training images, the
    validation images and the scored images of the other domains.
    """
    names = [name for name in settings.sources or data.domain_names if name != target]
    parts = [domain_images(data, name, settings) for name in names]
    rows = np.concatenate([part.rows for part in parts])
    by_index = dict(zip(map(data.domain_names.index, names), parts, strict=True))
    cache = FeatureCache(body, data.digests, by_index) if body else None
    hidden, unscored = _kept_apart(data, rows)
    rows = rows[~np.isin(rows, hidden)]
    pooled, units = (
        Images(data.images, rows, data.labels[rows], data.domains[rows], cache),
        data.units[rows],
    )
    if data.groups is None and len(np.unique(units)) == len(rows):
        by_domain = (pooled.labels[pooled.domains == index] for index in np.unique(pooled.domains))
        held = np.concatenate([stratified(labels, settings.val_fraction) for labels in by_domain])
    else:
        held = _by_group(units, pooled.labels, settings.val_fraction)
    if len(np.unique(pooled.labels[~held])) < 2 or not held.any():
        cause = ""
        if (count := len(np.unique(units))) < len(rows) + len(hidden):
            cause = f" Images with one {data.unit_name} stay together, which leaves {count} sets."
        raise UserError(
            f"The sources ({', '.join(names)}) have too few images: training needs two classes, "
            f"and validation at least one image.{cause}"
        )
    train, validation = pooled.take(~held), pooled.take(held)
    return Sources(train, validation, len(data.class_names), data.class_names, hidden, unscored)


def _kept_apart(data: Domains, rows: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Which of the sources' `rows` to hide, and which rows of other domains to leave unscored."""
    others = np.flatnonzero(~np.isin(data.domains, data.domains[rows]))
    shared = rows[np.isin(data.units[rows], data.units[others])]
    if len(shared) <= MOST_HIDDEN * len(rows):
        return shared, others[:0]
    # The same patients or objects are everywhere. Half of them train, and the rest are scored.
    is_hidden = _by_group(data.units[shared], data.labels[shared], 0.5)
    return shared[is_hidden], others[np.isin(data.units[others], data.units[shared[~is_hidden]])]


def stratified(labels: np.ndarray, fraction: float) -> np.ndarray:
    """The same share of each class. Unlike scikit-learn's split, it allows a class of one."""
    counts = np.bincount(labels)
    return ranks(labels) < np.round(counts * fraction).clip(1, counts - 1)[labels]


def _by_group(groups: np.ndarray, labels: np.ndarray, fraction: float) -> np.ndarray:
    """Whole groups, stratified by the rarest class in each, so that validation has rare cases."""
    rarest_first = np.argsort(np.bincount(labels)[labels], kind="stable")
    # In order of appearance, because the groups' numbers depend on the target's groups too.
    first = rarest_first[np.sort(np.unique(groups[rarest_first], return_index=True)[1])]
    held = stratified(labels[first], fraction)
    held[-1] |= not held.any()
    return np.isin(groups, groups[first[held]])
