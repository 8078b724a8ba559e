"""Verdicts on rows whose answers are known."""

import numpy as np
import pandas as pd
import pytest

from dgutils import claims


def rows(method, accuracies, backbone="resnet18", variant=""):
    """`accuracies` holds, for each seed, the accuracy on each target, of 1,000 images."""
    about = {"data": "pacs", "backbone": backbone, "profile": "laptop", "variant": variant}
    return [
        about
        | {"method": method, "target": target, "seed": seed, "accuracy": accuracy}
        | {"correct": np.arange(1000) < 10 * accuracy}
        for seed, own in enumerate(accuracies)
        for target, accuracy in zip("ab", own, strict=False)
    ]


def group(*runs):
    [found] = claims.groups(pd.DataFrame(row for run in runs for row in run)).values()
    return found


@pytest.mark.parametrize(
    ("dascl", "lead", "verdict"),
    [
        ([[75, 75]], 5, "supported"),
        ([[75, 75], [76, 76], [74, 74]], 5, "supported"),
        ([[85, 85], [70, 70], [70, 70]], 5, "not supported"),  # one lucky seed
        ([[70.1, 69.9]], 0, "not supported"),
        ([[60, 70]], -5, "not supported"),
    ],
)
def test_a_lead_must_clear_both_kinds_of_luck(dascl, lead, verdict):
    found = claims.judge(group(rows("erm", [[70, 70]] * 3), rows("dascl", dascl)), "dascl", "erm")
    assert found["Verdict"] == verdict
    assert found["Over images"].mean == pytest.approx(lead, abs=0.06)
    assert (claims.widest(found).low > 0) == (verdict == "supported")


def test_one_seed_borrows_the_spread_of_the_methods_with_several():
    erm = rows("erm", [[70, 70], [72, 71], [68, 69]])  # variances of 4 and 1
    same_network = rows("gnndm", [[50, 50], [60, 60]])
    found = claims.judge(group(erm, same_network, rows("dascl", [[75, 75]])), "dascl", "erm")
    half = 4.3027 * (2 * (4 + 1)) ** 0.5 / 2
    assert found["Over seeds"] == pytest.approx((5, 5 - half, 5 + half), abs=1e-3)
    assert found["Over images"].low > 0
    assert (found["Verdict"], found["Seeds"]) == ("not supported", "1")


def test_nothing_is_borrowed_unless_every_target_has_a_second_seed():
    runs = group(rows("erm", [[70, 70], [60]]), rows("dascl", [[75, 75]]))
    assert claims.judge(runs, "dascl", "erm")["Over seeds"] == "one seed"


def test_an_unfinished_seed_stays_out_of_the_average():
    table = claims.scores(group(rows("dascl", [[90]]), rows("erm", [[60, 80], [100]])))
    assert table[["Method", "b", "Average", "Worst", "Seeds"]].to_numpy().tolist() == [
        ["erm", "80.0", "70.0", "60.0", "1–2"],
        ["dascl", "–", "–", "–", "1"],
    ]


@pytest.mark.parametrize(
    ("backbone", "variant", "verdict"),
    [
        ("dinov2-small", "", "not tested here"),
        ("resnet18", "frozen=True", "not tested here"),
        ("dinov2-small", "views=1", "supported"),
        ("dinov2-small", "frozen=False", "supported"),
    ],
)
def test_dascl_with_nothing_to_augment_tests_none_of_its_claims(backbone, variant, verdict):
    runs = rows("erm", [[70]], backbone, variant), rows("dascl", [[80]], backbone, variant)
    assert claims.verdicts(group(*runs))["Verdict"][0] == verdict
