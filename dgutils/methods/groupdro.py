"""GroupDRO (Sagawa and others): give more weight to the sources that are doing worst."""

import torch.nn.functional as F
from scipy.stats import loguniform
from torch import Tensor

from dgutils.methods.method import Method
from dgutils.methods.penalties import comparing_sources
from dgutils.network import Network
from dgutils.settings.schema import Amount, Settings
from dgutils.sources import Sources
from dgutils.training.feeding import Batch
from dgutils.training.loop import planned_steps

__all__ = ["loss"]

CUSTOMARY_STEPS = 5000


class Options(Settings):
    eta: Amount = 0.01  # for a run of the customary length. A shorter one takes larger steps


class ReweightingNetwork(Network):
    def before_epoch(self, sources: Sources, progress: float) -> None:
        # Mirror descent's step goes as one over the root of the number of steps. Any faster, and
        # the noise of a few batches hands all the weight to one source.
        steps = planned_steps(self.settings, len(sources.train))[0]
        self.memory["pace"] = (CUSTOMARY_STEPS / steps) ** 0.5


def loss(network: Network, batch: Batch, settings: Options) -> Tensor:
    losses = F.cross_entropy(network(batch.images), batch.labels, reduction="none")
    # Each step multiplies a source's weight by exp(η × risk), so the exponents add up.
    step = settings.eta * network.memory["pace"] * batch.by_source(losses.detach())
    network.memory["exponents"] = exponents = network.memory.get("exponents", 0) + step
    weights = (exponents - exponents.max()).exp()
    return (losses * (weights / weights.mean())[batch.sources]).mean()


GROUP_DRO = Method(
    name="groupdro",
    summary="gives most weight to the worst source",
    loss=loss,
    revision=2,
    citation="Sagawa, Koh, Hashimoto and Liang, Distributionally Robust Neural Networks for Group "
    "Shifts, 2020",
    colour="#AA4499",
    options=Options,
    space={"eta": loguniform(0.001, 0.1)},
    sampler="balanced",
    control="erm+balanced",
    network=ReweightingNetwork,
    adapt=comparing_sources,
)
