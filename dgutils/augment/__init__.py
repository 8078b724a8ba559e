"""Augmentation of whole batches: the policies, and the transforms that they draw from."""

from dgutils.augment.policies import FIXED_POLICIES, OPERATIONS, Policy, apply, at_magnitude

__all__ = ["FIXED_POLICIES", "OPERATIONS", "Policy", "apply", "at_magnitude"]
