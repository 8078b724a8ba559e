"""Steps and schedules, worked by hand."""

import pytest
import torch

from dgutils.settings import Settings
from dgutils.training.optimizers import make_optimizer, rate_factor


def test_lars_moves_each_layer_by_a_fixed_share_of_its_length():
    network = torch.nn.Module()
    network.backbone, network.head = torch.nn.Linear(2, 1), torch.nn.Linear(2, 1, bias=False)
    values = [[3.0, 4.0], [0.0], [0.0, 2.0]]
    gradients = [[-1.5, 98.0], [0.25], [3.0, 3.0]]
    for weight, value, gradient in zip(network.parameters(), values, gradients, strict=True):
        weight.data, weight.grad = (
            torch.tensor(each).view_as(weight) for each in (value, gradient)
        )
    settings = Settings(optimizer="lars", schedule="constant", lr=2, weight_decay=0.5)
    optimizer, _ = make_optimizer(network, settings, steps=1)
    optimizer.step()
    # With decay, the gradients point along (0, 1) and (0.6, 0.8). The head's rate is tenfold.
    expected = [3, 4 - 2 * 0.001 * 5, -2 * 0.25, -20 * 0.001 * 2 * 0.6, 2 - 20 * 0.001 * 2 * 0.8]
    found = torch.cat([weight.detach().flatten() for weight in network.parameters()])
    assert found.tolist() == pytest.approx(expected, abs=1e-6)


def test_the_schedules():
    assert [rate_factor("step", step, 30) for step in (0, 23, 24)] == [1, 1, 0.1]
    cycle = [rate_factor("one-cycle", step, 20) for step in range(20)]
    assert cycle[:3] == pytest.approx([1 / 3, 2 / 3, 1]) and cycle[11] == pytest.approx(0.5)
    assert cycle[2:] == sorted(cycle[2:], reverse=True) and 0 < cycle[-1] < 0.01
