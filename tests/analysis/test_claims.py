"""Verdicts on rows whose answers are known."""

import numpy as np
import pandas as pd
import pytest
import scipy.stats

from dgutils import claims, stats

T = scipy.stats.t.isf(0.025, 50 / 17)


def rows(method, accuracies, backbone="resnet18", variant=""):
    """`accuracies` holds, for each seed, the accuracy on each target, of 1,000 images."""
    about = {"data": "pacs", "backbone": backbone, "profile": "laptop", "variant": variant}
    return [
        about
        | {"method": method, "target": target, "seed": seed, "accuracy": accuracy}
        | {"correct": np.arange(1000) < 10 * accuracy}
        for seed, own in enumerate(accuracies)
        for target, accuracy in zip(("cartoon", "sketch"), own, strict=False)
    ]


def group(*runs):
    [found] = claims.groups(pd.DataFrame(row for run in runs for row in run)).values()
    return found


@pytest.mark.parametrize(
    ("dascl", "lead", "verdict"),
    [
        ([[75, 75]], 5, "supported"),
        ([[75, 75], [76, 76], [74, 74]], 5, "supported"),
        ([[85, 85], [70, 70], [70, 70]], 5, "inconclusive"),  # one lucky seed
        ([[70.1, 69.9]], 0, "smaller than published"),
        ([[60, 70]], -5, "reversed"),
    ],
)
def test_a_lead_must_clear_both_kinds_of_luck(dascl, lead, verdict):
    found = claims.judge(group(rows("erm", [[70, 70]] * 3), rows("dascl", dascl)), "dascl", "erm")
    assert found["Verdict"] == verdict
    assert found["Lead"].mean == pytest.approx(lead, abs=0.06)
    assert (claims.widest(found).low > 0) == (verdict == "supported")


def test_the_papers_effect_is_that_of_the_targets_and_backbone_that_ran():
    def published(backbone, scores):
        runs = group(rows("erm", scores, backbone), rows("dascl", scores, backbone))
        return claims.judge(runs, "dascl", "erm")["Paper's"]

    assert published("resnet18", [[70]]) == 3.3  # cartoon: 78.16 − 74.88
    assert published("resnet18", [[70, 70]]) == 6.5  # with sketch: 76.60 − 66.81
    assert published("caffenet", [[70]]) == 1.4
    assert published("resnet50", [[70]]) == "–"
    on_sketch = group(*(rows(name, [[70, 70]])[1:] for name in ("erm", "gnndm")))
    assert claims.judge(on_sketch, "gnndm", "erm")["Paper's"] == 11.1  # over its own paper's ERM


def test_each_target_has_its_own_variance():
    # The leads are 1, 3, 5 and 10, 11, 12: variances of 4 and 1, and 50/17 degrees of freedom.
    runs = group(rows("erm", [[70, 70]] * 3), rows("dascl", [[71, 80], [73, 81], [75, 82]]))
    found, half = claims.judge(runs, "dascl", "erm"), T * (2.5 / 6) ** 0.5
    assert found["Over seeds"] == pytest.approx((7, 7 - half, 7 + half), abs=1e-3)
    assert found["Lead"].low < found["Over images"].low


def test_one_seed_borrows_the_spread_of_the_methods_with_several():
    erm = rows("erm", [[70, 70], [72, 71], [68, 69]])  # variances of 4 and 1
    same_network = rows("gnndm", [[50, 50], [60, 60]])
    found = claims.judge(group(erm, same_network, rows("dascl", [[73, 73]])), "dascl", "erm")
    half = T * (2 * (4 + 1)) ** 0.5 / 2
    assert found["Over seeds"] == pytest.approx((3, 3 - half, 3 + half), abs=1e-3)
    assert found["Over images"].low > 0
    assert (found["Verdict"], found["Seeds"]) == ("inconclusive", "1")


