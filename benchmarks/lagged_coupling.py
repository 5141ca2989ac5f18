"""The Ising study of Biswas, Jacob and Vanetti, redone with random-site Glauber dynamics.

On the 32×32 torus at β = 0.46, from random starts, one chain runs a lag L ahead of another, and they then share their
sites and uniforms until they meet at time T. The distance from equilibrium at time t is at most E⌈(T - L - t)/L⌉₊.

    python benchmarks/lagged_coupling.py [--lag SWEEPS] [--workers N]
"""

import argparse
import time
from concurrent.futures import ProcessPoolExecutor

import numpy as np

import slsweep
from slsweep.chains import Chains, Glauber
from slsweep.chains.packed import unpack_lanes
from slsweep.chains.starts import start_bits

BATCHES, CHAINS, LOOKS_A_LAG = 8, 64, 1000


def meeting_times(batch, lag):
    """T - L in sweeps for one batch, rounded up to the next look, and the CPU seconds that it took."""
    began, rng = time.process_time(), np.random.default_rng([2019, batch])
    model = slsweep.Ising(slsweep.generate("square", 32), beta=0.46)
    single = Glauber(model)
    coupled, lanes, stride = single.coupled(), single.widths[0], max(1, lag // LOOKS_A_LAG)
    leading = Chains.start(start_bits(model, "random", 1, lanes, rng), rng, CHAINS)
    single.advance(leading, lag * model.n)
    pairs = Chains.start(
        np.concatenate([leading.bits, start_bits(model, "random", 1, lanes, rng)], axis=1), rng, CHAINS
    )
    times = np.zeros(CHAINS)
    while (apart := unpack_lanes(pairs.bits[0, : model.n] ^ pairs.bits[0, model.n :], CHAINS).any(axis=0)).any():
        coupled.advance(pairs, stride * model.n)
        times += stride * apart
    return times, time.process_time() - began


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--lag", type=int, default=10**6)
    parser.add_argument("--workers", type=int, default=2)
    arguments = parser.parse_args()
    lag, began = arguments.lag, time.perf_counter()
    with ProcessPoolExecutor(arguments.workers) as pool:
        times, seconds = map(np.array, zip(*pool.map(meeting_times, range(BATCHES), [lag] * BATCHES), strict=True))
    print(f"{times.size} pairs all met; T - L has median {np.median(times):.0f} and maximum {times.max():.0f} sweeps")
    print("    sweeps   bound  standard error (over batches)")
    for t in lag * np.array([0, 0.001, 0.003, 0.01, 0.03, 0.1, 0.2, 0.3, 0.5, 1]):
        by_batch = np.maximum(np.ceil((times - t) / lag), 0).mean(axis=1)
        print(f"{t:10.0f}  {by_batch.mean():6.3f}  {by_batch.std(ddof=1) / np.sqrt(BATCHES):6.3f}")
    print(f"{seconds.sum():.0f} core-seconds, by batch {np.round(seconds).tolist()}")
    print(f"{time.perf_counter() - began:.0f} s of wall time on {arguments.workers} workers")


if __name__ == "__main__":
    main()
