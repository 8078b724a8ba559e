"""Intervals against SciPy and by simulation, and the A-distance."""

import tracemalloc

import numpy as np
import pytest
import scipy.stats
from sklearn.metrics import roc_auc_score

from dgutils.analysis import stats
from dgutils.analysis.distances import a_distance
from dgutils.data.contributions import contributions
from dgutils.sources.scores import score


@pytest.fixture
def random():
    return np.random.default_rng(0)


def test_the_t_interval_is_scipys():
    scores = [71.2, 74.9, 73.0]
    expected = scipy.stats.ttest_1samp(scores, 0).confidence_interval()
    assert stats.t_interval(scores) == pytest.approx((np.mean(scores), *expected))
    assert str(stats.t_interval([71.24])) == "71.2"


@pytest.mark.parametrize(
    ("value", "text"),
    [(2.64, "+2.6"), (-0.002, "-0.002"), (0.049, "+0.05"), (-0.06, "-0.1"), (-1e-15, "0.0")],
)
def test_a_printed_end_shows_its_side_of_zero(value, text):
    assert stats.signed(value) == text
    assert str(stats.Interval(3, value, 9)) == f"3.0 [{text.lstrip('+')}, 9.0]"


def test_the_paired_bootstrap_is_scipys(random):
    strata = [random.choice([-100, 0, 100], size, p=[0.1, 0.7, 0.2]) for size in (400, 900)]

    def statistic(first, second, axis):
        return (first.mean(axis) + second.mean(axis)) / 2

    expected = scipy.stats.bootstrap(strata, statistic, method="percentile", rng=random)
    found = stats.paired_bootstrap(strata)
    assert found.mean == pytest.approx(statistic(*strata, 0))
    assert found[1:] == pytest.approx(tuple(expected.confidence_interval), abs=0.3)


def test_the_auc_interval_is_scipys(random):
    truth = np.arange(300) < 60
    scores = (random.normal(size=300) + truth).round(1)  # with ties

    def area(positives, negatives, axis):
        return 100 * scipy.stats.mannwhitneyu(positives, negatives, axis=axis)[0] / (60 * 240)

    sides = scores[truth], scores[~truth]
    expected = scipy.stats.bootstrap(sides, area, n_resamples=3000, method="percentile", rng=random)
    found = stats.auc_interval([truth], [scores])
    assert found.mean == pytest.approx(100 * roc_auc_score(truth, scores))
    assert found[1:] == pytest.approx(tuple(expected.confidence_interval), abs=0.7)
    assert stats.auc_interval([truth], [scores], [2 * scores]) == (0, 0, 0)
    assert str(stats.auc_interval([truth[:5]], [scores[:5]])) == "–"


def test_the_auc_interval_takes_memory_in_proportion_to_the_images(random):
    truth = np.arange(6000) % 2 == 0
    ours, theirs = (random.normal(size=(2, 2, 6000)) + truth).round(1)
    tracemalloc.start()
    found = stats.auc_interval([truth], [ours], [theirs])
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < 500 * 6000  # every pair would take 12,000 bytes an image
    areas = [np.mean([roc_auc_score(truth, seed) for seed in each]) for each in (ours, theirs)]
    assert found.mean == pytest.approx(100 * (areas[0] - areas[1]))


@pytest.mark.parametrize("kind", ["seeds", "images", "auc"])
@pytest.mark.slow
def test_an_interval_covers_the_truth_nineteen_times_in_twenty(random, kind):
    positive = np.arange(120) < 40

    def covers():
        if kind == "seeds":
            truth, found = 70, stats.t_interval(random.normal(70, 2, 3))
        elif kind == "images":
            leads = random.choice([-1, 0, 1], (2, 300), p=[0.1, 0.75, 0.15])
            truth, found = 0.05, stats.paired_bootstrap(leads)
        else:
            truth = 100 * scipy.stats.norm.cdf(0.5**0.5)
            found = stats.auc_interval([positive], [random.normal(size=120) + positive])
        return found.low <= truth <= found.high

    assert 0.92 <= np.mean([covers() for _ in range(500)]) <= 0.98


@pytest.mark.parametrize(
    ("spreads", "seeds", "groups"),
    [([0.3, 0.5, 1, 3], 3, 0), ([0] * 4, 3, 0), ([0.3, 0.5, 1, 3], 3, 20), ([0, 0], 1, 20)],
    ids=["unequal spreads", "no spread", "unequal spreads and groups", "groups and one seed"],
)
@pytest.mark.slow
def test_a_difference_is_covered_nineteen_times_in_twenty(random, spreads, seeds, groups):
    def covers():
        values, units = [], []
        for spread in spreads:
            own = np.repeat(np.arange(groups), random.geometric(0.1, groups)) if groups else None
            own = np.arange(400) if own is None else own
            by_group = random.normal(0, 20, own.max() + 1)[own]
            by_seed = random.normal(0, spread, (seeds, 1)) + random.normal(0, 30, (seeds, len(own)))
            values.append(by_group + by_seed)
            units.append(own + 1000 * len(units))
        found = stats.difference(values, units).interval()
        return found.low <= 0 <= found.high

    assert 0.94 <= np.mean([covers() for _ in range(2000)]) <= 0.97


@pytest.mark.parametrize("metric", ["accuracy", "balanced_accuracy", "auc"])
def test_the_images_contributions_average_to_the_score(random, metric):
    probabilities, labels = random.dirichlet([1] * 3, 200).round(1), random.geometric(0.6, 200) % 3
    found = contributions(metric, probabilities, labels)
    assert found.mean() == pytest.approx(score(metric, probabilities, labels))


def test_copies_of_the_images_do_not_narrow_an_interval(random):
    values = random.normal(size=50)
    copied = stats.paired_bootstrap([np.tile(values, 6)], [np.tile(np.arange(50), 6)])
    assert copied == pytest.approx(stats.t_interval(values))


def test_the_a_distance_runs_from_alike_to_apart(random):
    first, second = random.normal(size=(2, 400, 8))
    assert a_distance(first, second) < 0.2
    assert a_distance(first, second[:50] + 10) == 2
    assert np.isnan(a_distance(first, second[:2]))


def test_balancing_classes_removes_the_floor_that_their_shares_put_under_it():
    labels = np.repeat([0, 1], [900, 100]), np.repeat([0, 1], [500, 500])
    collapsed = [np.eye(2)[side] for side in labels]
    assert a_distance(*collapsed, limit=1000) == pytest.approx(0.8, abs=0.01)
    assert a_distance(*collapsed, labels) < 0.05


@pytest.mark.parametrize(
    ("p_values", "divisors"),
    [([0.04, 0.001, 0.02], [1, 3, 2]), ([0.04, 0.001, 0.03], [2, 3, 2]), ([0.02] * 3, [3] * 3)],
)
def test_holms_levels_relax_only_while_tests_pass(p_values, divisors):
    assert stats.holm_levels(p_values) == [0.05 / divisor for divisor in divisors]
    passed = np.less(p_values, stats.holm_levels(p_values))
    assert (np.less(stats.holm_adjusted(p_values), 0.05) == passed).all()


def test_two_kinds_of_chance_add_as_variances():
    both = stats.Estimate(10, 3, 4).plus(stats.Interval(10, 10 - 4 * 1.96, 10 + 4 * 1.96))
    assert both == pytest.approx((10, 5, 4 * 625 / 81), rel=1e-3)
    assert stats.Estimate(0, 1).detectable() == pytest.approx(1.96 + 0.8416, abs=1e-3)
    assert both.interval(both.p_value()).low == pytest.approx(0, abs=1e-6)
