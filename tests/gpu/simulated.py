"""Runs the card's kernels in numba's CUDA simulator. Each thread is a Python thread, so the cases must be tiny."""

import sys
import types

import numpy as np
from numba import cuda

import slsweep
from slsweep import Hardcore, Ising, generate
from slsweep.chains import gpu
from slsweep.chains.packed import unpack
from slsweep.kernels.gpu import updates
from slsweep.kernels.ladder.rules import FIRST_SITE, MOMENTS
from slsweep.sampling.ladder.engines import CpuEngine, GpuEngine
from slsweep.sampling.ladder.run import KernelSchedule, LadderRun


def in_python(function):
    """A compiled piece of a kernel, and all the pieces that it calls, as plain Python."""
    plain = function.py_func
    called = {name: plain.__globals__.get(name) for name in plain.__code__.co_names}
    pieces = {name: in_python(piece) for name, piece in called.items() if is_piece(piece)}
    return types.FunctionType(plain.__code__, plain.__globals__ | pieces)


def is_piece(value):
    return type(value).__name__ == "CPUDispatcher"


def prepare():
    gpu.count_gpus = lambda: 1
    updates.THREADS = 64
    simulated_jit = cuda.jit
    cuda.jit = lambda *function, max_registers=None, **options: simulated_jit(*function, **options)
    from slsweep.kernels.gpu import tempering

    for module in updates, tempering:
        vars(module).update({name: in_python(value) for name, value in vars(module).items() if is_piece(value)})


def chains():
    """At β = 1000 and with no ties, a scan has no choice. At λ = 10¹², neither has Glauber dynamics in the end."""
    model = Ising(generate("cubic", 3, couplings="bimodal", boundary="open", seed=1), 1000, 0.5)
    start = slsweep.sample(model, 70, 0, seed=1).values
    scanned = (slsweep.sample(model, 70, 2, "scan", start, 1, device=device) for device in ("gpu", "cpu"))
    assert np.array_equal(*scanned)
    for share_sites in False, True:
        states = slsweep.sample(Hardcore(generate("cycle", 3), 1e12), 64, 2, start="minus", seed=1, **GPU[share_sites])
        assert (states.sum("site") == 1).all()
        assert (len(np.unique(states, axis=0)) == 1) == share_sites


GPU = {share: {"device": "gpu", "share_sites": share} for share in (False, True)}


def ladder():
    """Far below freezing and with no ties, sweeps and swaps have no choice, so both engines must give equal sums."""
    model = Ising(generate("square", 3, couplings="bimodal", seed=2), 1, 0.3 * np.sqrt(np.arange(1, 10) % 3 + 1))
    rungs, rng = 1e4 * np.arange(1, 33), np.random.default_rng(0)
    bits = rng.bit_generator.random_raw((2, model.n))
    runs = []
    for engine in GpuEngine([model]), CpuEngine([model]):
        layout = engine.layout(0)
        generators = rng.bit_generator.random_raw((1, *engine.generator_shape))
        run = LadderRun.begin(rungs, 2, np.arange(32), layout.words_of(bits)[None], generators)
        run.schedule = lambda _: KernelSchedule(0, 4, 1, 2)
        engine.advance([run])
        runs.append(run)
    on_card, on_core = runs
    assert np.array_equal(on_card.words, on_core.words)
    assert np.allclose(on_card.window.sums, on_core.window.sums)
    energies = model.energy(unpack(on_card.words[0, :, FIRST_SITE::2, None][:, np.argsort(layout.sites)], (-1, 1))[0])
    assert np.ptp(energies) > 0
    assert on_card.window.sums[..., :2].any(axis=(1, 2, 3)).sum() == len(MOMENTS)


if __name__ == "__main__":
    prepare()
    with np.errstate(over="ignore"):
        globals()[sys.argv[1]]()
