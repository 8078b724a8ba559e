"""Empirical risk minimisation: cross-entropy on the pooled sources. It is the one to beat."""

from dataclasses import replace

from dgutils.methods.method import Method, cross_entropy

__all__: list[str] = []

ERM = Method(
    name="erm",
    summary="empirical risk minimisation, which is ordinary training",
    loss=cross_entropy,
    colour="#767676",
)
ERM_BALANCED = replace(
    ERM,
    name="erm+balanced",
    summary="ERM that draws equally from each source, as six of the baselines do",
    colour="#444444",
    sampler="balanced",
    same_runs_as="erm",
)
