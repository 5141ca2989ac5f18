"""The starts of the equilibrium samplers: opposed states that no relabelling of sites or spins changes.

Where a coupling or a theorem shows that the start does not matter, the chains start in equilibrium instead.
"""

import math
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from slsweep.aliases import Reals, States
from slsweep.bounds.glauber import spectral
from slsweep.chains.base import Chains
from slsweep.chains.glauber import Glauber
from slsweep.chains.layout import SiteLayout
from slsweep.chains.packed import ALL, Bits, pack, pack_lanes, random_bits, unpack
from slsweep.chains.starts import bounding_pairs, greedy_state, ordered_state, start_bits
from slsweep.chains.statistics import Statistics
from slsweep.kernels.ladder.rules import FIRST_SITE, RUNGS_IN_PART
from slsweep.kernels.ladder.sums import find_energies
from slsweep.kernels.ladder.tempering import sweep_parts
from slsweep.kernels.simd.random import STATE_SIZE
from slsweep.models import Network, SpinModel

START_GROUPS = 4
"""Two groups of ordered or optimised states, one of known or further states, and one of random states."""
_ANNEALING_LEVELS, _ANNEALING_SWEEPS = 6, 16  # in all, about a third of the sweeps of the quickest converged run
# Phases hide behind high barriers where sites have many neighbours, as in planted models, and below the temperature at
# which a glass freezes. Ordinary runs are long there anyway, so the annealing takes this many sweeps a level instead.
_THOROUGH_SWEEPS, _MANY_NEIGHBOURS, _WELL_BELOW_FREEZING = 64, 8, 1.25
_DEEPEST_STATES = 16  # of the 64 or 128 that are annealed
_PROOF_SWEEPS = 128  # a proof that needs more sweeps would cost as much as the run, and is not pursued
_PROOF_DISTANCE = 0.01  # the total variation from equilibrium at which a theorem hands over to the burn-in


def start_group(lanes: int) -> NDArray[np.intp]:
    """Return the group of starts that each chain belongs to. The two chains of a pair are in the same group."""
    return np.arange(lanes) // 2 % START_GROUPS


