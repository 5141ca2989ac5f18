"""Glauber dynamics and the systematic scan on a GPU, for the hardcore model and for couplings of one size."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np
from numpy.typing import NDArray

from slsweep.chains.base import Dynamics, MarkovChain
from slsweep.chains.glauber import Scan
from slsweep.chains.layout import MOST_KINDS, CountedLayout, HardcoreLayout, layout_for
from slsweep.chains.packed import Bits, random_bits, unpack
from slsweep.chains.starts import checked_states, padded, start_bits
from slsweep.devices import count_gpus, no_gpu
from slsweep.kernels.ladder.rules import FIRST_SITE, LARGEST_DEGREE, RUNGS_IN_PART
from slsweep.kernels.ladder.sweeps import CountedRule
from slsweep.limits import check_memory
from slsweep.models import SpinModel

GpuLayout = CountedLayout | HardcoreLayout

SHARING_CHAINS = 2048
"""With shared sites, the chains of one warp of 32 threads visit the same sites, so that their words lie together."""

_WORDS_AT_ONCE = 1 << 28
_CHAINS_AT_ONCE = 1 << 24
_UPDATES_A_LAUNCH = 1e12
_STEPS_A_LAUNCH = 1 << 18
"""A kernel cannot be interrupted, so each launch is kept to about a second."""


def gpu_layout(model: SpinModel) -> type[GpuLayout]:
    """Return the layout in which the card serves a model. Raises InputError if it does not."""
    kind = layout_for(model)
    if not issubclass(kind, GpuLayout):
        raise no_gpu(
            "the card serves the hardcore model, and Ising models whose couplings have one size, with at most "
            f"{LARGEST_DEGREE} neighbours a site and {MOST_KINDS} distinct pairs of a degree and a field"
        )
    return kind


def flat_rule(layout: GpuLayout, inverse_temperatures: NDArray[np.float64]) -> tuple[tuple[Any, ...], Bits]:
    """Return the `rule` of the card's kernels, and their digits with a row for each part."""
    rule = layout.rule(inverse_temperatures)
    width, metropolis = (rule.width, rule.metropolis) if isinstance(rule, CountedRule) else ((), False)
    digits = rule.digits.reshape(len(rule.digits), -1)
    return (layout.starts, rule.neighbours, width, metropolis, layout.kind_of_site), digits


def to_card(arguments: Any) -> Any:
    """Copy an array to the card, or each array in a tuple."""
    from numba import cuda

    if isinstance(arguments, tuple):
        return tuple(map(to_card, arguments))
    return cuda.to_device(np.ascontiguousarray(arguments)) if isinstance(arguments, np.ndarray) else arguments


def launch(kernel: Any, blocks: int, *arguments: Any) -> None:
    """Run a kernel to its end. Few blocks are no mistake here, so numba's warning about them is silenced."""
    from numba import cuda

    from slsweep.kernels.gpu.updates import THREADS

    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", ".*Grid size")
        kernel[blocks, THREADS](*arguments)
    cuda.synchronize()


def run_on_gpu(
    chain: MarkovChain, start: Any, chains: int, sweeps: float, rng: np.random.Generator, share_sites: bool
) -> tuple[NDArray[np.int8], NDArray[np.int64]]:
    """The counterpart of `MarkovChain.run`. Raises InputError if there is no card, or it cannot serve the chain."""
    count_gpus()
    if not isinstance(chain, Dynamics) or not (chain.is_glauber or isinstance(chain, Scan)):
        raise no_gpu(f'the card runs the dynamics "glauber" and "scan" on spins, and not "{chain.name}"')
    model = chain.model
    layout = gpu_layout(model)(model, as_scan=True)
    check_memory(1.25 * model.n * chains, f"{chains:,} chains")
    lanes = 64 * -(-chains // 64)
    if isinstance(start, str):
        (bits,) = start_bits(model, start, 1, lanes, rng)
    else:
        (bits,) = padded(checked_states(model, start, chains), 1, lanes)
    steps = round(sweeps * chain.steps_per_sweep)
    if chain.is_glauber:
        _advance_glauber(layout, bits, steps, rng, share_sites)
    else:
        _advance_scan(layout, bits, steps, rng)
    batch = SHARING_CHAINS if chain.is_glauber and share_sites else 1
    return unpack(bits, model.values, chains), np.arange(chains) // batch


def _advance_scan(layout: GpuLayout, bits: Bits, sweeps: int, rng: np.random.Generator) -> None:
    """Resample the sites of packed states (site, limb) in order, in place."""
    from slsweep.kernels.gpu.updates import THREADS, scan_sweeps

    rule, digits = to_card(_rule_at_own_level(layout))
    stage_starts = to_card(layout.stage_starts)
    for part in _parts(bits):
        limbs = part.shape[1]
        generators = to_card(random_bits(rng, (limbs * THREADS, 4)))
        most = max(1, int(_UPDATES_A_LAUNCH / (64 * len(bits) * max(limbs, 512))))
        with _on_card(layout, part, "C") as words:
            for done in range(0, sweeps, most):
                arguments = generators, min(most, sweeps - done), stage_starts, rule, digits
                launch(scan_sweeps, limbs, words.reshape(limbs, 1, words.shape[1]), *arguments)


def _advance_glauber(layout: GpuLayout, bits: Bits, steps: int, rng: np.random.Generator, share_sites: bool) -> None:
    """Resample random sites of packed states (site, limb), in place."""
    from slsweep.kernels.gpu.updates import THREADS, random_steps

    rule, digits = _rule_at_own_level(layout)
    rule, digits = to_card((rule, digits[0]))
    sharing = SHARING_CHAINS // 64 if share_sites else 1
    for part in _parts(bits):
        threads = part.shape[1] * (1 if share_sites else 64)
        site_generators = random_bits(rng, (-(-threads // sharing), 4)).repeat(sharing, axis=0)[:threads]
        generators = to_card((random_bits(rng, (threads, 4)), site_generators))
        most = max(1, min(_STEPS_A_LAUNCH, int(_UPDATES_A_LAUNCH / (64 * threads))))
        with _on_card(layout, part, "F" if share_sites else "C") as words:
            for done in range(0, steps, most):
                launch(random_steps, -(-threads // THREADS), words, *generators, min(most, steps - done), rule, digits)


def _rule_at_own_level(layout: GpuLayout) -> tuple[tuple[Any, ...], Bits]:
    model = layout.model
    return flat_rule(layout, np.full(RUNGS_IN_PART, model.inverse_temperature(model.level)))


def _parts(bits: Bits) -> Iterator[Bits]:
    """Views of as many limbs at a time as take a few gigabytes on the card, in whole batches where they can be."""
    limbs = max(1, min(_WORDS_AT_ONCE // (2 * len(bits)), _CHAINS_AT_ONCE // 64))
    limbs = 1 << limbs.bit_length() - 1
    return (bits[:, first : first + limbs] for first in range(0, bits.shape[1], limbs))


@contextmanager
def _on_card(layout: GpuLayout, bits: Bits, order: str) -> Iterator[Any]:
    """Yield the states as words (limb, word) on the card, in that memory order, and copy them back afterwards."""
    from numba import cuda

    from slsweep.kernels.gpu.updates import THREADS, exchange_states

    states, sites = to_card((bits, layout.sites))
    words = cuda.device_array((bits.shape[1], FIRST_SITE + 2 * len(bits)), np.uint64, order=order)
    blocks = min(-(-bits.size // THREADS), 1 << 14)
    launch(exchange_states, blocks, states, sites, words, True)
    yield words
    launch(exchange_states, blocks, states, sites, words, False)
    bits[...] = states.copy_to_host()