def test_another_budget_lends_its_spread_only_to_a_group_that_has_none():
    lender = group(rows("erm", [[70, 70], [72, 71], [68, 69]]))  # variances of 4 and 1
    single = group(rows("erm", [[60, 60]]), rows("dascl", [[63, 63]]))
    alone, lent = (claims.verdicts(single, each).iloc[0] for each in (None, lender))
    half = T * (2 * (4 + 1)) ** 0.5 / 2
    assert lent["Over seeds"] == pytest.approx((3, 3 - half, 3 + half), abs=1e-3)
    assert (alone["Verdict"], lent["Verdict"]) == ("supported", "inconclusive")
    several = group(rows("erm", [[60, 60], [61, 61]]), rows("dascl", [[63, 63]]))
    assert claims.verdicts(several, lender).equals(claims.verdicts(several))


def test_only_the_primary_claims_pay_for_holms_correction():
    level, ahead = [[70, 70]] * 3, [[71, 71], [73, 73], [75, 75]]  # p is about 0.02
    runs = group(rows("erm", level), rows("mmld", level), rows("dascl", ahead))
    over_erm, over_mmld = claims.verdicts(runs).to_dict("records")[:2]
    assert 0.05 / 3 < claims.judge(runs, "dascl", "erm")["p"] < 0.05
    assert (over_erm["Verdict"], over_mmld["Verdict"]) == ("smaller than published", "supported")
    assert over_erm["Lead"] == over_mmld["Lead"] and float(over_erm["Holm's p"]) > 0.05
    assert over_erm["Detectable"] > over_mmld["Detectable"]


@pytest.mark.parametrize(
    ("data", "backbone", "expected"),
    [
        ("pacs", "resnet18", ["not judged: about AlexNet", "not judged: about radiographs"]),
        ("pacs", "caffenet", ["supported", "not judged: about radiographs"]),
        ("films", "resnet18", ["supported", "supported"]),
    ],
)
def test_a_claim_is_judged_only_where_the_paper_makes_it(data, backbone, expected):
    runs = rows("erm", [[70]], backbone) + rows("erm+cl", [[80]], backbone)
    runs += rows("erm+aug", [[60]], backbone, "policy=strong")
    found = claims.verdicts(group([run | {"data": data} for run in runs])).dropna()
    assert found["Verdict"].tolist() == expected
    for shown, verdict in zip(claims.brief(found).to_dict("records"), expected, strict=True):
        word, _, reason = verdict.partition(": ")
        assert shown["Verdict"] == word and shown["Claim"].endswith(reason)


def test_nothing_is_borrowed_unless_every_target_has_a_second_seed():
    runs = group(rows("erm", [[70, 70], [60]]), rows("dascl", [[75, 75]]))
    assert claims.judge(runs, "dascl", "erm")["Over seeds"] == "one seed"


def test_the_average_and_the_worst_follow_from_the_rows_own_cells():
    runs = rows("dascl", [[90]]), rows("erm", [[60, 80], [90]]), rows("mmld", [[60, 80], [62, 82]])
    table = claims.scores(group(*runs))
    assert table[["Method", "sketch", "Average", "Worst", "Seeds"]].to_numpy().tolist() == [
        ["erm", "80.0", "77.5", "75.0", "1–2"],
        ["dascl", "–", "–", "–", "1"],
        ["mmld", "81.0 [68.3, 93.7]", "71.0 [58.3, 83.7]", "61.0", "2"],
    ]


def test_a_lead_stands_beside_the_means_whose_difference_it_is():
    runs = group(rows("erm", [[60, 70], [62, 90], [90, 90]]), rows("dascl", [[63, 74], [67]]))
    [claim] = claims.brief(claims.verdicts(runs)).to_dict("records")
    [rival] = claims.against_erm(runs, ["dascl", "absent"]).to_dict("records")
    assert claim["Means"] == rival["Means"] == "69.50 vs 65.50"
    assert claim["Lead"].split()[0] == rival["Lead over ERM"].split()[0] == "4.0"


def test_the_spread_and_the_risk_give_back_what_is_detectable():
    runs = group(rows("erm", [[70, 70]] * 3), rows("dascl", [[71, 80], [73, 81], [75, 82]]))
    claim = claims.verdicts(runs).iloc[0]
    assert (claim["Spread"], claim["Risk"]) == pytest.approx((2.5**0.5, 0.05 / 3))
    again = stats.Estimate(0, claim["Spread"] / 6**0.5, 4).plus(claim["Over images"])
    assert again.detectable(claim["Risk"]) == pytest.approx(claim["Detectable"], abs=0.15)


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
