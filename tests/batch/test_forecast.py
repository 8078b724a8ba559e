"""The arithmetic behind the forecast."""

from collections import Counter

import pytest
from samples import draw

from dgutils.batch.files import read_batch
from dgutils.batch.forecast import _operations, work_left
from dgutils.data import load_domains
from dgutils.settings.run_plan import QUICK_METHODS


def test_more_domains_add_no_runs_to_deploy(tmp_path):
    def forecast(count):
        root = str(draw(tmp_path / str(count), [f"site{n}" for n in range(count)], each=2))
        left = work_left(read_batch("deploy", {"data": root}).jobs, load_domains(root, 32))
        return [name for name, _ in left]

    for count in (8, 24):
        kinds = Counter(name.split()[0] for name in forecast(count))
        assert kinds == {"features": count, **dict.fromkeys(QUICK_METHODS, 6)}


@pytest.mark.parametrize(
    "backbone",
    ["resnet18", "efficientnet_b0", "mobilenetv3_large_100", "convnext_tiny", "caffenet"],
)
@pytest.mark.slow
def test_training_costs_about_three_times_inference(backbone):
    inferring, training = _operations(backbone, 224, 0)
    assert 2.8 < training / inferring <= 3  # the first layer needs no gradient for its input