def opposed_starts(model: SpinModel, lanes: int, rng: np.random.Generator, layout: SiteLayout | None = None) -> Bits:
    """Return one batch of packed states in the groups of `start_group`. Groups without states are random.

    A tempering ladder gives its `layout` of the model, so that no other tables need be made for the annealing.
    """
    groups = _frustrated_groups(model, rng, layout) if model.monotone_signs is None else _monotone_groups(model)
    if len(model.known_states):
        groups[2:] = [_spread_out(model, model.known_states, lanes // START_GROUPS)]
    bits = start_bits(model, "random", 1, lanes, rng)
    place_in_group = np.arange(lanes) // (2 * START_GROUPS) * 2 + np.arange(lanes) % 2
    for group, states in enumerate(groups):
        chosen = pack(states[place_in_group % len(states)]) if len(states) > 1 else ALL * (states.T > 0)
        bits ^= (bits ^ chosen) & pack_lanes(start_group(lanes) == group)
    return bits


def _monotone_groups(model: SpinModel) -> list[States]:
    """Return the two extreme states of the monotone order, between which all others lie, and the empty set."""
    signs = model.monotone_signs
    assert signs is not None
    if model.spins_can_flip:
        return [signs[None], -signs[None]]
    return [greedy_state(model, signs)[None], greedy_state(model, -signs)[None], np.zeros((1, model.n), np.int8)]


def _frustrated_groups(model: SpinModel, rng: np.random.Generator, layout: SiteLayout | None) -> list[States]:
    """Return the deepest annealed states, after the ordered states of any order parameter that the model names."""
    deepest = annealed_states(model, rng, layout)[:_DEEPEST_STATES]
    if model.order.kind == "overlap":
        # The second group is flipped, so that it opposes any field.
        return [deepest[::2], -deepest[1::2] if model.spins_can_flip else deepest[1::2]]
    ordered = np.array([ordered_state(model, which) for which in range(model.order.n_classes)])
    others = ordered[1:] if len(ordered) > 1 else np.full((1, model.n), model.values[0], np.int8)
    return [ordered[:1], others, deepest]


def annealed_states(model: SpinModel, rng: np.random.Generator, layout: SiteLayout | None = None) -> States:
    """Return the states (state, site) that a quick simulated annealing of random states reaches, deepest first.

    It cools well below the model's own temperature. A phase that the chains cannot nucleate there may then form.
    """
    bits = start_bits(model, "random", 1, Glauber(model).widths[0], rng)
    levels = _ANNEALING[model.level_name](model)
    thorough = model.network.mean_degree > _MANY_NEIGHBOURS and model.level > _WELL_BELOW_FREEZING * levels[0]
    sweeps = _THOROUGH_SWEEPS if thorough else _ANNEALING_SWEEPS
    if layout is None:
        annealed, energies = _anneal_by_scans(model, bits, levels, sweeps, rng)
    else:
        annealed, energies = _anneal_in_layout(layout, bits, levels, sweeps, rng)
    return unpack(annealed, model.values)[np.argsort(energies, kind="stable")]


def _anneal_by_scans(
    model: SpinModel, bits: Bits, levels: Reals, sweeps: int, rng: np.random.Generator
) -> tuple[Bits, Reals]:
    """Scan one batch of chains so many times at each level. Return their states (site, limb) and their energies."""
    chains = Chains.start(bits, rng)
    for level in levels:
        Glauber(model, levels=np.array([level])).scan(chains, sweeps)
    return chains.bits[0], Statistics(model).energy(chains.bits)[0]


def _anneal_in_layout(
    layout: SiteLayout, bits: Bits, levels: Reals, sweeps: int, rng: np.random.Generator
) -> tuple[Bits, Reals]:
    """Do the same with a ladder's kernels, by putting all its rungs at one level."""
    words, generator = layout.words_of(bits[0].T), random_bits(rng, (STATE_SIZE,))
    for rung in layout.model.inverse_temperature(levels):
        sweep_parts(words, generator, sweeps, layout.rule(np.full(RUNGS_IN_PART * len(words), rung)))
    energies = np.empty(64 * len(words))
    find_energies(words, layout.hamiltonian, energies)
    return np.ascontiguousarray(words[:, FIRST_SITE::2].T[np.argsort(layout.sites)]), energies


def _typical_field(network: Network) -> float:
    """Return the root mean square of the field that a site feels from random neighbours."""
    if network.unit is not None:
        return network.unit * math.sqrt(network.mean_degree)
    return float(np.linalg.norm(network.entries)) / math.sqrt(network.n)


def _annealing_betas(model: SpinModel) -> NDArray[np.float64]:
    """From about where a spin glass freezes, to ten times colder than that and four times colder than the model."""
    freezing = 1 / _typical_field(model.network)
    return np.geomspace(freezing, max(10 * freezing, 4 * model.level), _ANNEALING_LEVELS)


def _annealing_fugacities(model: SpinModel) -> NDArray[np.float64]:
    """From about the threshold of uniqueness on a tree, to where almost no site is left vacant."""
    return np.geomspace(math.e / (1 + model.network.mean_degree), max(100, 4 * model.level), _ANNEALING_LEVELS)


_ANNEALING = {"beta": _annealing_betas, "fugacity": _annealing_fugacities}


def _spread_out(model: SpinModel, states: States, count: int) -> States:
    """Choose at most `count` of the states: the deepest, and then each time the farthest from those chosen so far."""
    if len(states) <= count:
        return states
    chosen = [int(model.energy(states).argmin())]
    distances = np.full(len(states), model.n)
    while len(chosen) < count:
        differences = np.count_nonzero(states != states[chosen[-1]], axis=1)
        if model.flip_symmetric:
            differences = np.minimum(differences, model.n - differences)
        distances = np.minimum(distances, differences)
        chosen.append(int(distances.argmax()))
    return states[chosen]


class MixingProof(NamedTuple):
    """`bits` are packed states that have provably forgotten their start, or None if that was not shown.

    `undecided` is the share of the sites that the start could still have influenced when the attempt ended.
    """

    bits: Bits | None
    undecided: float


def prove_mixing(model: SpinModel, lanes: int, rng: np.random.Generator) -> MixingProof:
    """Try to bring `lanes` chains provably to equilibrium, within `_PROOF_SWEEPS` sweeps."""
    if model.spins_can_flip and model.network.is_dense:
        return _by_theorem(model, lanes, rng)
    return _by_coupling(model, lanes, rng)


def _by_theorem(model: SpinModel, lanes: int, rng: np.random.Generator) -> MixingProof:
    """Run Glauber dynamics for as long as the spectral condition of Eldan, Koehler and Zeitouni asks."""
    # The spectrum is at least twice as wide as its standard deviation, which is far cheaper to compute.
    bound = spectral(model, None) if 2 * model.level * _typical_field(model.network) < 1 else None
    sweeps = bound.t_mix(_PROOF_DISTANCE) if bound else math.inf
    if sweeps > _PROOF_SWEEPS:
        return MixingProof(None, 1.0)
    chains = Chains.start(start_bits(model, "random", 1, lanes, rng), rng)
    Glauber(model).advance(chains, math.ceil(sweeps * model.n))
    return MixingProof(chains.bits, 0.0)


def _by_coupling(model: SpinModel, lanes: int, rng: np.random.Generator) -> MixingProof:
    """Run Huber's bounding chain, whose two halves enclose the chains from all starts, until they meet in every lane.

    The attempt ends as soon as the disagreements fall too slowly to vanish in time.
    """
    n = model.n
    chains = Chains.start(bounding_pairs(n, 1, lanes), rng)
    bounding = Glauber(model, "bounding")
    sweeps = 0
    disagreements = n * lanes
    while disagreements:
        step = max(4, sweeps // 2)
        bounding.scan(chains, step)
        sweeps += step
        before = disagreements
        disagreements = int(np.bitwise_count(chains.bits[:, :n] ^ chains.bits[:, n:]).sum())
        # Where only a few are left, their number is too noisy to give a rate.
        steps_left = (_PROOF_SWEEPS - sweeps) / step
        too_slow = disagreements > lanes and math.log(disagreements) > steps_left * math.log(before / disagreements)
        if disagreements and (too_slow or steps_left <= 0):
            return MixingProof(None, disagreements / (n * lanes))
    return MixingProof(chains.bits[:, :n], 0.0)
