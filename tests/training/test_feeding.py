"""What the batches hold."""

import numpy as np
import pytest
import torch
import torch.nn.functional as F
from samples import same_weights, small

from dgutils import methods
from dgutils.training import samplers
from dgutils.training.feeding import Feed


def batches(study, target, steps, total=None, **changes):
    settings = study.settings.model_copy(update=changes)
    feed = Feed(study.untrained(), study.sources(target).train, {}, settings)
    return list(feed.epoch(range(steps), total or steps, seed=0))


def test_source_domains_are_numbered_without_a_gap(pictures):
    for batch in batches(small(pictures), "b", 5, batch_size=2):
        assert set(batch.domains.tolist()) <= {0, 2}
        assert torch.equal(batch.sources, batch.domains // 2)
    assert small(pictures).sources("b").n_domains == 2


def test_images_grow_from_start_size_in_thirds(pictures):
    found = batches(small(pictures), "b", 9, batch_size=8, start_size=16)
    assert [batch.images.shape[2:] for batch in found] == [
        (side, side) for side in (16, 24, 32) for _ in range(3)
    ]
    assert batches(small(pictures), "b", 1, start_size=64)[0].images.shape[2:] == (32, 32)


@pytest.mark.parametrize("batch_size", [2, 9, 16])
def test_the_balanced_sampler_evens_out_domains_of_any_size(batch_size):
    domains = np.random.default_rng(0).permutation(np.repeat([0, 2, 5], [200, 30, 1]))
    order = samplers.balanced(domains, torch.Generator().manual_seed(0)).numpy()
    assert len(order) == len(domains)
    for start in range(0, len(order) - batch_size, batch_size):
        counts = np.bincount(domains[order[start : start + batch_size]], minlength=6)[[0, 2, 5]]
        assert np.ptp(counts) <= 1
    uses = np.bincount(order, minlength=len(domains))
    assert uses[domains == 0].max() == 1 and set(uses[domains == 2]) == {2, 3}


def test_a_sampler_is_the_methods_own_or_a_setting(pictures):
    counts = []

    def loss(network, batch, settings):
        counts.append(batch.sources.bincount().tolist())
        return F.cross_entropy(network(batch.images), batch.labels)

    methods.register("even", loss, sampler="balanced")
    study = small(pictures)
    own, asked = study.run("even", "b"), study.run("erm", "b", sampler="balanced")
    assert counts == [[8, 8]] * 14 and same_weights(own.network(), asked.network())
    assert asked.id != study.run("erm", "b").id == study.run("erm", "b", sampler="shuffled").id
