"""Weight averaging, as a setting of any method."""

import pytest
import torch
from samples import same_weights, small

from dgutils import UserError
from dgutils.methods import BUILT_IN
from dgutils.methods.method import cross_entropy
from dgutils.training import checkpoint, fit
from dgutils.training.averaging import copy_weights


def trained(study, loss=cross_entropy, **options):
    """The network, its history, and its weights after each step."""
    network, path = study.untrained(), []
    network.after_step = lambda _: path.append(copy_weights(network))
    return network, fit(network, study.sources("c"), loss, {}, network.settings, **options), path


def test_the_result_is_the_mean_of_the_last_steps_with_their_batch_statistics(pictures):
    network, history, path = trained(small(pictures, weight_averaging=0.5, evaluations=1))
    assert history.selection == "the mean of 7 steps; source validation"
    for name, values in network.state_dict().items():
        if values.is_floating_point():
            torch.testing.assert_close(values, torch.stack([w[name] for w in path[7:]]).mean(dim=0))


def test_validating_the_mean_leaves_training_as_it_was(pictures):
    plain, averaged = (
        trained(small(pictures, weight_averaging=share, evaluations=7))[2][-1] for share in (0, 0.8)
    )
    assert all(torch.equal(plain[name], averaged[name]) for name in plain)


def test_the_best_mean_is_kept_and_never_a_checkpoint_from_before_it(pictures, monkeypatch):
    scores = iter([99, 98, 70, 60])
    monkeypatch.setattr("dgutils.sources.Sources.score", lambda *_: next(scores))
    network, history, path = trained(small(pictures, steps=8, weight_averaging=0.5, evaluations=4))
    assert history.selected_step == 6
    torch.testing.assert_close(network.head.bias, (path[4]["head.bias"] + path[5]["head.bias"]) / 2)


def test_the_mean_survives_an_interruption(pictures, tmp_path, monkeypatch):
    monkeypatch.setattr(checkpoint, "SHARE_OF_TIME", 1e9)
    study, file = small(pictures, weight_averaging=0.9), tmp_path / "checkpoint.pt"

    def interrupted(network, batch, settings):
        if batch.progress > 0.8:
            raise KeyboardInterrupt
        return cross_entropy(network, batch, settings)

    with pytest.raises(KeyboardInterrupt):
        trained(study, interrupted, checkpoint=file)
    resumed, _, path = trained(study, checkpoint=file)
    assert len(path) < 14 and same_weights(resumed, trained(study)[0])


@pytest.mark.slow
@pytest.mark.parametrize("method", BUILT_IN)
def test_any_method_takes_it(pictures, method):
    study = small(pictures, policy="none", evaluations=1)
    plain, averaged = (study.run(method, "c", weight_averaging=share) for share in (0, 0.5))
    assert averaged.history.selection.startswith("the mean of 7 steps; ")
    assert not same_weights(plain.network(), averaged.network())


def test_it_is_a_switch_or_a_share(pictures):
    shares = [small(pictures, weight_averaging=v).settings.weight_averaging for v in (True, False)]
    assert shares == [0.5, 0]
    with pytest.raises(UserError, match="weight_averaging cannot be 2"):
        small(pictures, weight_averaging=2)
