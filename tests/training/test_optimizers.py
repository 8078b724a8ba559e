"""Steps and schedules, worked by hand."""

import pytest
import torch

from dgutils.settings import Settings
from dgutils.training.optimizers import descend, make_optimizer, rate_factor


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


@pytest.mark.parametrize("name", ["sgd", "adamw", "lars"])
def test_a_first_step_that_overflows_is_as_if_it_had_not_been(name, monkeypatch):
    monkeypatch.setattr(torch, "empty_like", lambda like: torch.full_like(like, 99))

    def weights_after(factors, scaled):
        network = torch.nn.Module()
        network.backbone, network.head = torch.nn.Linear(2, 2), torch.nn.Linear(2, 1)
        torch.nn.utils.vector_to_parameters(torch.linspace(-1, 2, 9), network.parameters())
        settings = Settings(optimizer=name, lr=1 if name == "lars" else 0.01, weight_decay=0.5)
        optimizer, _ = make_optimizer(network, settings, steps=10)
        scaler = torch.amp.GradScaler("cpu", enabled=scaled)
        for factor in factors:
            loss = factor * network.head(network.backbone(torch.ones(2))).sum()
            descend(loss, optimizer, scaler)
        return torch.nn.utils.parameters_to_vector(network.parameters())

    torch.testing.assert_close(weights_after([1e38, 1, 1], True), weights_after([1, 1], False))


def test_the_schedules():
    assert [rate_factor("step", step, 30) for step in (0, 23, 24)] == [1, 1, 0.1]
    assert [rate_factor("warm-up", step, 20) for step in (0, 2, 19)] == [1 / 3, 1, 1]
    cycle = [rate_factor("one-cycle", step, 20) for step in range(20)]
    assert cycle[:3] == pytest.approx([1 / 3, 2 / 3, 1]) and cycle[11] == pytest.approx(0.5)
    assert cycle[2:] == sorted(cycle[2:], reverse=True) and 0 < cycle[-1] < 0.01
