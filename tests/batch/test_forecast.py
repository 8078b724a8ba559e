"""The arithmetic behind the forecast."""

import pytest

from dgutils.batch.forecast import _operations


@pytest.mark.parametrize(
    "backbone",
    ["resnet18", "efficientnet_b0", "mobilenetv3_large_100", "convnext_tiny", "caffenet"],
)
@pytest.mark.slow
def test_training_costs_about_three_times_inference(backbone):
    inferring, training = _operations(backbone, 224, 0)
    assert 2.8 < training / inferring <= 3  # the first layer needs no gradient for its input
