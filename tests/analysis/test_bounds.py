from itertools import product
from types import SimpleNamespace

import numpy as np
import pytest
from pytest import approx

from dgutils.analysis import bounds
from dgutils.errors import UserError

SLACK = 1e-7  # the linear programme's tolerance


def total(terms):
    return sum(terms.values())


def random_world(rng):
    """Small and lumpy, since it is in such worlds that a bound is tight or false."""
    size = rng.integers(3, 7)
    hypotheses = rng.integers(2, size=(rng.integers(2, 5), size))
    noise = rng.choice([0, 0, 0.2]) * rng.random(size)
    posterior = np.abs(hypotheses[0] - noise)

    def draw():
        mass = rng.dirichlet(np.full(size, 0.4)) * (rng.random(size) < 0.7)
        mass[rng.integers(size)] += 0.05
        return bounds.domain(mass, posterior if rng.random() < 0.85 else rng.random(size))

    return SimpleNamespace(
        hypotheses=hypotheses,
        classifier=hypotheses[-1],
        sources=[draw() for _ in range(rng.choice([1, 1, 2, 3]))],
        target=draw(),
        points=rng.normal(size=(size, 2)),
    )


@pytest.fixture(scope="module")
def worlds():
    rng = np.random.default_rng(0)
    return [random_world(rng) for _ in range(250)]


def assert_holds_and_needs(cases, needed):
    """No case breaks the bound, and some case breaks it once any needed term is cut by a third."""
    assert all(risk <= total(terms) + SLACK for risk, terms in cases)
    for name in needed:
        assert any(risk > total(terms) - terms[name] / 3 + SLACK for risk, terms in cases), name


def hull_cases(worlds, **options):
    return [
        (
            bounds.risk(w.classifier, w.target),
            bounds.hull_bound(w.classifier, w.hypotheses, w.sources, w.target, **options),
        )
        for w in worlds
    ]


def neighbour_cases(worlds, **options):
    cases = []
    for w in worlds:
        nearest = bounds.nearest_sources(w.points, w.sources[0])
        terms = bounds.neighbour_bound(w.classifier, nearest, w.sources[0], w.target, **options)
        cases.append((bounds.risk(w.classifier[nearest], w.target), terms))
    return cases


def test_risks_of_a_worked_example():
    table = bounds.domain([1, 3], [0.2, 0.9])
    assert bounds.risk(np.array([1, 1]), table) == approx(0.25 * 0.8 + 0.75 * 0.1)
    assert bounds.bayes_risk(table) == approx(0.25 * 0.2 + 0.75 * 0.1)
    assert bounds.one_nn_error(table) == approx(0.25 * 0.32 + 0.75 * 0.18)
    assert bounds.largest_variance(table) == approx(0.16)


@pytest.mark.parametrize(
    ("mass", "posterior", "cause"),
    [
        ([1, 1], [0.5], "for each point"),
        ([1, 1], 0.5, "for each point"),
        ([2, -1], [0, 1], "Masses"),
        ([0, 0], [0, 1], "Masses"),
        ([1, np.nan], [0, 1], "Masses"),
        ([1, 1], [0, 1.2], "between 0 and 1"),
        ([1], [[0.5, 0.2, 0.2]], "sum to 1"),
    ],
)
def test_an_impossible_domain_is_refused(mass, posterior, cause):
    with pytest.raises(UserError, match=cause):
        bounds.domain(mass, posterior)


def test_eq_1_holds_for_any_weights(worlds):
    rng = np.random.default_rng(1)
    cases = []
    for w in worlds:
        weights = rng.dirichlet(np.ones(len(w.sources)))
        terms = bounds.mixture_bound(w.classifier, w.hypotheses, w.sources, w.target, weights)
        cases.append((bounds.risk(w.classifier, w.target), terms))
    assert_holds_and_needs(cases, ["source risk", "divergence", "best joint risk"])


def test_eq_1_weights_each_source():
    hypotheses = np.array([[0, 1], [0, 0]])
    first, second = (bounds.domain(mass, [0, 1]) for mass in np.eye(2))
    terms = bounds.mixture_bound(hypotheses[1], hypotheses, [first, second], second, [0.7, 0.3])
    assert terms == approx({"source risk": 0.3, "divergence": 0.7, "best joint risk": 0})


def test_sampling_term():
    assert bounds.sampling_term(1000, 10) == approx(0.22146655)  # √((ln 20 + 10 ln 100) / 1000)
    assert bounds.sampling_term(500, 513) == np.inf


def test_proposition_1_holds_with_disagreement_sets_even_without_the_spread(worlds):
    cases = [(risk, terms | {"source spread": 0}) for risk, terms in hull_cases(worlds)]
    assert_holds_and_needs(cases, ["source risk", "distance to hull", "best joint risk"])


def test_random_worlds_catch_proposition_1_as_printed(worlds):
    assert any(risk > total(terms) + 0.05 for risk, terms in hull_cases(worlds, as_printed=True))


def test_proposition_1_counter_example():
    hypotheses = x1, x2 = np.array([[0, 0, 1, 1], [0, 1, 0, 1]])
    source, target = bounds.domain([1, 0, 0, 1], x1), bounds.domain([0, 1, 1, 0], x1)
    assert bounds.risk(x2, target) == 1
    assert total(bounds.hull_bound(x2, hypotheses, [source], target, as_printed=True)) == 0
    assert total(bounds.hull_bound(x2, hypotheses, [source], target)) == approx(1)


