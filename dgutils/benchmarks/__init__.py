"""The timings behind 10_speed."""

from dgutils.benchmarks.timings import (
    full_size,
    interleaved,
    machine,
    published,
    search_rates,
    training_rates,
)

__all__ = ["full_size", "interleaved", "machine", "published", "search_rates", "training_rates"]
