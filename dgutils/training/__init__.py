"""The one training loop, and the batches, losses and optimisers that go into it."""

from dgutils.training.loop import History, fit

__all__ = ["History", "fit"]