def test_no_mixture_is_closer_than_the_closest_and_none_further_than_spread_plus_distance(worlds):
    rng = np.random.default_rng(2)
    for w in [w for w in worlds if len(w.sources) > 1][:50]:
        sets = bounds.disagreements(w.hypotheses)
        terms = bounds.hull_bound(w.classifier, w.hypotheses, w.sources, w.target)
        distance, spread = 2 * terms["distance to hull"], 2 * terms["source spread"]
        for weights in rng.dirichlet(np.full(len(w.sources), 0.5), size=20):
            other = bounds.divergence(sets, np.tensordot(weights, w.sources, 1), w.target)
            assert distance - SLACK <= other <= distance + spread + SLACK


def test_a_target_inside_the_hull_gives_back_its_weights():
    sources = [bounds.domain(mass, [0, 1, 1]) for mass in ([8, 1, 1], [1, 8, 1], [1, 1, 8])]
    target = np.tensordot([0.2, 0.5, 0.3], sources, 1)
    assert bounds.closest_mixture(np.eye(3, dtype=int), sources, target) == approx([0.2, 0.5, 0.3])


def test_collapsed_features_keep_the_gap_between_priors():
    assert bounds.collapsed_divergence([0.9, 0.1], [0.5, 0.5]) == approx(0.8)


@pytest.mark.parametrize("classes", [2, 3, 5])
def test_proposition_2_against_every_classifier_of_collapsed_features(classes):
    every = np.array(list(product([0, 1], repeat=classes)))
    for priors in np.random.default_rng(3).dirichlet(np.ones(classes), size=(10, 2)):
        first, second = (bounds.domain(prior, np.eye(classes)) for prior in priors)
        for sets in (every, bounds.disagreements(every)):
            assert bounds.divergence(sets, first, second) == approx(
                bounds.collapsed_divergence(*priors)
            )


def test_aligned_features_can_carry_the_wrong_labels():
    every = np.array(list(product([0, 1], repeat=2)))
    source, target = bounds.domain([1, 1], [0, 1]), bounds.domain([1, 1], [1, 0])
    terms = bounds.hull_bound(np.array([0, 1]), every, [source], target)
    assert bounds.risk(np.array([0, 1]), target) == terms["best joint risk"] == total(terms) == 1


def test_the_repaired_proposition_3_holds(worlds):
    assert_holds_and_needs(neighbour_cases(worlds), ["source risk", "reweighting", "label gap"])


def test_random_worlds_catch_proposition_3_as_printed(worlds):
    cases = neighbour_cases(worlds, as_printed=True)
    assert any(risk > total(terms) + 0.05 for risk, terms in cases)


def test_proposition_3_holds_as_printed_without_shift(worlds):
    unshifted = [SimpleNamespace(**vars(w) | {"target": w.sources[0]}) for w in worlds]
    assert_holds_and_needs(neighbour_cases(unshifted, as_printed=True), ["source risk"])


@pytest.mark.parametrize(
    ("source_mass", "target_mass", "classifier", "printed", "missing"),
    [
        ([1, 1, 0, 0], [0, 0, 1, 1], [0, 1, 0, 1], 0, "label gap"),
        ([33, 33, 33, 1], [0, 0, 0, 1], [0, 1, 0, 0], 0.01, "reweighting"),
    ],
    ids=["neighbours of the other class", "the target is a rare part of the source"],
)
def test_proposition_3_and_eq_27_counter_examples(
    source_mass, target_mass, classifier, printed, missing
):
    points, classifier = np.array([[-1, 3], [1, -3], [-1, -3], [1, 3]]), np.array(classifier)
    source, target = (bounds.domain(m, points[:, 0] > 0) for m in (source_mass, target_mass))
    nearest = bounds.nearest_sources(points, source)
    case = classifier, nearest, source, target
    assert bounds.risk(classifier[nearest], target) == 1
    assert total(bounds.neighbour_bound(*case, as_printed=True)) == approx(printed)
    assert bounds.risk(classifier, source) + 2 * bounds.largest_variance(target) == approx(printed)
    assert bounds.neighbour_bound(*case)[missing] == approx(1 - printed)


def test_one_nn_error_at_a_constant_posterior_meets_both_bounds():
    table = bounds.domain([1, 2, 0], [0.1, 0.1, 0.5])  # the last point is never drawn
    assert bounds.one_nn_error(table) == approx(0.18)
    assert bounds.cover_hart(bounds.bayes_risk(table)) == approx(0.18)
    assert 2 * bounds.largest_variance(table) == approx(0.18)


def test_seven_classes_break_the_binary_bound():
    table = bounds.domain([1], [[0.7] + [0.05] * 6])
    assert bounds.one_nn_error(table) == approx(0.495)
    assert bounds.cover_hart(bounds.bayes_risk(table)) == approx(0.42)
    assert bounds.cover_hart(bounds.bayes_risk(table), classes=7) == approx(0.495)


@pytest.mark.parametrize("classes", [2, 3, 7])
def test_cover_hart_and_lemma_1_hold(classes):
    rng = np.random.default_rng(4)
    for size in rng.integers(1, 6, size=200):
        table = bounds.domain(rng.random(size), rng.dirichlet(np.full(classes, 0.5), size=size))
        bayes = bounds.bayes_risk(table)
        limit = bounds.cover_hart(bayes, classes)
        assert bayes - SLACK <= bounds.one_nn_error(table) <= limit + SLACK
        if classes == 2:
            assert limit <= 2 * bounds.largest_variance(table) + SLACK
