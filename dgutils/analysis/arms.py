"""Which rows of results can be compared, and what tells them apart."""

from collections.abc import Sequence

__all__: list[str] = []

COMPARABLE = ("data", "backbone", "profile")


def split_variants(variants: Sequence[str]) -> tuple[list[str], str]:
    """What each variant has of its own, and the settings that they all share."""
    parts = [variant.split("; ") for variant in variants]
    shared = [part for part in parts[0] if all(part in each for each in parts)]
    own = ["; ".join(part for part in each if part not in shared) for each in parts]
    return own, "; ".join(shared)
