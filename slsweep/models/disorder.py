"""Quenched disorder on a network: random couplings, removed sites and random fields.

Each kind of disorder has its own stream of random numbers, and those numbers do not depend on its strength. So one
seed gives one instance across all strengths: a larger `dilution` removes the same sites and more.
"""

from collections.abc import Callable
from typing import Any

import numpy as np
from numpy.random import Generator, SeedSequence
from numpy.typing import NDArray

from slsweep.errors import InputError
from slsweep.models.checks import as_count, as_parameter
from slsweep.models.network import Network

Seed = int | SeedSequence | None

COUPLINGS: dict[str, Callable[[Generator, int], NDArray[np.float64]]] = {
    "ferro": lambda rng, count: np.ones(count),
    "antiferro": lambda rng, count: -np.ones(count),
    "bimodal": lambda rng, count: 2.0 * rng.integers(2, size=count, dtype=np.int8) - 1,
    "gaussian": lambda rng, count: rng.standard_normal(count),
}
RANDOM_COUPLINGS = ("gaussian", "bimodal")
DISORDER_KEYS = ("negative_fraction", "dilution", "random_field")


def as_seed(seed: Any) -> SeedSequence:
    if isinstance(seed, SeedSequence):
        return seed
    return SeedSequence(None if seed is None else as_count("seed", seed, 0))


def check_strength(key: str, value: Any) -> float:
    """Check the value of one of the `DISORDER_KEYS`."""
    strength = as_parameter(key, value)
    if key == "negative_fraction" and strength > 1:
        raise InputError(f"negative_fraction = {strength:g}: it is a probability, from 0 to 1")
    if key == "dilution" and strength >= 1:
        raise InputError(f"dilution = {strength:g}: it is the probability that a site is removed, and must be below 1")
    return strength


def default_couplings(has_negative_fraction: bool) -> str:
    return "bimodal" if has_negative_fraction else "ferro"


def check_couplings(couplings: str, has_negative_fraction: bool) -> None:
    if has_negative_fraction and couplings not in ("bimodal", "ferro"):
        raise InputError(f'negative_fraction makes couplings of ±1, so it cannot go with couplings = "{couplings}"')


def draw_couplings(
    couplings: str, count: int, negative_fraction: float | None, rng: Generator, seed: SeedSequence
) -> NDArray[np.float64]:
    """Draw so many couplings. `rng` is the main stream of `seed`, which may have drawn the graph already."""
    if negative_fraction is None:
        return COUPLINGS[couplings](rng, count)
    # The bimodal draw says which half of [0, 1) a bond's uniform number lies in, so ½ gives the bimodal instance.
    upper_half = COUPLINGS["bimodal"](rng, count) > 0
    uniform = (upper_half + _stream(seed, "negative_fraction").random(count)) / 2
    return np.where(uniform < check_strength("negative_fraction", negative_fraction), -1.0, 1.0)


def remaining_sites(n: int, dilution: float, seed: SeedSequence) -> NDArray[np.intp]:
    """Return the sites that are left when each of n is removed with the probability `dilution`."""
    kept = np.flatnonzero(_stream(seed, "dilution").random(n) >= check_strength("dilution", dilution))
    if not kept.size:
        raise InputError(f"dilution = {dilution:g} removes all {n} sites of an instance; lower it, or raise the size")
    return kept


def with_site_disorder(network: Network, dilution: Any, random_field: Any, seed: SeedSequence) -> Network:
    """Add Gaussian fields, and then remove sites. Either strength may be None."""
    if random_field is not None and (deviation := check_strength("random_field", random_field)):
        network = network.with_fields(deviation * _stream(seed, "random_field").standard_normal(network.n))
    if dilution is not None and check_strength("dilution", dilution):
        network = network.diluted(remaining_sites(network.n, dilution, seed))
    return network


def _stream(seed: SeedSequence, key: str) -> Generator:
    """A stream that is independent of the seed's own. Unlike `SeedSequence.spawn`, this leaves the seed unchanged."""
    return np.random.default_rng(
        SeedSequence(seed.entropy, spawn_key=(*seed.spawn_key, 1000 + DISORDER_KEYS.index(key)))
    )
