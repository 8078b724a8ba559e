"""Temperature, abstaining and the label-free estimate, on answers whose worth is known."""

import re

import numpy as np
import pytest
from scipy.special import softmax

from dgutils import UserError
from dgutils.model.calibration import (
    CERTIFIED,
    Calibration,
    fit_temperature,
    labels_to_certify,
    tempered,
)


def answers(count, spread, seed=0):
    """Probabilities that are twice too sharp, and labels that are drawn from the true ones."""
    random = np.random.default_rng(seed)
    logits = spread * random.normal(size=(count, 5))
    return softmax(2 * logits, axis=1), (logits + random.gumbel(size=logits.shape)).argmax(axis=1)


def fitted(probabilities, labels, domains):
    temperature = fit_temperature(probabilities, labels, domains)
    return Calibration.of(tempered(probabilities, temperature), labels, domains, temperature)


@pytest.fixture(scope="module")
def calibration():
    parts = [answers(3000, spread, seed) for seed, spread in enumerate((4, 6, 8))]
    return fitted(*map(np.concatenate, zip(*parts, strict=True)), np.repeat([0, 2, 3], 3000))


def by_hand(right, domains, confidence=None, copies=20):
    confidence = np.linspace(0.9, 0.5, len(right)) if confidence is None else np.array(confidence)
    columns = confidence, np.array(right, bool), domains
    return Calibration(1.0, 0.0, *(np.repeat(column, copies) for column in columns))


def test_the_temperature_undoes_overconfidence(calibration):
    assert calibration.temperature == pytest.approx(2, abs=0.1)


@pytest.mark.parametrize("spread", [4, 10])
def test_the_estimate_follows_a_harder_or_easier_site(calibration, spread):
    probabilities, labels = answers(4000, spread, seed=9)
    confidence = tempered(probabilities, calibration.temperature).max(axis=1)
    estimate, low, high = calibration.estimate(confidence)
    assert estimate == pytest.approx(100 * (probabilities.argmax(1) == labels).mean(), abs=4)
    assert estimate - low >= calibration.error > 0 and high > estimate
    _, few_low, few_high = calibration.estimate(confidence[:10])
    assert few_high - few_low > 2 * (high - low)


def test_abstaining_keeps_its_promise_on_a_like_site(calibration):
    probabilities, labels = answers(6000, 6, seed=9)
    confidence = tempered(probabilities, calibration.temperature).max(axis=1)
    accepted = confidence >= calibration.least_confidence(0.97)
    assert (probabilities.argmax(1) == labels)[accepted].mean() > 0.96 and accepted.mean() > 0.3


def test_an_easy_domain_does_not_cover_for_a_hard_one():
    assert by_hand([1, 1, 1, 1, 0], [0, 0, 0, 1, 1]).least_confidence(0.8) == pytest.approx(0.6)
    assert by_hand([1, 1, 1, 1, 0], [0] * 5).least_confidence(0.79) == 0.5


def test_equal_confidences_are_accepted_together_or_not_at_all():
    assert by_hand([1, 1, 0], [0] * 3, [0.9, 0.8, 0.8]).least_confidence(0.95) == 0.9
    assert by_hand([1, 0], [0] * 2, [0.9, 0.9]).least_confidence(0.6) == np.inf


@pytest.mark.parametrize("accuracy", [0, 1, 99, -1, float("nan"), True])
def test_an_accuracy_is_a_share(calibration, accuracy):
    with pytest.raises(UserError, match="such as 0.99"):
        calibration.least_confidence(accuracy)


def test_only_a_clear_shortfall_is_warned_of():
    known = by_hand([1] * 9 + [0], [0] * 10)
    assert re.search("only about 70%.* had 90%", known.warning([700, 700], 1000))
    assert not any(known.warning([n, n], total) for n, total in [(880, 1000), (2, 3), (0, 0)])


def test_flawless_held_out_domains_do_not_make_sure_answers_count_as_mistakes():
    flawless = by_hand([1, 1], [0, 1], [0.9999, 0.999])
    assert flawless.estimate(np.array([0.98, 0.5]))[:2] == (50, 0)
    assert "far less sure" in flawless.warning([60, 2], 60) and not flawless.warning([60, 35], 60)


def test_a_lucky_few_set_no_threshold():
    assert by_hand([1, 0, 0], [0] * 3, copies=98).least_confidence(0.99) == np.inf
    assert by_hand([1, 0, 0], [0] * 3, copies=99).least_confidence(0.99) == pytest.approx(0.9)


def test_an_unsure_answer_is_declined_however_easy_the_domains_were():
    assert by_hand([1], [0], [0.2], copies=500).least_confidence(0.99) == pytest.approx(0.9)


def certified(confidence, right):
    order = np.argsort(-confidence)
    return Calibration(1.0, 0.0, confidence[order], right[order], 0 * order, CERTIFIED)


@pytest.mark.parametrize(
    ("accuracy", "mistakes", "count"),
    [(0.99, 0, 299), (0.98, 0, 149), (0.95, 0, 59), (0.99, 1, 473), (0.98, 1, 236), (0.95, 1, 93)],
)
def test_certifying_takes_the_labels_that_the_binomial_asks_for(accuracy, mistakes, count):
    def accepted(count):
        confidence, right = np.linspace(0.99, 0.5, count), np.ones(count, bool)
        right[-2] = not mistakes
        return (confidence >= certified(confidence, right).least_confidence(accuracy)).sum()

    assert accepted(count) == count and accepted(count - 1) <= mistakes * (count - 2)
    assert mistakes or labels_to_certify(accuracy) == count


def test_a_certified_threshold_holds_nineteen_times_in_twenty():
    """Confidence is uniform, and an answer is right as often as 0.8 + 0.2 × its confidence."""
    random, thresholds = np.random.default_rng(0), []
    for confidence in random.uniform(size=(400, 1000)):
        right = random.uniform(size=1000) < 0.8 + 0.2 * confidence
        thresholds.append(certified(confidence, right).least_confidence(0.95))
    assert np.mean(np.less(thresholds, 0.5)) <= 0.05 and np.median(thresholds) < 0.8


def test_the_range_of_a_coin_flip_holds_a_half():
    coin = by_hand([1, 0], [0, 0], [0.502, 0.501])
    assert coin.estimate(np.full(500, 0.504))[1] < 51


def test_no_mistake_and_no_success_both_calibrate():
    probabilities, domains = answers(60, 3)[0], np.arange(60) % 2
    for labels, expected in ((probabilities.argmax(1), 100), (probabilities.argmin(1), 0)):
        found = fitted(probabilities, labels, domains)
        assert found.estimate(found.confidence)[0] == expected
