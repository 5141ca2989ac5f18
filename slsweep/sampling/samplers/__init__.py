"""Samplers of the equilibrium law, and the choice among them."""

from slsweep.models import SpinModel
from slsweep.sampling.samplers.cluster import Cluster, clusters_help
from slsweep.sampling.samplers.local import START_GROUPS, Sampler, Walk, start_group
from slsweep.sampling.samplers.tempering import Tempering

SAMPLERS: dict[str, type[Sampler]] = {kind.name: kind for kind in (Sampler, Cluster, Tempering)}
_TEMPERING_SITES = 1 << 15

__all__ = ["SAMPLERS", "START_GROUPS", "Sampler", "Walk", "automatic_samplers", "start_group"]


def automatic_samplers(model: SpinModel) -> tuple[str, ...]:
    """The samplers to try, in order. A ladder needs about √n rungs, so it is no help to the largest models."""
    first = "cluster" if clusters_help(model) else "glauber"
    return (first, "tempering") if model.n <= _TEMPERING_SITES else (first,)
